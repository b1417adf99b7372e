"""Translate an inference request into a `PredictRequest`, and its predictions into tensors, one for each column.

A tensor's values are JSON or, in the binary tensor data extension, little-endian bytes that follow the JSON.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import orjson
from pydantic import ValidationError
from pydantic_core import to_json

from plaintree.errors import InputError, TooLargeError
from plaintree.explain.answers import outcome_names
from plaintree.model.model import Model
from plaintree.table.schema import Label, Target, label_text, shared_type
from plaintree_service.http.errors import invalid_request
from plaintree_service.http.refs import POLICY_HEADER, PREDICTION_HEADER, Ref
from plaintree_service.open_inference.schemas import (
    Datatype,
    InferOptions,
    InferParameters,
    InferRequest,
    InputTensor,
    RequestedOutput,
    TensorMetadata,
)
from plaintree_service.predictions.tasks import PredictedRequest, Reply
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.scratch import Payload, Spool, read_payload
from plaintree_service.settings import MB

JSON_LENGTH = "Inference-Header-Content-Length"
BINARY = "application/octet-stream"
EARLIER = "earlier:"
"""Starts the name of an input that is a column of the earlier rows."""
_NULL_SUBSTITUTES: dict[str, Label] = {"rule": 0, "warnings": ""}  # a tensor cannot hold a null
_INPUT_TYPES = {"number": Datatype.FP64, "boolean": Datatype.BOOL}
_LABEL_TYPES = {bool: Datatype.BOOL, int: Datatype.INT64, float: Datatype.FP64, str: Datatype.BYTES}
_PASSED_ON = {"absent_as_missing", "policy", "quantiles", "interval", "exceeds", "times", "now"}
_ADDED_NUMBERS = ("score", "prior_prediction", "quantile_", "interval_", "exceeds_")
_TEXT_LENGTH = struct.Struct("<I")


class Message(NamedTuple):
    body: Payload
    json_length: int | None
    """Where the binary data begins, if there is any."""


def input_tensors(model: Model) -> list[TensorMetadata]:
    types = {column.name: _INPUT_TYPES.get(column.type, Datatype.BYTES) for column in model.schema.inputs()}
    return [TensorMetadata(name=name, datatype=types[name], shape=[-1]) for name in model.used_columns]


def output_tensors(target: Target) -> list[TensorMetadata]:
    types = dict.fromkeys(outcome_names(target), Datatype.FP64)
    types |= {name: _LABEL_TYPES[shared_type(labels)] for name, labels in zip(types, target.classes, strict=False)}
    types |= {"rule": Datatype.INT64, "reason": Datatype.BYTES, "warnings": Datatype.BYTES}
    return [TensorMetadata(name=name, datatype=datatype, shape=[-1]) for name, datatype in types.items()]


def to_predict_request(
    _: Parent | None, ref: str, message: Message, max_megabytes: int, spool: Spool, max_cells: float = math.inf
) -> tuple[Payload, InferOptions] | None:
    """The JSON of a `PredictRequest`, and the options for `to_infer_response`; None for more than `max_cells`."""
    stream = BytesIO(raw := read_payload(message.body))
    try:  # Not `parse`, since clients write a missing number as NaN.
        request = InferRequest.model_validate_json(stream.read(message.json_length))
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False)) from None
    _check_shapes(request.inputs, max_megabytes)
    if sum(_weigh(tensor) for tensor in request.inputs) > max_cells:
        return None
    sizes = [tensor.parameters.binary_data_size if tensor.parameters else None for tensor in request.inputs]
    if (declared := sum(filter(None, sizes))) != (sent := len(raw) - stream.tell()):
        raise InputError(f"The inputs declare {declared:,} bytes of binary data, but {sent:,} follow the JSON.")
    columns = {
        tensor.name: _read_cells(tensor, None if size is None else stream.read(size))
        for tensor, size in zip(request.inputs, sizes, strict=True)
    }
    earlier = {name.removeprefix(EARLIER): columns.pop(name) for name in list(columns) if name.startswith(EARLIER)}
    options = request.parameters.model_dump(include=_PASSED_ON, exclude_defaults=True) if request.parameters else {}
    options |= {name: options[name].split(",") for name in ("quantiles", "exceeds") if name in options}
    fields = {"model": ref, "rows": _as_records(columns) if columns else [{}], **options}
    body = to_json(fields | {"earlier": _as_records(earlier)} if earlier else fields)
    return spool.hold(body), InferOptions(id=request.id, parameters=request.parameters, outputs=request.outputs)


def _as_records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _weigh(tensor: InputTensor) -> int:
    """Its cells, as declared or as sent. Each row repeats the name, so a long one counts for several."""
    n_bytes = (tensor.parameters and tensor.parameters.binary_data_size) or 0
    return max(tensor.shape[0] * (1 + len(tensor.name) // 100), n_bytes // 8)


def _check_shapes(inputs: Sequence[InputTensor], max_megabytes: int) -> None:
    if len({tensor.name for tensor in inputs}) < len(inputs):
        raise InputError.about("inputs", "Two inputs have the same name. Send each column once.")
    lengths = {(tensor.name.startswith(EARLIER), tensor.shape[0]) for tensor in inputs}
    if len(lengths) > len(dict(lengths)):
        raise InputError.about("inputs", "The inputs differ in length. Each needs one value for every row.")
    if sum(tensor.shape[0] * len(f'"{tensor.name}":0,') for tensor in inputs) > max_megabytes * MB:
        remedy = "Send fewer rows, or raise PLAINTREE_MAX_JSON_MB."
        raise TooLargeError(f"As JSON records, these rows are larger than the limit of {max_megabytes} MB. {remedy}")


def to_infer_response(options: InferOptions, predicted: PredictedRequest) -> Reply:
    loaded, predictions = predicted.loaded, predicted.predictions
    datatypes = {tensor.name: tensor.datatype for tensor in output_tensors(loaded.predictor.model.schema.target)}
    has_reasons = not options.outputs or any(output.name in ("reason", "outlook") for output in options.outputs)
    columns, outputs, binary = loaded.predictor.columns(predictions, reasons=has_reasons), [], []
    if predictions.decisions:
        columns["score"] = predictions.decisions.scores.tolist()
    for name in [name for name in columns if name not in datatypes]:
        if name.startswith(_ADDED_NUMBERS):
            datatypes[name] = Datatype.FP64
        else:
            datatypes[name], columns[name] = Datatype.BYTES, [cell or "" for cell in columns[name]]
    wanted = {output.name: output for output in options.outputs or [RequestedOutput(name=name) for name in datatypes]}
    for name, output in wanted.items():
        if name not in datatypes:
            remedy = "Its metadata lists those that it has, and parameters such as `policy` and `quantiles` add more."
            raise InputError.about("outputs", f"{loaded.ref} has no output {name[:100]!r}. {remedy}")
        cells = columns[name]
        if name in _NULL_SUBSTITUTES:
            cells = [cell or _NULL_SUBSTITUTES[name] for cell in cells]
        if datatypes[name] is Datatype.BYTES:
            cells = list(map(label_text, cells))
        tensor: dict[str, Any] = {"name": name, "datatype": datatypes[name], "shape": [len(cells)]}
        if _is_binary(output, options):
            binary.append(_to_bytes(cells, datatypes[name]))
            outputs.append(tensor | {"parameters": {"binary_data_size": len(binary[-1])}})
        else:
            outputs.append(tensor | {"data": cells})
    ref, request_id = Ref.parse(loaded.ref), predicted.id if options.id is None else options.id
    whole: dict[str, Any] = {"model_name": ref.name, "model_version": str(ref.label), "id": request_id}
    headers = {PREDICTION_HEADER: predicted.id}
    if predicted.policy:
        whole["parameters"], headers[POLICY_HEADER] = {"policy": predicted.policy}, predicted.policy
    head = orjson.dumps(whole | {"outputs": outputs})
    if binary:
        return Reply(b"".join([head, *binary]), BINARY, headers | {JSON_LENGTH: str(len(head))})
    return Reply(head, "application/json", headers)


def _is_binary(output: RequestedOutput, options: InferOptions) -> bool:
    if output.parameters and output.parameters.binary_data is not None:
        return output.parameters.binary_data
    return (options.parameters or InferParameters()).binary_data_output


def _read_cells(tensor: InputTensor, raw: bytes | None) -> list[Any]:
    """The values as `/predict` takes them. `raw` is the tensor's part of the binary data, if it has one."""
    if (raw is None) == (tensor.data is None):
        raise _bad_input(tensor, "needs either `data` or `binary_data_size`")
    if math.prod(tensor.shape[1:]) != 1:
        raise _bad_input(
            tensor, f"has the shape {tensor.shape}. Send each column as an input of its own, shaped [rows]"
        )
    cells = [_unwrap(cell) for cell in tensor.data or []] if raw is None else _from_bytes(tensor, raw)
    if len(cells) != tensor.shape[0]:
        raise _bad_input(tensor, f"has {len(cells):,} values, but its shape is {tensor.shape}")
    return [_for_json(cell, tensor.datatype) if isinstance(cell, float) else cell for cell in cells]


def _to_bytes(cells: list[Any], datatype: Datatype) -> bytes:
    if datatype is Datatype.BYTES:
        return b"".join(_TEXT_LENGTH.pack(len(text)) + text for text in map(str.encode, cells))
    return np.array(cells, _numpy_type(datatype)).tobytes()


def _numpy_type(datatype: Datatype) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")


def _unwrap(cell: object) -> object:
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def _from_bytes(tensor: InputTensor, raw: bytes) -> list[Any]:
    try:
        if tensor.datatype is Datatype.BYTES:
            return list(_read_texts(raw))
        return list(np.frombuffer(raw, _numpy_type(tensor.datatype)).tolist())
    except UnicodeDecodeError:
        raise _bad_input(tensor, "has text that is not UTF-8") from None
    except (ValueError, struct.error):
        raise _bad_input(tensor, f"has binary data that does not divide into {tensor.datatype} values") from None


def _read_texts(raw: bytes) -> Iterator[str]:
    end = 0
    while end < len(raw):
        start = end + _TEXT_LENGTH.size
        if (end := start + _TEXT_LENGTH.unpack_from(raw, end)[0]) > len(raw):
            raise ValueError("the last text is cut short")
        yield raw[start:end].decode()


def _for_json(number: float, datatype: Datatype) -> float | str | None:
    if not math.isfinite(number):
        return None if math.isnan(number) else str(number)  # As text, an infinity is refused with its row and field.
    if datatype in (Datatype.FP16, Datatype.FP32):
        # A short float means the decimal that it prints as. Widened, 0.1 would lie above the threshold 0.1.
        with np.errstate(over="ignore"):
            short = _numpy_type(datatype).type(number)
        return float(str(short)) if float(short) == number else number
    return number


def _bad_input(tensor: InputTensor, fault: str) -> InputError:
    return InputError.about(tensor.name, f"The input {tensor.name!r} {fault}.")
