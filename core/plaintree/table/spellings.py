"""What a column's text proves about how its numbers and dates are written."""

from collections.abc import Callable, Iterable

import polars as pl

from plaintree.table.cells import distinct_cells, sample_cells
from plaintree.table.dates import orders_shown
from plaintree.table.numbers import marks_shown
from plaintree.table.spec import DateOrder, DecimalMark


class Spellings:
    """Shared by all slices of a table, so that they agree."""

    def __init__(self, pieces_of: Callable[[str], Iterable[pl.Series]]) -> None:
        self._pieces_of = pieces_of
        self._marks: dict[str, set[DecimalMark]] = {}
        self._orders: dict[str, set[DateOrder]] = {}

    def marks(self, name: str) -> set[DecimalMark]:
        if name not in self._marks:
            self._marks[name] = marks_shown(cell for of in self._pieces_of(name) for cell in sample_cells(of, 2000))
        return self._marks[name]

    def orders(self, name: str) -> set[DateOrder]:
        if name not in self._orders:
            days = (cell for piece in self._pieces_of(name) for cell in distinct_cells(_days(piece))[0])
            self._orders[name] = orders_shown(days)
        return self._orders[name]


def _days(series: pl.Series) -> pl.Series:
    """The time of day says nothing, and makes every cell distinct."""
    return series.str.extract(r"(?:^|\s)(\d\d?[-/.] ?\d\d?[-/.] ?\d+)") if series.dtype == pl.String else series
