"""Score a table a slice at a time, and write it with its predictions as CSV."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from plaintree.errors import InputError
from plaintree.explain.answers import Columns
from plaintree.explain.predictor import Predictor
from plaintree.files.read import SpooledTable
from plaintree.model.model import Model
from plaintree.predict.engine import Predictions
from plaintree.table.history import Earlier
from plaintree.table.schema import label_text
from plaintree.table.table import Table

CELLS_AT_ONCE = 500_000

_STARTS_A_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_A_NUMBER = r"^\s*[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?\s*$"


def slices(table: Table | SpooledTable, model: Model) -> Iterator[Table]:
    """Parts that are small enough to score at once."""
    return table.slices(max(1, CELLS_AT_ONCE // (len(table.names) + model.schema.target.n_outputs)))


def predict_slices(
    predictor: Predictor,
    table: Table | SpooledTable,
    *,
    skip_errors: bool = False,
    earlier: Earlier = Earlier(),
    **options: Any,
) -> Iterator[tuple[Table, Predictions]]:
    """The options are those of `Predictor.predict`. An error counts rows from the start of the table."""
    first_row, history = 0, predictor.engine.history(options.get("forecast"), options.get("decider"))
    parts = partial(slices, table, predictor.model)
    for part, unread in history.complete_slices(parts, earlier, options.get("absent_as_missing", False)):
        predictions = predictor.predict(part, skip_errors=True, faults=unread, **options)
        if (faults := predictions.encoded.faults) and not skip_errors:
            faults = [fault.model_copy(update={"row": first_row + (fault.row or 0)}) for fault in faults]
            raise InputError.in_rows(faults, table.origin.place)
        yield part, predictions
        first_row += part.n_rows


def scored_csv(table: Table, columns: Columns, *, header: bool) -> bytes:
    """The table's own columns, then the answers from `Predictor.columns`."""
    names = sorted(columns, key=lambda name: name == "warnings")
    frame = table.as_text()
    taken = {*names, *frame.columns}
    frame = frame.rename({name: _unused(name, taken) for name in frame.columns if name in names})
    texts = ([None if cell is None else label_text(cell) for cell in columns[name]] for name in names)
    frame = frame.with_columns(pl.Series(name, cells, pl.String) for name, cells in zip(names, texts, strict=True))
    return (_as_csv(pl.DataFrame([frame.columns], orient="row")) if header else b"") + _as_csv(frame)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += " (input)"
    return name


def _as_csv(frame: pl.DataFrame) -> bytes:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    cells = (pl.nth(index) for index in range(frame.width))
    safe = frame.select(
        pl.when(cell.str.contains(_STARTS_A_FORMULA) & ~cell.str.contains(_A_NUMBER))
        .then("'" + cell)
        .otherwise(cell)
        .alias(str(index))
        for index, cell in enumerate(cells)
    )
    return safe.write_csv(include_header=False).encode()
