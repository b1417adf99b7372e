"""How a fit would read each of a table's columns, without fitting."""

from contextlib import suppress

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.errors import InputError
from plaintree.table.identifiers import Screening, screen_column
from plaintree.table.infer import RawColumn
from plaintree.table.schema import ColumnType
from plaintree.table.stand_ins import stand_in_numbers
from plaintree.table.table import Table

MAX_LABELS = 1000


class ColumnSummary(BaseModel):
    name: str
    type: ColumnType | None = Field(description="The inferred type; null for a column without values.")
    missing: int = Field(description="The number of rows without a value.")
    distinct: int = Field(description="The number of different values.")
    left_out: str | None = Field(default=None, description="Why a fit would not use the column unless it is listed.")
    left_out_code: str | None = Field(default=None, description="The same as a warning's code, such as `identifier`.")
    unreadable: str | None = Field(default=None, description="Why a fit would refuse the column, and the remedy.")


class ColumnReading(ColumnSummary):
    """A column under a fit's settings, in the rows that the fit would use."""

    labels: list[str] = Field(default=[], description=f"The labels of all rows, if at most {MAX_LABELS:,}.")
    possible_codes: list[float] = Field(default=[], description="Numbers such as -999, which may belong in `special`.")


def describe(table: Table) -> list[ColumnSummary]:
    """Before there is a target, which may yet show that some numbers are labels."""
    sources = (RawColumn(table, name) for name in table.names)
    return [_summarise(source, screen_column(source))[0] for source in sources]


def describe_column(source: RawColumn, screening: Screening) -> ColumnReading:
    summary, values = _summarise(source, screening)
    reading = ColumnReading(**summary.model_dump())
    if summary.type == "number" and source.spec.special is None:
        reading.possible_codes = stand_in_numbers(values)
    whole = RawColumn(source.table, source.name)  # Stated levels may lack some labels, and so may the rows in use.
    if (summary.type or whole.type) in ("category", "ordinal") and whole.series.n_unique() <= MAX_LABELS:
        with suppress(InputError):
            reading.labels = list(whole.read("category").column.levels)
    return reading


def _summarise(source: RawColumn, screening: Screening) -> tuple[ColumnSummary, Floats]:
    """With the known values, if the column is used and can be read."""
    series, left_out = source.series, screening.left_out
    summary = ColumnSummary(
        name=source.name,
        type="category" if screening.as_labels else source.type,
        missing=len(series) if source.type is None else series.null_count(),
        distinct=0,
        left_out=left_out.message if left_out else None,
        left_out_code=left_out.code if left_out else None,
    )
    if not left_out:
        try:
            values = source.read(summary.type).values
        except InputError as error:
            summary.unreadable = error.detail
        else:
            known = values[~np.isnan(values)]
            summary.missing, summary.distinct = len(values) - len(known), len(np.unique(known))
            return summary, known
    if source.type:
        summary.distinct = series.drop_nulls().n_unique()
    return summary, np.zeros(0)
