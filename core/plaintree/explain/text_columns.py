"""Texts for many rows at once. Each distinct piece is worded once, as for one row, and a kernel joins the pieces."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import kernel

HOLE = "\ud800"
"""Stands for a piece while the text around it is worded. No valid text has it."""
_FIRST_STRIDE = 64
Bytes: TypeAlias = NDArray[np.uint8]


class Texts(NamedTuple):
    """Each row's text is `distinct[codes[row]]`."""

    distinct: list[str]
    codes: Ints

    @classmethod
    def merged(cls, parts: Iterable[tuple[Any, "Texts"]], n_rows: int) -> "Texts":
        """Each part has the texts of some rows, given as an index. Any other row's is empty."""
        distinct, codes = [""], np.zeros(n_rows, np.int32)
        for rows, part in parts:
            codes[rows] = part.codes + len(distinct)
            distinct += part.distinct
        return cls(distinct, codes)

    def series(self) -> pl.Series:
        return pl.Series(self.distinct, dtype=pl.String)[self.codes]

    def filled(self) -> Flags:
        return np.array(list(map(bool, self.distinct)), np.bool_).take(self.codes)


def distinct_rows(*keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """The first row of each distinct combination of the keys, and each row's position among those."""
    return _distinct_rows(np.array(keys, np.float64).view(np.uint64))


@kernel
def _distinct_rows(keys: NDArray[np.uint64]) -> tuple[Ints, Ints]:
    """A hash table with linear probing. `keys` is (keys, rows)."""
    n_rows, bits, count = keys.shape[1], 1, 0
    while 1 << bits < 2 * n_rows:
        bits += 1
    table, firsts, codes = np.zeros(1 << bits, np.int32), np.zeros(n_rows, np.int32), np.zeros(n_rows, np.int32)
    for row in range(n_rows):
        digest = np.uint64(0)
        for k in range(len(keys)):
            digest = (digest ^ keys[k, row] ^ (keys[k, row] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
            digest ^= digest >> np.uint64(29)
        at = np.int64(digest >> np.uint64(64 - bits))
        while table[at]:
            is_same = True
            for k in range(len(keys)):
                is_same &= keys[k, row] == keys[k, firsts[table[at] - 1]]
            if is_same:
                break
            at = (at + 1) & (len(table) - 1)
        if not table[at]:
            firsts[count], table[at] = row, count + 1
            count += 1
        codes[row] = table[at] - 1
    return firsts[:count], codes


def rounded_texts(values: Floats, word: Callable[[list[float]], Iterable[str]]) -> Texts:
    """For a wording that rounds. Between two numbers that have the same text, no other needs to be worded."""
    firsts, codes = distinct_rows(values)
    order = np.argsort(numbers := values.take(firsts))
    numbers, last = numbers.take(order), len(firsts) - 1
    places: dict[str, int] = {}
    found, stride = np.full(len(numbers), -1, np.int32), _FIRST_STRIDE
    asked = np.append(np.arange(0, last, stride), last)[: len(numbers)]
    while stride:
        found[asked] = [places.setdefault(text, len(places)) for text in word(numbers[asked].tolist())]
        stride //= 2
        between = np.arange(stride, last, 2 * stride) if stride else asked[:0]
        found[between] = before = found[between - stride]
        asked = between[before != found[np.minimum(between + stride, last)]]
    found[order] = found.copy()
    return Texts(list(places), found.take(codes))


def fill_holes(frames: Texts, pieces: Sequence[Texts], present: Flags) -> pl.Series:
    """Each row's frame, whose holes take in turn those of the row's pieces that are not empty.

    `present` is (distinct frames, pieces), and says which these are.
    """
    import pyarrow as pa  # Here, so that serving starts without it.

    n_rows, texts = len(frames.codes), [text for frame in frames.distinct for text in frame.split(HOLE)]
    around = np.full((len(present), len(pieces) + 1), -1)
    around[np.column_stack([present, np.ones(len(present), np.bool_)])] = range(len(texts))
    codes, starts = np.empty((len(pieces), n_rows), np.int64), dict[int, int]()
    for at, piece in enumerate(pieces):
        if id(piece.distinct) not in starts:
            starts[id(piece.distinct)] = len(texts)
            texts += piece.distinct
        codes[at] = piece.codes + starts[id(piece.distinct)]
    _, offsets, data = pa.array(texts, pa.large_string()).buffers()
    offsets, data = np.frombuffer(offsets, np.int64).copy(), np.frombuffer(bytearray(data), np.uint8)
    ends, joined = _join(offsets, data, around, frames.codes.astype(np.int64), codes)
    return pl.Series(pa.LargeStringArray.from_buffers(n_rows, pa.py_buffer(ends), pa.py_buffer(joined)))


@kernel
def _join(offsets: Ints, data: Bytes, around: Ints, frames: Ints, codes: Ints) -> tuple[Ints, Bytes]:
    """Texts are as in Arrow. `around` has the text before each piece (-1 if a piece is empty), and the last text."""
    ends, joined = np.zeros(len(frames) + 1, np.int64), np.zeros(0, np.uint8)
    for is_copying in range(2):
        end = np.uint64(0)
        for row in range(len(frames)):
            for at in range(around.shape[1]):
                text = around[frames[row], at]
                for _ in range((text >= 0) * (1 + (at < len(codes)))):
                    start, size = np.uint64(offsets[text]), np.uint64(offsets[text + 1] - offsets[text])
                    for byte in range(size if is_copying else np.uint64(0)):
                        joined[end + byte] = data[start + byte]
                    end, text = end + size, codes[min(at, len(codes) - 1), row]
            ends[row + 1] = end
        if not is_copying:
            joined = np.empty(ends[-1], np.uint8)
    return ends, joined
