"""The time between two datetime columns, as a column of its own."""

import polars as pl

from plaintree.arrays import Floats
from plaintree.errors import Fault, InputError
from plaintree.table.cells import Headers, no_such_column, quoted
from plaintree.table.infer import RawColumn
from plaintree.table.reading import Reading, adapt_to_file, moment_reader, read_series
from plaintree.table.schema import Between, Column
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
    return between.elapsed(starts.values, ends.values), starts.faults(between.start.name) + ends.faults(
        between.end.name
    )


def read_moments(column: Column, table: Table) -> Reading:
    """A duration's start or end in a new table, as seconds in UTC."""
    if (header := Headers(table.names).find(column.name)) is None:
        absent = Fault(field=column.name, message="A duration needs this column.")
        raise InputError(no_such_column(column.name, table.names), [absent])
    return read_series(table.columns[header], adapt_to_file(moment_reader(column), column, table, header))


def read_endpoint(source: RawColumn, field: str, purpose: str) -> tuple[Column, Floats]:
    """A column of dates, and its seconds in UTC."""
    header = source.name
    source.spec = source.spec.model_copy(update={"type": source.spec.stated_type, "parts": None})
    if source.type != "datetime" or "date" not in (column := source.read().column).parts:
        remedy = f"If they are written as numbers, set `columns.{header}.type` to datetime."
        raise InputError.about(field, f"{purpose} needs dates, which {quoted(header)} lacks. {remedy}")
    return column, source.checked(read_series(source.series, moment_reader(column)), "a date")
