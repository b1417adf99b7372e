"""A table that waits on disk in pieces, so that scoring a file takes the same memory whatever its size."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from plaintree.errors import Notice
from plaintree.table.spellings import Spellings
from plaintree.table.table import Origin, Table


class SpooledTable:
    def __init__(self, pieces: Iterable[Table], folder: Path) -> None:
        self._pieces: dict[Path, list[str]] = {}
        origins: list[Origin] = []
        self.notices: list[Notice] = []
        for piece in pieces:
            self.notices += [notice for notice in piece.notices if notice not in self.notices]
            if piece.n_rows:
                piece.save(path := folder / f"piece-{len(self._pieces)}")
                self._pieces[path] = piece.names
                origins.append(piece.origin)
        self.names = list(dict.fromkeys(name for names in self._pieces.values() for name in names))
        marks = {origin.decimal for origin in origins} - {None}
        decimal = "doubtful" if len(marks) > 1 else next(iter(marks), None)
        self._origin, self._spellings = origins[0].model_copy(update={"decimal": decimal}), Spellings(self._column)

    def slices(self, n_rows: int) -> Iterator[Table]:
        for path in self._pieces:
            piece = Table.load(path)
            # A piece drops a column that has neither a name nor, in its rows, a value.
            blank = pl.Series(dtype=pl.String).clear(piece.n_rows)
            columns = {name: piece.columns.get(name, blank) for name in self.names}
            yield from Table(columns, self._origin, self._spellings).slices(n_rows)

    def _column(self, name: str) -> Iterator[pl.Series]:
        for path, names in self._pieces.items():
            if name in names:
                yield pl.read_parquet(path, columns=[names.index(name)], glob=False).to_series()
