"""A fit's `history`: check its definitions against the training table, or suggest some if it has none."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from plaintree.arrays import Floats
from plaintree.errors import InputError, Notice
from plaintree.table import names as hints
from plaintree.table.cells import CellError, Headers, int_if_whole, listed, only_texts, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.dates import DAY
from plaintree.table.durations import read_endpoint
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.infer import RawColumn
from plaintree.table.numbers import is_missing
from plaintree.table.reading import reader_of
from plaintree.table.schema import Between, Column, History, Label
from plaintree.table.spec import ColumnSpec, HistorySpec
from plaintree.table.table import Table

_SAMPLE_ROWS, _MAX_CANDIDATES = 50_000, 5
_MIN_ROWS, _MIN_ENTITIES, _MIN_LATER_SHARE = 200, 10, 0.3
"""History is suggested from so many rows and entities, if this share of the rows are not their entity's first."""


class HistoryDefinitions:
    """Resolves `history`. `outcomes` are the columns that reveal the target."""

    def __init__(
        self,
        table: Table,
        specs: Mapping[str, ColumnSpec],
        durations: Mapping[str, Between],
        targets: Collection[str],
        outcomes: Collection[str],
        positive: Label | None,
    ) -> None:
        self._table, self._headers, self._specs, self._durations = table, Headers(table.names), specs, durations
        self._targets, self._outcomes, self._positive = targets, outcomes, positive
        self._times: dict[str, tuple[Column, Floats]] = {}
        self._amounts: dict[str, tuple[Column, Floats]] = {}
        self.histories: dict[str, History] = {}

    def add_columns(self, specs: Mapping[str, HistorySpec]) -> Table:
        """The table with a column for each. Every row is history, also one that the fit leaves out."""
        for name, spec in specs.items():
            if self._headers.find(name) is not None or Headers(self.histories).find(name) is not None:
                message = f"{quoted(name)} is a column already. Give the history another name."
                raise InputError.about(f"history.{name}", message)
            self.histories[name] = self._resolve(f"history.{name}", spec)
        # A label column keeps only the labels that matter to some definition, since the others may name people.
        for name, history in self.histories.items():
            if (of := history.of) and of.levels and of.name not in self._targets:
                counted = {other.equals for other in self.histories.values() if other.of and other.of.name == of.name}
                levels = tuple(level for level in of.levels if level in counted or is_missing(level))
                self.histories[name] = history.model_copy(update={"of": of.model_copy(update={"levels": levels})})
        completed = HistoryColumns(self.histories).complete(self._table, Earlier(own=True))
        if completed.faults:
            raise InputError.in_rows(completed.faults, self._table.origin.place)
        return completed.rows  # type: ignore[no-any-return]

    @property
    def of_outcomes(self) -> list[History]:
        return [history for history in self.histories.values() if history.of and history.of.name in self._outcomes]

    def days(self, time: str) -> Floats:
        """The time of each of the table's rows. One without a time is among the first, so it is never held out."""
        days = self._times[time][1]
        return np.where(np.isnan(days), np.nanmin(days), days)

    def notices(self, specs: Mapping[str, HistorySpec]) -> list[Notice]:
        at_once = [
            name
            for name, history in self.histories.items()
            if history in self.of_outcomes and history.of and not history.of.between
            if specs[name].known_after is None
        ]
        message = (
            f"For {listed(at_once)}, an earlier row's outcome is taken to be known at once. If it is learnt later, as "
            "fraud is, the metrics will not hold in use. Set `known_after` to the days that it takes, or to 0."
        )
        return [Notice(code="known_at_once", message=message)] * bool(at_once)

    def _resolve(self, field: str, spec: HistorySpec) -> History:
        by, time, of = (
            None if name is None else self._headers.require(name, f"{field}.{role}")
            for role, name in (("by", spec.by), ("time", spec.time), ("of", spec.of))
        )
        assert time is not None
        for role, name in (("by", by), ("time", time)):
            if name in self._outcomes or name in self._durations:
                cause = "is not known when a row is predicted" if name in self._outcomes else "is a duration"
                raise InputError.about(f"{field}.{role}", f"{quoted(name)} {cause}, so it cannot be `{field}.{role}`.")
        column, equals = (None, None) if of is None else self._value(field, of, spec)
        if column and column.between and self._time(field, time).type != "datetime":
            raise InputError.about(f"{field}.time", f"A history of a duration needs dates, which {quoted(time)} lacks.")
        return History(
            take=spec.take,
            by=by,
            time=self._time(field, time),
            of=column,
            equals=equals,
            window=spec.window,
            known_after=spec.known_after or 0.0,
            case_sensitive=by is not None and _differ_by_case(self._table.columns[by]),
            of_target=bool(column and column.levels and column.name in self._targets),
        )

    def _source(self, name: str) -> RawColumn:
        return RawColumn(self._table, name, self._specs.get(name))

    def _time(self, field: str, name: str) -> Column:
        if name not in self._times:
            source = self._source(name)
            if source.type == "number" and np.nanmax(np.abs((typed := source.read()).values)) < History.MAX_DAYS:
                self._times[name] = typed.column, typed.values
            else:
                column, seconds = read_endpoint(source, f"{field}.time", "History")
                self._times[name] = column, seconds / DAY
        return self._times[name][0]

    def _value(self, field: str, name: str, spec: HistorySpec) -> tuple[Column, Label | None]:
        """How `of` is read, and the value that counts as 1, if it is no number."""
        if name in self._durations:
            if spec.equals is not None:
                raise InputError.about(f"{field}.equals", f"{quoted(name)} is a duration. Remove `{field}.equals`.")
            return Column(name=name, type="number", between=self._durations[name]), None
        if name not in self._amounts:
            source = self._source(name)
            source.is_target = name in self._targets
            if source.type == "datetime":
                message = f"{quoted(name)} holds dates, which have no summary. Use a duration, or `days_since`."
                raise InputError.about(f"{field}.of", message)
            typed = source.read()
            self._amounts[name] = typed.column, typed.values
        (column, values), equals = self._amounts[name], spec.equals
        counts_rows = spec.take in ("count", "days_since")
        if equals is None and column.levels and not (name in self._targets and len(column.levels) == 2):
            message = (
                f"{quoted(name)} holds labels: {listed(column.levels)}. Name the one to count in `{field}.equals`"
                f"{', or leave `of` out to count rows' * counts_rows}."
            )
            raise InputError.about(f"{field}.equals", message)
        if equals is None and not counts_rows:
            is_flag = name in self._targets and np.isin(values[~np.isnan(values)], (0, 1)).all()
            if column.levels:
                equals = column.levels[int(np.nanmean(values) <= 0.5)] if self._positive is None else self._positive
            elif column.type == "boolean" or is_flag:
                equals = 1
        return column, None if equals is None else _as_stored(equals, column, f"{field}.equals")


def _differ_by_case(cells: pl.Series) -> bool:
    """Whether most ids are tokens of mixed case, such as `001Gv7qJ`, and some differ in nothing else."""
    ids = only_texts(cells).drop_nulls().unique()
    tokens = ids.filter(ids.str.contains(r"^[\w+/=-]+$"))
    is_mixed = tokens.str.contains(r"^.+[A-Z]") & tokens.str.contains(r"[a-z]")
    return 2 * is_mixed.sum() > len(ids) and tokens.str.to_lowercase().n_unique() < len(tokens)


def _as_stored(equals: Label, column: Column, field: str) -> Label:
    """One of the column's labels as training spelt it, or a boolean, or a number."""
    try:
        number = reader_of(column).read(equals)
    except CellError:
        number = np.nan
    if np.isnan(number):
        known = f" Its labels are {listed(column.levels)}." if column.levels else ""
        raise InputError.about(field, f"{quoted(equals)} is no value of {quoted(column.name)}.{known}")
    if column.levels:
        return column.levels[int(number)]
    return bool(number) if column.type == "boolean" else int_if_whole(number)


def with_suggested_history(table: Table, dataset: Dataset, find_entities: Callable[[], list[str]]) -> Dataset:
    """Definitions for the first two entities that come again at other times."""
    schema, times = dataset.schema, _likely_times(dataset)
    if dataset.n_rows < _MIN_ROWS or not times:
        return dataset

    assert dataset.rows is not None
    candidates, sample = find_entities()[:_MAX_CANDIDATES], dataset.rows[:_SAMPLE_ROWS]
    cells = {name: table.columns[name].gather(sample) for name in (*candidates, *times)}

    def n_changes(entity: str, values: pl.Series | Floats) -> int:
        """How many more values the entities have than one each."""
        pairs = pl.DataFrame({"by": cells[entity], "value": values}).drop_nulls()
        return pairs.n_unique() - pairs["by"].n_unique()

    # Those with the most rows each come first.
    counts = {name: cells[name].n_unique() for name in candidates}
    candidates = sorted((name for name in candidates if counts[name] >= _MIN_ENTITIES), key=counts.__getitem__)
    least = _MIN_LATER_SHARE * len(sample)
    found = {time: [name for name in candidates if n_changes(name, cells[time]) >= least][:2] for time in times}
    # A date such as a card's first day is no time of the rows: fewer entities, or none, have several.
    time = max(times, key=lambda time: len(found[time]))
    if not (entities := found[time]):
        return dataset
    first, rows = entities[0], {"by": entities[0], "time": time}
    definitions: dict[str, dict[str, Any]] = {
        f"{first}'s rows in 1 day": rows | {"take": "count", "window": 1},
        f"days since {first}'s last row": rows | {"take": "days_since"},
    }
    numbers = (column.name for column in schema.columns if column.type == "number")
    if amount := next((name for name in numbers if name in hints.AMOUNT), None):
        definitions[f"{first}'s usual {amount}"] = rows | {"of": amount, "take": "mean", "window": 30}
    target, outcome, check = schema.target, schema.target_columns[0], "`time` is when a row is predicted"
    if len(target.names) == 1 and (target.kind == "numbers" or target.n_outputs == 2):
        past = {"time": time, "of": outcome.name, "take": "mean", "window": 30}
        # An outcome that never changes is the entity's, and its history would give it away. If its rows all wait for
        # one end, as the revised ETAs of a call do, none of them sees an outcome.
        ends = [table.columns[outcome.between.end.name].gather(sample)] if outcome.between else []
        outcomes: list[pl.Series | Floats] = [dataset.y[: len(sample), 0], *ends]
        varying = [entity for entity in entities if all(n_changes(entity, values) for values in outcomes)]
        if varying and not outcome.between:
            past, check = past | {"known_after": 7}, f"{check}, and `known_after` the days until its outcome is known"
        for entity in varying:
            definitions[f"{entity}'s past {outcome.name}{' rate' * bool(target.classes)}"] = {"by": entity} | past
    message = (
        f"Rows with the same {' or '.join(map(quoted, entities))} come again, and their history often predicts better "
        f"than a row alone. To try it, set `history` to {json.dumps(definitions, ensure_ascii=False)} and check that "
        f"{check}. An empty `history` hides this."
    )
    notices = (*dataset.notices, Notice(code="history_possible", message=message))
    return replace(dataset, notices=notices, suggested_history=definitions)


def _likely_times(dataset: Dataset) -> list[str]:
    """Validation's, or else the earliest dates first. A later one may be a plan, whose past is a row's future."""
    durations = [column.between for column in dataset.schema.target_columns if column.between]
    endpoints = [own.name for between in durations for own in (between.start, between.end)]
    if dataset.time_column and dataset.times_are_days and dataset.time_column not in endpoints:
        return [dataset.time_column]
    medians = {
        column.name: np.median(known)
        for (column, part), days in zip(dataset.schema.origins, dataset.x[:_SAMPLE_ROWS].T, strict=True)
        if part == "date" and column.name not in hints.PAST and len(known := days[~np.isnan(days)])
    }
    return sorted(medians, key=medians.__getitem__)[:_MAX_CANDIDATES]
