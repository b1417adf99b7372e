"""Translate an inference request into a `PredictRequest`, and its predictions into tensors, one for each column.

A tensor's values are JSON or, in the binary tensor data extension, little-endian bytes that follow the JSON.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from io import BytesIO
from itertools import chain
from types import NoneType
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
from plaintree_service.http.middleware import Reply
from plaintree_service.http.refs import POLICY_HEADER, PREDICTION_HEADER
from plaintree_service.open_inference.schemas import (
    Datatype,
    InferParameters,
    InferRequest,
    InputTensor,
    RequestedOutput,
    TensorMetadata,
)
from plaintree_service.predictions.records import Predicted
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
_LISTS = ("quantiles", "exceeds")
_SHORT_FLOATS = {Datatype.FP16: float(np.finfo(np.float16).max), Datatype.FP32: float(np.finfo(np.float32).max)}
"""With the largest number of each."""
_DATA_TYPES, _NESTED_TYPES = frozenset({list, NoneType}), frozenset({list, dict})
_LONGEST_KEPT_LAYOUT = 16 * 1024
_TEXT_LENGTH = struct.Struct("<I")


def input_tensors(model: Model) -> list[TensorMetadata]:
    types = {column.name: _INPUT_TYPES.get(column.type, Datatype.BYTES) for column in model.schema.inputs()}
    return [TensorMetadata(name=name, datatype=types[name], shape=[-1]) for name in model.used_columns]


def output_tensors(target: Target) -> list[TensorMetadata]:
    return [TensorMetadata(name=name, datatype=kind, shape=[-1]) for name, kind in _output_types(target).items()]


def _output_types(target: Target) -> dict[str, Datatype]:
    types = dict.fromkeys(outcome_names(target), Datatype.FP64)
    types |= {name: _LABEL_TYPES[shared_type(labels)] for name, labels in zip(types, target.classes, strict=False)}
    return types | {"rule": Datatype.INT64, "reason": Datatype.BYTES, "warnings": Datatype.BYTES}


class Translated(NamedTuple):
    """The arguments of `PredictionService.predict`."""

    write: "ResponseWriter"
    body: Payload
    callers_id: str | None


class _Layout:
    """What a request says apart from its `id` and its inputs' `data`. A client sends the same one again and again."""

    def __init__(self, request: InferRequest, max_megabytes: int) -> None:
        _check_shapes(inputs := request.inputs, max_megabytes)
        self.inputs, self.weight = inputs, sum(map(_weigh, inputs))
        self.names, self.lengths = [tensor.name for tensor in inputs], [tensor.shape[0] for tensor in inputs]
        self.sizes = [tensor.parameters.binary_data_size if tensor.parameters else None for tensor in inputs]
        self.n_binary_bytes = sum(filter(None, self.sizes))
        self.earlier = [name for name in self.names if name.startswith(EARLIER)]
        self.is_plain = all(size is None for size in self.sizes) and all(
            math.prod(tensor.shape[1:]) == 1 and tensor.datatype not in _SHORT_FLOATS for tensor in inputs
        )
        """Whether `_read_cells` changes nothing of flat, finite data of the right lengths."""
        parameters = request.parameters or InferParameters()
        options = parameters.model_dump(include=_PASSED_ON, exclude_defaults=True)
        self.options = options | {name: options[name].split(",") for name in _LISTS if name in options}
        wanted = {output.name: _is_binary(output, parameters) for output in request.outputs or ()}
        self.write = ResponseWriter(tuple(wanted.items()), parameters.binary_data_output)


def to_predict_request(
    _: Parent | None,
    ref: str,
    body: Payload,
    json_length: int | None,
    max_megabytes: int,
    spool: Spool | None,
    max_cells: float = math.inf,
) -> Translated | None:
    """None for more than `max_cells`. `json_length` is where the binary data begins, if there is any."""
    stream = BytesIO(raw := read_payload(body))
    layout, callers_id, data, is_flat = _read_head(stream.read(json_length), max_megabytes)
    if layout.weight > max_cells:
        return None
    if (declared := layout.n_binary_bytes) != (sent := len(raw) - stream.tell()):
        raise InputError(f"The inputs declare {declared:,} bytes of binary data, but {sent:,} follow the JSON.")
    is_plain = is_flat and layout.is_plain and None not in data and list(map(len, data)) == layout.lengths
    if not is_plain:
        data = [
            _read_cells(tensor, cells, None if size is None else stream.read(size))
            for tensor, cells, size in zip(layout.inputs, data, layout.sizes, strict=True)
        ]
    fields, names = {"model": ref, **layout.options}, layout.names
    if layout.earlier:
        columns = dict(zip(names, data, strict=True))
        earlier = [name.removeprefix(EARLIER) for name in layout.earlier]
        fields["earlier"] = _as_records(earlier, list(map(columns.pop, layout.earlier)))
        names, data = list(columns), list(columns.values())
    fields["rows"] = _as_records(names, data) if names else [{}]
    return Translated(layout.write, spool.hold(to_json(fields)) if spool else to_json(fields), callers_id)


def _read_head(head: bytes, max_megabytes: int) -> tuple[_Layout, str | None, list[Any], bool]:
    """The layout, the id, each input's data or None, and whether that is known to be flat and finite."""
    # Validating a model for each tensor takes longer than predicting a row, so a layout is validated once. Whatever
    # is unusual, such as the NaN that clients write for a missing number, is left to the validation of the whole.
    try:
        message = orjson.loads(head)
        callers_id, data = message.pop("id", None), [tensor.pop("data", None) for tensor in message["inputs"]]
        is_valid = type(callers_id) in (str, NoneType) and _DATA_TYPES.issuperset(map(type, data))
        is_flat = is_valid and _NESTED_TYPES.isdisjoint(map(type, chain.from_iterable(filter(None, data))))
        if is_flat and len(rest := orjson.dumps(message)) <= _LONGEST_KEPT_LAYOUT:
            return _known_layout(rest, max_megabytes), callers_id, data, True
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    message = data = []  # Parsed, a large request must not be held twice.
    try:
        request = InferRequest.model_validate_json(head)
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False)) from None
    return _Layout(request, max_megabytes), request.id, [tensor.data for tensor in request.inputs], False


@lru_cache(64)
def _known_layout(text: bytes, max_megabytes: int) -> _Layout:
    return _Layout(InferRequest.model_validate_json(text), max_megabytes)


def _as_records(names: list[str], columns: list[list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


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


@dataclass(frozen=True)
class ResponseWriter:
    """A `Writer` of tensors."""

    outputs: tuple[tuple[str, bool], ...]
    """The name of each that was asked for, and whether it is binary. If there are none, all are written."""
    is_binary: bool
    """Whether all those are."""

    def __call__(self, predicted: Predicted) -> list[Reply]:
        tensors, (name, _, version) = self._tensors(predicted), predicted.loaded.ref.partition("@")
        whole: dict[str, Any] = {"model_name": name, "model_version": version, "id": None}
        shared, replies = {}, []
        if predicted.policy:
            whole["parameters"], shared[POLICY_HEADER] = {"policy": predicted.policy}, predicted.policy
        shape = [0]
        outputs = whole["outputs"] = [
            {"name": name, "datatype": kind.value, "shape": shape} for name, kind, *_ in tensors
        ]
        filled = [(output, *tensor[1:]) for output, tensor in zip(outputs, tensors, strict=True)]
        for question, span in zip(predicted.questions, predicted.spans, strict=True):
            whole["id"], shape[0] = (
                question.id if question.callers_id is None else question.callers_id,
                len(question.rows),
            )
            binary = []
            for output, datatype, cells, is_binary in filled:
                if is_binary:
                    binary.append(_to_bytes(cells[span], datatype))
                    output["parameters"] = {"binary_data_size": len(binary[-1])}
                else:
                    output["data"] = cells[span]
            head, headers = orjson.dumps(whole), {PREDICTION_HEADER: question.id, **shared}
            if binary:
                replies.append(Reply(b"".join([head, *binary]), BINARY, headers | {JSON_LENGTH: str(len(head))}))
            else:
                replies.append(Reply(head, "application/json", headers))
        return replies

    def _tensors(self, predicted: Predicted) -> list[tuple[str, Datatype, list[Any], bool]]:
        """Each output's name, its type, the cells of all the rows, and whether it is binary."""
        loaded, predictions, tensors = predicted.loaded, predicted.predictions, []
        datatypes = _output_types(loaded.predictor.model.schema.target)
        has_reasons = not self.outputs or any(name in ("reason", "outlook") for name, _ in self.outputs)
        columns = loaded.predictor.columns(predictions, reasons=has_reasons)
        if predictions.decisions:
            columns["score"] = predictions.decisions.scores.tolist()
        for name in [name for name in columns if name not in datatypes]:
            if name.startswith(_ADDED_NUMBERS):
                datatypes[name] = Datatype.FP64
            else:
                datatypes[name], columns[name] = Datatype.BYTES, [cell or "" for cell in columns[name]]
        for name, is_binary in self.outputs or [(name, self.is_binary) for name in datatypes]:
            if name not in datatypes:
                remedy = (
                    "Its metadata lists those that it has, and parameters such as `policy` and `quantiles` add more."
                )
                raise InputError.about("outputs", f"{loaded.ref} has no output {name[:100]!r}. {remedy}")
            cells = columns[name]
            if name in _NULL_SUBSTITUTES:
                cells = [cell or _NULL_SUBSTITUTES[name] for cell in cells]
            if datatypes[name] is Datatype.BYTES:
                cells = [cell if type(cell) is str else label_text(cell) for cell in cells]
            tensors.append((name, datatypes[name], cells, is_binary))
        return tensors


def _is_binary(output: RequestedOutput, parameters: InferParameters) -> bool:
    if output.parameters and output.parameters.binary_data is not None:
        return output.parameters.binary_data
    return parameters.binary_data_output


def _read_cells(tensor: InputTensor, data: list[Any] | None, raw: bytes | None) -> list[Any]:
    """The values as `/predict` takes them. `raw` is the tensor's part of the binary data, if it has one."""
    if (raw is None) == (data is None):
        raise _bad_input(tensor, "needs either `data` or `binary_data_size`")
    if math.prod(tensor.shape[1:]) != 1:
        raise _bad_input(
            tensor, f"has the shape {tensor.shape}. Send each column as an input of its own, shaped [rows]"
        )
    cells = [_unwrap(cell) for cell in data or []] if raw is None else _from_bytes(tensor, raw)
    if len(cells) != tensor.shape[0]:
        raise _bad_input(tensor, f"has {len(cells):,} values, but its shape is {tensor.shape}")
    return [_for_json(cell, tensor.datatype) if isinstance(cell, float) else cell for cell in cells]


def _to_bytes(cells: list[Any], datatype: Datatype) -> bytes:
    if datatype is Datatype.BYTES:
        return b"".join(_TEXT_LENGTH.pack(len(text)) + text for text in map(str.encode, cells))
    return np.array(cells, _numpy_type(datatype)).tobytes()


@cache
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
    if datatype in _SHORT_FLOATS and abs(number) <= _SHORT_FLOATS[datatype]:
        # A short float means the decimal that it prints as. Widened, 0.1 would lie above the threshold 0.1.
        short = _numpy_type(datatype).type(number)
        return float(str(short)) if float(short) == number else number
    return number


def _bad_input(tensor: InputTensor, fault: str) -> InputError:
    return InputError.about(tensor.name, f"The input {tensor.name!r} {fault}.")
