"""Texts for many rows at once. Each distinct piece is worded once, as for one row, and polars joins the pieces."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plaintree.arrays import Floats, Ints
from plaintree.compiled import kernel

HOLE = "\ud800"
"""Stands for a piece while the text around it is worded. No valid text has it."""
_FIRST_STRIDE = 64


class Texts(NamedTuple):
    """Each row's text is `distinct[codes[row]]`."""

    distinct: pl.Series
    codes: Ints

    @classmethod
    def of(cls, texts: Sequence[str | None], codes: Ints) -> "Texts":
        return cls(pl.Series(texts, dtype=pl.String), codes)

    @classmethod
    def merged(cls, parts: Sequence[tuple[Any, "Texts"]], n_rows: int) -> "Texts":
        """Each part has the texts of some rows, given as an index. Any other row's is empty."""
        distinct, codes = pl.Series([""]), np.zeros(n_rows, np.int32)
        for rows, part in parts:
            codes[rows] = part.codes + len(distinct)
            distinct.append(part.distinct)
        return cls(distinct.rechunk(), codes)

    def series(self) -> pl.Series:
        return self.distinct.gather(self.codes.astype(np.uint32))

    def filled(self) -> NDArray[np.bool_]:
        return np.asarray((self.distinct != "").to_numpy().take(self.codes))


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
    return Texts.of(list(places), found.take(codes))


def fill_holes(frames: Sequence[str], codes: Ints, pieces: Sequence[Texts], present: NDArray[np.bool_]) -> pl.Series:
    """Each row's frame, whose holes take in turn those of the row's pieces that are not empty.

    `present` is (frames, pieces), and says which these are.
    """
    around = np.full((len(frames), len(pieces) + 1), "", object)
    places = np.column_stack([present, np.ones(len(frames), np.bool_)])
    around[places] = [text for frame in frames for text in frame.split(HOLE)]
    parts = []
    for at in np.flatnonzero(places.any(axis=0)).tolist():
        parts += [Texts.of(around[:, at].tolist(), codes), *pieces[at : at + 1]]
    columns = {str(at): part.series() for at, part in enumerate(parts)}
    return pl.DataFrame(columns).select(pl.concat_str(pl.all())).to_series()
