"""A table from JSON records."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import listed, series_of
from plaintree.table.limits import Limits
from plaintree.table.names import fold
from plaintree.table.table import Origin, Table, check_bytes, check_width

NOT_A_RECORD = "A row must be an object of column names and values."


def from_records(rows: Sequence[dict[str, Any]], limits: Limits = Limits()) -> Table:
    """A field that a row lacks is a missing value."""
    for position, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InputError(
                f"Row {position} is no record. {NOT_A_RECORD}", [Fault(row=position, message=NOT_A_RECORD)]
            )
    keys = dict.fromkeys(chain.from_iterable(rows))
    if not keys:
        raise InputError("The table is empty. Send at least one row with named values.")
    check_width(len(keys), limits)
    check_bytes(8 * len(keys) * len(rows), limits, "The table, with every field in every row,")
    if not all(isinstance(key, str) for key in keys):
        raise InputError("Column names must be text.")
    series_of(list(keys))  # refuses names that are not valid Unicode

    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(fold(key), []).append(key)
    columns, notices = {}, []
    for key in keys:
        alike = spellings[fold(key)]
        if len(alike) == 1 or any(len(row.keys() & alike) > 1 for row in rows):
            columns[key] = series_of([row.get(key) for row in rows])
        elif key == alike[0]:
            name = max(alike, key=lambda spelling: sum(spelling in row for row in rows))
            columns[name] = series_of([next((row[k] for k in alike if k in row), None) for row in rows])
            notices.append(Notice(code="merged_columns", message=f"The fields {listed(alike)} are read as one column."))
    return Table(columns, Origin(notices=tuple(notices)))
