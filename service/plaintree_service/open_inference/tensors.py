"""A tensor's cells, to and from JSON and the little-endian bytes of the binary tensor data extension."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from plaintree.errors import InputError
from plaintree_service.open_inference.schemas import Datatype, InputTensor

_TEXT_LENGTH = struct.Struct("<I")


def read_cells(tensor: InputTensor, raw: bytes | None) -> list[Any]:
    """As `/predict` takes them. `raw` is the tensor's part of the binary data, if it has one."""
    if (raw is None) == (tensor.data is None):
        raise _wrong(tensor, "needs either `data` or `binary_data_size`")
    if math.prod(tensor.shape[1:]) != 1:
        raise _wrong(tensor, f"has the shape {tensor.shape}. Send each column as an input of its own, shaped [rows]")
    cells = [_unwrapped(cell) for cell in tensor.data or []] if raw is None else _from_bytes(tensor, raw)
    if len(cells) != tensor.shape[0]:
        raise _wrong(tensor, f"has {len(cells):,} values, but its shape is {tensor.shape}")
    return [_for_json(cell, tensor.datatype) if isinstance(cell, float) else cell for cell in cells]


def to_bytes(cells: list[Any], datatype: Datatype) -> bytes:
    if datatype is Datatype.BYTES:
        return b"".join(_TEXT_LENGTH.pack(len(text)) + text for text in map(str.encode, cells))
    return np.array(cells, _numpy_type(datatype)).tobytes()


def _numpy_type(datatype: Datatype) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")


def _unwrapped(cell: object) -> object:
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def _from_bytes(tensor: InputTensor, raw: bytes) -> list[Any]:
    try:
        if tensor.datatype is Datatype.BYTES:
            return list(_texts(raw))
        return list(np.frombuffer(raw, _numpy_type(tensor.datatype)).tolist())
    except UnicodeDecodeError:
        raise _wrong(tensor, "has text that is not UTF-8") from None
    except (ValueError, struct.error):
        raise _wrong(tensor, f"has binary data that does not divide into {tensor.datatype} values") from None


def _texts(raw: bytes) -> Iterator[str]:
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


def _wrong(tensor: InputTensor, fault: str) -> InputError:
    return InputError.about(tensor.name, f"The input {tensor.name!r} {fault}.")
