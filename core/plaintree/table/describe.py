"""What a fit would make of each column, for previews."""

import numpy as np
from pydantic import BaseModel, Field

from plaintree.errors import InputError
from plaintree.table.identifiers import judge
from plaintree.table.infer import Source
from plaintree.table.spec import ColumnType
from plaintree.table.table import Table


class ColumnSummary(BaseModel):
    name: str
    type: ColumnType | None = Field(description="The inferred type; null for a column without values.")
    missing: int = Field(description="The number of rows without a value.")
    distinct: int = Field(description="The number of different values.")
    left_out: str | None = Field(default=None, description="Why a fit would not use the column unless it is listed.")
    unreadable: str | None = Field(default=None, description="Why a fit would refuse the column, and the remedy.")


def describe(table: Table) -> list[ColumnSummary]:
    return [_summary(Source(table, name)) for name in table.names]


def _summary(source: Source) -> ColumnSummary:
    series, left_out = source.series, judge(source).left_out
    summary = ColumnSummary(
        name=source.name,
        type=source.type,
        missing=len(series) if source.type is None else series.null_count(),
        distinct=0,
        left_out=left_out.message if left_out else None,
    )
    if not left_out:
        try:
            values = source.read().values
        except InputError as error:
            summary.unreadable = error.detail
        else:
            known = values[~np.isnan(values)]
            summary.missing, summary.distinct = len(values) - len(known), len(np.unique(known))
            return summary
    if source.type:
        summary.distinct = series.drop_nulls().n_unique()
    return summary
