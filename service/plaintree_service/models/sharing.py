"""A large model in a file that processes map, so that its document is parsed once and its arrays are in memory once.

The file holds only the arrays. The rest is a pickle, which only passes between the service's own processes.
"""

import mmap
import pickle
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from plaintree.model import layout
from plaintree.model.model import Model

_ALIGNMENT = 64
_RECORD_TYPES = {dtype: dtype for dtype in (layout.NODE, layout.TEST, layout.TERM, layout.LABEL, layout.STEP)}
"""Numba recognises these very objects at once, but compares an unpickled copy field by field on every call."""
_Place: TypeAlias = tuple[tuple[int, ...], np.dtype[Any], int]
"""An array's shape, type and offset in the file."""


@dataclass(frozen=True)
class SharedModel:
    path: Path
    pickled: bytes
    array_bytes: int

    @classmethod
    def write(cls, model: Model, path: Path) -> "SharedModel":
        # The model caches these, so they are written with it, and no reader has to work them out.
        _ = model.joined, model.used_features, model.has_formulas
        if len(model.trees) == 1:
            _ = model.only_tree.rule_ids, model.only_tree.parents
        with path.open("wb") as file:
            _Writer(pickled := BytesIO(), file).dump(model)
            return cls(path, pickled.getvalue(), file.tell())

    def open(self) -> Model:
        # Copy-on-write, since Numba would compile every kernel again for read-only arrays. Nothing writes to them.
        with self.path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        model: Model = _Reader(BytesIO(self.pickled), memory).load()
        return model


class _Writer(pickle.Pickler):
    def __init__(self, pickled: BinaryIO, arrays: BinaryIO) -> None:
        super().__init__(pickled, pickle.HIGHEST_PROTOCOL)
        self._arrays = arrays
        self._offsets: dict[int, int] = {}

    def persistent_id(self, value: object) -> _Place | None:
        """A view stays a view: an ensemble's trees are slices of its joined arrays."""
        if not isinstance(value, np.ndarray):
            return None
        whole = value.base if isinstance(value.base, np.ndarray) else value
        if not (value.size and value.flags.c_contiguous and whole.flags.c_contiguous):
            return None
        if id(whole) not in self._offsets:
            self._arrays.write(bytes(-self._arrays.tell() % _ALIGNMENT))
            self._offsets[id(whole)] = self._arrays.tell()
            self._arrays.write(whole.reshape(-1).view(np.uint8).data)
        return value.shape, value.dtype, self._offsets[id(whole)] + value.ctypes.data - whole.ctypes.data


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: BinaryIO, memory: mmap.mmap) -> None:
        super().__init__(pickled)
        self._memory = memory

    def persistent_load(self, place: _Place) -> np.ndarray[Any, Any]:
        shape, dtype, offset = place
        return np.ndarray(shape, _RECORD_TYPES.get(dtype, dtype), self._memory, offset)
