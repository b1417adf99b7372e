"""The time between two datetime columns, as a column of its own."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from plaintree.arrays import Flags, Floats
from plaintree.errors import Fault, InputError
from plaintree.table.cells import CellError, Headers, distinct_cells, no_such_column, quoted
from plaintree.table.infer import RawColumn
from plaintree.table.labels import label_key, label_of, read_flag
from plaintree.table.reading import Reading, adapt_to_file, moment_reader, read_series
from plaintree.table.schema import Between, Column, Label, Schema
from plaintree.table.spec import DataSpec
from plaintree.table.table import Table


def with_durations(table: Table, spec: DataSpec) -> tuple[Table, dict[str, Between]]:
    """The table with a column of numbers for each of the spec's durations, and how each was read."""
    if not spec.durations:
        return table, {}
    headers, columns, durations = Headers(table.names), dict(table.columns), {}
    specs = {headers.find(name): column_spec for name, column_spec in spec.columns.items()}
    for name, duration in spec.durations.items():
        field = f"durations.{name}"
        if headers.find(name) is not None or name in spec.columns:
            raise InputError.about(field, f"{quoted(name)} is a column already. Give the duration another name.")
        (start, starts), (end, ends) = (
            read_endpoint(RawColumn(table, header, specs.get(header)), field, "A duration")
            for header in (headers.require(duration.start, field), headers.require(duration.end, field))
        )
        if start.name == end.name:
            raise InputError.about(field, f"{quoted(name)} starts and ends at {quoted(end.name)}. Name two columns.")
        durations[name] = Between(start=start, end=end, unit=duration.unit)
        columns[name] = pl.Series(durations[name].elapsed(starts, ends), nan_to_null=True)
    return Table(columns, table.origin), durations


def read_duration(between: Between, table: Table) -> tuple[Floats, list[Fault]]:
    """Compute a duration for a new table, with the formats that training decided."""
    starts, ends = read_moments(between.start, table), read_moments(between.end, table)
    faults = starts.faults(between.start.name) + ends.faults(between.end.name)
    return between.elapsed(starts.values, ends.values), faults


def read_moments(column: Column, table: Table) -> Reading:
    """A duration's start or end in a new table, as seconds in UTC."""
    if (header := Headers(table.names).find(column.name)) is None:
        absent = Fault(field=column.name, message="A duration needs this column.")
        raise InputError(no_such_column(column.name, table.names), [absent])
    return read_series(table.columns[header], adapt_to_file(moment_reader(column), column, table, header))


def lead_times(schema: Schema, x: Floats) -> Floats | None:
    """The first feature that is a duration up to the start of the target's, in the target's unit."""
    if target := schema.target_duration:
        for (column, _), values in zip(schema.origins, x.T, strict=True):
            if column.between and column.between.end.name == target.start.name:
                return np.asarray(values * column.between.seconds / target.seconds)
    return None


def cancelled_rows(source: RawColumn, labels: Sequence[Label], field: str) -> Flags:
    keys, (cells, positions) = {label_key(label_of(label)) for label in labels}, distinct_cells(source.series)
    try:
        marks = [label_key(label_of(cell)) in keys if labels else read_flag(cell) == 1 for cell in cells]
    except CellError as error:
        remedy = "" if labels else f" List the labels that mark a cancelled row in `{field}.labels`."
        raise InputError.about(field, f"In {quoted(source.name)}: {error}.{remedy}") from None
    return np.asarray(np.array(marks, np.bool_)[positions])


def read_endpoint(source: RawColumn, field: str, purpose: str) -> tuple[Column, Floats]:
    """A column of dates, and its seconds in UTC."""
    header = source.name
    source.spec = source.spec.model_copy(update={"type": source.spec.stated_type, "parts": None})
    if source.type != "datetime" or "date" not in (column := source.read().column).parts:
        remedy = f"If they are written as numbers, set `columns.{header}.type` to datetime."
        raise InputError.about(field, f"{purpose} needs dates, which {quoted(header)} lacks. {remedy}")
    return column, source.checked(read_series(source.series, moment_reader(column)), "a date")
