"""Score a table a slice at a time, and count how its rows fared."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel

from plaintree.errors import InputError
from plaintree.explain.answers import Columns
from plaintree.explain.predictor import Predictor
from plaintree.files.read import SpooledTable
from plaintree.model.model import Model
from plaintree.predict.engine import Predictions
from plaintree.table.history import Earlier
from plaintree.table.table import Table

CELLS_AT_ONCE = 500_000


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


class RowCounts(BaseModel):
    """How a file's rows fared."""

    rows: int = 0
    failed_rows: int = 0
    unknown_label_rows: int = 0

    def add(self, predictions: Predictions) -> None:
        self.rows += len(predictions.outputs)
        self.failed_rows += len(predictions.encoded.first_faults())
        self.unknown_label_rows += len(predictions.encoded.unseen)


def in_file_order(columns: Columns) -> Columns:
    """Those of `Predictor.columns`, with the warnings last."""
    return {name: columns[name] for name in sorted(columns, key=lambda name: name == "warnings")}
