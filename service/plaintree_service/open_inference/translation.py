"""Translate an inference request into a `PredictRequest`, and its predictions into tensors, one for each column."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple

import orjson
from pydantic import ValidationError
from pydantic_core import to_json

from plaintree.errors import InputError, TooLargeError
from plaintree.explain.answers import outcome_names
from plaintree.model.model import Model
from plaintree.table.schema import Label, Target, label_text, shared_type
from plaintree_service.http.errors import invalid_request
from plaintree_service.http.refs import Ref
from plaintree_service.open_inference.schemas import (
    Datatype,
    InferOptions,
    InferParameters,
    InferRequest,
    InputTensor,
    RequestedOutput,
    TensorMetadata,
)
from plaintree_service.open_inference.tensors import read_cells, to_bytes
from plaintree_service.predictions.tasks import Answered
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import MB

_IN_PLACE_OF_NULL: dict[str, Label] = {"rule": 0, "warnings": ""}
_INPUT_TYPES = {"number": Datatype.FP64, "boolean": Datatype.BOOL}
_LABEL_TYPES = {bool: Datatype.BOOL, int: Datatype.INT64, float: Datatype.FP64, str: Datatype.BYTES}


class Message(NamedTuple):
    body: bytes
    json_length: int | None
    """Where the binary data begins, if there is any."""


def inputs_of(model: Model) -> list[TensorMetadata]:
    types = {column.name: _INPUT_TYPES.get(column.type, Datatype.BYTES) for column in model.schema.inputs()}
    return [TensorMetadata(name=name, datatype=types[name], shape=[-1]) for name in model.used_columns]


def outputs_of(target: Target) -> list[TensorMetadata]:
    types = dict.fromkeys(outcome_names(target), Datatype.FP64)
    types |= {name: _LABEL_TYPES[shared_type(labels)] for name, labels in zip(types, target.classes, strict=False)}
    types |= {"rule": Datatype.INT64, "reason": Datatype.BYTES, "warnings": Datatype.BYTES}
    return [TensorMetadata(name=name, datatype=datatype, shape=[-1]) for name, datatype in types.items()]


def to_predict_request(_: Parent | None, ref: str, message: Message, max_megabytes: int) -> tuple[bytes, InferOptions]:
    stream = BytesIO(message.body)
    try:  # Not `parse`, since clients write a missing number as NaN.
        request = InferRequest.model_validate_json(stream.read(message.json_length))
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False)) from None
    _check_shapes(request.inputs, max_megabytes)
    sizes = [tensor.parameters.binary_data_size if tensor.parameters else None for tensor in request.inputs]
    if (declared := sum(filter(None, sizes))) != (sent := len(message.body) - stream.tell()):
        raise InputError(f"The inputs declare {declared:,} bytes of binary data, but {sent:,} follow the JSON.")
    columns = {
        tensor.name: read_cells(tensor, None if size is None else stream.read(size))
        for tensor, size in zip(request.inputs, sizes, strict=True)
    }
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    lenient = (request.parameters or InferParameters()).absent_as_missing
    order = {"model": ref, "rows": rows if columns else [{}], "absent_as_missing": lenient}
    return to_json(order), InferOptions(id=request.id, parameters=request.parameters, outputs=request.outputs)


def _check_shapes(inputs: Sequence[InputTensor], max_megabytes: int) -> None:
    if len({tensor.name for tensor in inputs}) < len(inputs):
        raise InputError.about("inputs", "Two inputs have the same name. Send each column once.")
    if len({tensor.shape[0] for tensor in inputs}) > 1:
        raise InputError.about("inputs", "The inputs differ in length. Each needs one value for every row.")
    if sum(tensor.shape[0] * len(f'"{tensor.name}":0,') for tensor in inputs) > max_megabytes * MB:
        remedy = "Send fewer rows, or raise PLAINTREE_MAX_JSON_MB."
        raise TooLargeError(f"As JSON records, these rows are larger than the limit of {max_megabytes} MB. {remedy}")


def to_infer_response(options: InferOptions, answered: Answered) -> Message:
    loaded, predictions = answered.loaded, answered.predictions
    offered = {tensor.name: tensor.datatype for tensor in outputs_of(loaded.predictor.model.schema.target)}
    wanted = {output.name: output for output in options.outputs or [RequestedOutput(name=name) for name in offered]}
    columns, outputs, binary = loaded.predictor.columns(predictions, reasons="reason" in wanted), [], []
    for name, output in wanted.items():
        if name not in offered:
            remedy = "Its metadata lists those that it has."
            raise InputError.about("outputs", f"{loaded.ref} has no output {name[:100]!r}. {remedy}")
        cells = columns[name]
        if name in _IN_PLACE_OF_NULL:
            cells = [cell or _IN_PLACE_OF_NULL[name] for cell in cells]
        if offered[name] is Datatype.BYTES:
            cells = list(map(label_text, cells))
        tensor: dict[str, Any] = {"name": name, "datatype": offered[name], "shape": [len(cells)]}
        if _is_binary(output, options):
            binary.append(to_bytes(cells, offered[name]))
            outputs.append(tensor | {"parameters": {"binary_data_size": len(binary[-1])}})
        else:
            outputs.append(tensor | {"data": cells})
    ref, request_id = Ref.parse(loaded.ref), answered.id if options.id is None else options.id
    head = orjson.dumps({"model_name": ref.name, "model_version": str(ref.label), "id": request_id, "outputs": outputs})
    return Message(b"".join([head, *binary]), len(head) if binary else None)


def _is_binary(output: RequestedOutput, options: InferOptions) -> bool:
    if output.parameters and output.parameters.binary_data is not None:
        return output.parameters.binary_data
    return (options.parameters or InferParameters()).binary_data_output
