"""A fit's `history`: check its definitions against the training table, or suggest some if it has none."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import polars as pl

from plaintree.arrays import Floats
from plaintree.errors import InputError, Notice
from plaintree.table import names as hints
from plaintree.table.cells import CellError, Headers, listed, quoted
from plaintree.table.dates import DAY
from plaintree.table.durations import read_endpoint
from plaintree.table.history import Earlier, HistoryColumns
from plaintree.table.infer import RawColumn
from plaintree.table.numbers import is_missing
from plaintree.table.reading import reader_of
from plaintree.table.schema import Between, Column, History, Label, Schema
from plaintree.table.spec import ColumnSpec, HistorySpec
from plaintree.table.table import Table

_SAMPLE_ROWS = 50_000
_MIN_ROWS, _MIN_LATER_SHARE = 200, 0.3
"""History is suggested for a table of so many rows, if this share of them are not their entity's first."""
_SUGGESTED_DELAY = 7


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
                levels = tuple(
                    level for level in self._amounts[of.name][0].levels if level in counted or is_missing(level)
                )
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
        if equals is None and column.levels:
            if name not in self._targets or len(column.levels) != 2:
                message = (
                    f"{quoted(name)} holds labels: {listed(column.levels)}. Name the one to count in `{field}.equals`"
                    f"{', or leave `of` out to count rows' * (spec.take in ('count', 'days_since'))}."
                )
                raise InputError.about(f"{field}.equals", message)
            if spec.take not in ("count", "days_since"):
                rarer = column.levels[int(np.nanmean(values) <= 0.5)]
                equals = rarer if self._positive is None else self._positive
        if equals is None:
            return column, None
        try:
            number = reader_of(column).read(equals)
        except CellError:
            number = np.nan
        if np.isnan(number):
            known = f" Its labels are {listed(column.levels)}." if column.levels else ""
            raise InputError.about(f"{field}.equals", f"{quoted(equals)} is no value of {quoted(name)}.{known}")
        return column, column.levels[int(number)] if column.levels else bool(
            number
        ) if column.type == "boolean" else number


def suggest_history(
    table: Table, schema: Schema, candidates: Callable[[], list[str]], time: str | None
) -> list[Notice]:
    """Definitions for the first two candidates that come again at other times. `time` is validation's, if any."""
    dates = [c.name for c in schema.columns if "date" in c.parts and c.name not in hints.PAST]
    if table.n_rows < _MIN_ROWS or not dates or not (entities := candidates()):
        return []
    head = {name: table.columns[name].head(_SAMPLE_ROWS) for name in (*dates, *entities)}
    time = time if time in dates else max(dates, key=lambda name: head[name].n_unique())
    assert time is not None

    def recurs(entity: str) -> bool:
        pairs = pl.DataFrame({"by": head[entity], "time": head[time]}).drop_nulls()
        return pairs.n_unique() - pairs["by"].n_unique() >= _MIN_LATER_SHARE * len(head[time])

    if not (entities := [entity for entity in entities if entity != time and recurs(entity)][:2]):
        return []
    amount = next((c.name for c in schema.columns if c.type == "number" and c.name in hints.AMOUNT), None)
    target, outcome = schema.target, schema.target_columns[0]
    has_mean = len(target.names) == 1 and (target.kind == "numbers" or target.n_outputs == 2)
    delay = {} if outcome.between else {"known_after": _SUGGESTED_DELAY}
    definitions: dict[str, dict[str, Any]] = {}
    for entity in entities:
        rows = {"by": entity, "time": time}
        if entity == entities[0]:
            definitions[f"{entity}'s rows in 1 day"] = rows | {"take": "count", "window": 1}
            definitions[f"days since {entity}'s last row"] = rows | {"take": "days_since"}
        if amount and entity == entities[0]:
            definitions[f"{entity}'s usual {amount}"] = rows | {"of": amount, "take": "mean", "window": 30}
        if has_mean:
            is_rate = target.kind != "numbers" and (outcome.type != "number" or target.classes[0] == (0, 1))
            name = f"{entity}'s past {outcome.name}{' rate' * is_rate}"
            definitions[name] = rows | {"of": outcome.name, "take": "mean", "window": 14 if is_rate else 90} | delay
    message = (
        f"Rows with the same {' or '.join(map(quoted, entities))} come again over {quoted(time)}, and their history "
        f"often predicts better than a row alone. To try it, set `history` to "
        f"{json.dumps(definitions, ensure_ascii=False)}"
        f"{' with `known_after` as the days until an outcome is known' * bool(has_mean and delay)}. "
        "To hide this, set it to {}."
    )
    return [Notice(code="history_possible", message=message)]
