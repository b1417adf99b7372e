"""Score a table a slice at a time, and count how its rows fared."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl
from pydantic import BaseModel

from plaintree.errors import Fault, InputError
from plaintree.explain.answers import Columns
from plaintree.explain.predictor import Predictor
from plaintree.files.read import SpooledTable
from plaintree.model.model import Model
from plaintree.parallel import ahead
from plaintree.predict.engine import Predictions
from plaintree.predict.forecasts import ForecastSpec
from plaintree.predict.policy import Decider
from plaintree.table.encode import RowWarnings
from plaintree.table.history import Completed, Earlier
from plaintree.table.table import Table

CELLS_AT_ONCE = 500_000


def slices(table: Table | SpooledTable, model: Model) -> Iterator[Table]:
    """Parts that are small enough to score at once."""
    return table.slices(max(1, CELLS_AT_ONCE // (len(table.names) + model.schema.target.n_outputs)))


class Scored(NamedTuple):
    rows: Table
    predictions: Predictions
    columns: Columns
    faults: list[Fault]
    """With their rows counted from the start of the table."""


def score_slices(
    predictor: Predictor,
    table: Table | SpooledTable,
    *,
    skip_errors: bool = False,
    earlier: Earlier = Earlier(),
    reasons: bool = True,
    explain: bool = False,
    absent_as_missing: bool = False,
    decider: Decider | None = None,
    forecast: ForecastSpec | None = None,
) -> Iterator[Scored]:
    """In order, on several threads. Without `skip_errors`, the first slice that has a fault raises InputError."""
    predict = predictor.predict if reasons else predictor.engine.predict

    def score(part: Completed) -> tuple[Table, Predictions, Columns]:
        result = predict(part.rows, absent_as_missing, True, explain, decider, forecast, part.faults)
        columns = predictor.columns(result, reasons=reasons, explain=explain, errors=skip_errors, as_series=True)
        return part.rows, result, columns

    first_row, history = 0, predictor.engine.history(forecast, decider)
    parts = history.complete_slices(partial(slices, table, predictor.model), earlier, absent_as_missing)
    for rows, predictions, columns in ahead(score, parts):
        faults = predictions.encoded.faults_from(first_row)
        if faults and not skip_errors:
            raise InputError.in_rows(faults, table.origin.place)
        yield Scored(rows, predictions, columns, faults)
        first_row += rows.n_rows


def score_table(predictor: Predictor, table: Table, skip_errors: bool, **options: Any) -> tuple[Columns, RowWarnings]:
    """The options are those of `score_slices`. An error tells of every row that is wrong."""
    columns, warnings, faults = Columns(), RowWarnings(), []
    for scored in score_slices(predictor, table, skip_errors=True, **options):
        warnings.add(scored.predictions.encoded)
        faults += scored.faults
        for name, cells in scored.columns.items():
            if name not in columns:
                columns[name] = cells.clear() if isinstance(cells, pl.Series) else []
            (columns[name].append if isinstance(cells, pl.Series) else columns[name].extend)(cells)
    if not skip_errors:
        if faults:
            raise InputError.in_rows(faults, table.origin.place)
        del columns["error"]
    return columns, warnings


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
