"""The role of each column in a fit, from the names in its settings."""

from collections import Counter
from collections.abc import Iterable
from typing import cast, get_args

import numpy as np

from plaintree.arrays import Ints
from plaintree.errors import Fault, InputError
from plaintree.table.cells import Headers, counted, listed, quoted
from plaintree.table.durations import with_durations
from plaintree.table.history_settings import HistoryDefinitions
from plaintree.table.infer import RawColumn
from plaintree.table.schema import Column, DatePart
from plaintree.table.spec import ColumnSpec, DataSpec
from plaintree.table.table import Table


class Roles:
    """The columns that a spec names, resolved to the table's headers."""

    def __init__(self, table: Table, spec: DataSpec) -> None:
        self.table, self.durations = with_durations(table, spec)
        self._headers = Headers(self.table.names)
        self.targets = self._resolve_all("target", [spec.target] if isinstance(spec.target, str) else spec.target)
        self.specs = dict(zip(self._resolve_all("columns", spec.columns), spec.columns.values(), strict=True))
        self.specs |= dict.fromkeys(self.durations, ColumnSpec(type="number"))
        self.rows: Ints | None = None
        """The rows in use, if not all."""
        self.duration = spec.durations.get(self.targets[0]) if len(self.targets) == 1 else None
        cancelled = self.duration and self.duration.cancelled
        self.cancelled = cancelled and self._resolve(f"durations.{self.targets[0]}.cancelled", cancelled.column)
        self.history = HistoryDefinitions(
            self.table, self.specs, self.durations, self.targets, self.leaking_columns(), spec.stated_positive
        )
        if spec.history:
            self.table = self.history.add_columns(spec.history)
            self._headers = Headers(self.table.names)
            self.specs |= dict.fromkeys(spec.history, ColumnSpec(type="number"))
        listed_columns, listed_parts = self._split_parts(spec.features or [])
        ignored_columns, ignored_parts = self._split_parts(spec.ignore)
        self.features = None if spec.features is None else self._resolve_all("features", listed_columns)
        if self.features is not None:
            self.features += [name for name in listed_parts if name not in self.features]
        self.ignored = {self._resolve("ignore", name) for name in ignored_columns}
        for name in listed_parts | ignored_parts:
            own = self.specs.get(name, ColumnSpec())
            parts = set(listed_parts.get(name) or own.parts or get_args(DatePart)) - ignored_parts.get(name, set())
            self.specs[name] = own.model_copy(update={"parts": sorted(parts)})
            if not parts or (len(parts) == 1 and name in ignored_parts and not parts & self._parts_of(name)):
                self.ignored.add(name)
        for name in filter(None, map(self._headers.find, spec.ordered_columns)):
            if self.source(name).type == "number":
                self.specs[name] = self.specs.get(name, ColumnSpec()).model_copy(update={"type": "number"})
        self.weight = self._resolve("weight", spec.weight)
        self.group = self._resolve("validation.group", spec.validation.group)
        self.time = self._resolve("validation.time", spec.validation.time)
        if not self.targets:
            raise InputError.about("target", "`target` is empty. Name the column to predict.")
        if self.features == []:
            raise InputError.about(
                "features", "`features` is empty. List some columns, or leave it out to use them all."
            )
        others = ("features", self.features or []), ("weight", [self.weight]), ("validation.group", [self.group])
        for setting, names in others:
            if both := [name for name in names if name in self.targets]:
                raise InputError.about(setting, f"{listed(both)} is the target, so it cannot also be in `{setting}`.")
        if both := [name for name in self.features or () if name in self.ignored]:
            raise InputError.about("ignore", f"{listed(both)} is in both `features` and `ignore`. Remove it from one.")
        self.protected = self._resolve_all("protected", spec.protected)
        self._protect_sources()
        self._check_protected()

    def _protect_sources(self) -> None:
        """An age is told by the date of birth: the end of the duration that varies more."""
        for name in [name for name in self.protected if name in self.durations]:
            ends = self.durations[name].start.name, self.durations[name].end.name
            source = max(ends, key=lambda end: np.nanstd(self.source(end).read().values))
            if source in (self.features or ()):
                detail = f"The protected {quoted(name)} is worked out from {quoted(source)}, so that can be no feature."
                raise InputError.about("protected", f"{detail} Remove it from `features`.")
            if source not in (*self.protected, *self.targets):
                self.protected.append(source)

    def _check_protected(self) -> None:
        for role, names in (("the target", self.targets), ("in `features`", self.features or ())):
            if both := [name for name in self.protected if name in names]:
                raise InputError.about("protected", f"{listed(both)} is {role}, so it cannot also be in `protected`.")
        inputs = {name: {between.start.name, between.end.name} for name, between in self.durations.items()}
        inputs |= {
            name: {*own.inputs, *([own.of.name] if own.of else [])} for name, own in self.history.histories.items()
        }
        unused = {*self.leaking_columns(), *self.ignored, *self.protected}
        for name in self.features or [name for name in inputs if name not in unused]:
            if both := [column for column in self.protected if column in inputs.get(name, ())]:
                detail = (
                    f"{quoted(name)} is worked out from {listed(both)}, which is protected, so it can be no feature."
                )
                raise InputError.about("protected", f"{detail} Remove it, or protect it too.")

    def _split_parts(self, names: Iterable[str]) -> tuple[list[str], dict[str, set[DatePart]]]:
        """Names such as `month of created` are parts of a column. Returns the other names, and the parts by column."""
        parts: dict[str, set[DatePart]] = {}
        others = []
        for name in names:
            part, _, rest = name.partition(" of ")
            is_part = part.lower() in get_args(DatePart) and self._headers.find(name) is None
            if is_part and (header := self._headers.find(rest)) and self.source(header).type == "datetime":
                parts.setdefault(header, set()).add(cast("DatePart", part.lower()))
            else:
                others.append(name)
        return others, parts

    def _parts_of(self, name: str) -> set[DatePart]:
        spec = self.specs[name].model_copy(update={"type": "datetime", "parts": None})
        return set(RawColumn(self.table, name, spec).read().column.parts)

    def _resolve(self, setting: str, name: str | None) -> str | None:
        return None if name is None else self._headers.require(name, setting)

    def _resolve_all(self, setting: str, names: Iterable[str]) -> list[str]:
        headers = [self._headers.require(name, setting) for name in names]
        if repeated := [header for header, count in Counter(headers).items() if count > 1]:
            raise InputError.about(
                setting, f"`{setting}` names {listed(repeated)} more than once. Name each column once."
            )
        return headers

    def leaking_columns(self) -> set[str]:
        """The columns that reveal the target: itself, the end of a target duration, and durations that use either."""
        durations = self.durations.items()
        known = {*self.targets, *(between.end.name for name, between in durations if name in self.targets)}
        known |= {self.cancelled} if self.cancelled else set()
        return known | {name for name, between in durations if known & {between.start.name, between.end.name}}

    def with_definitions(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        durations, histories = self.durations, self.history.histories
        return tuple(
            column.model_copy(update={"between": durations.get(column.name), "history": histories.get(column.name)})
            for column in columns
        )

    def source(self, name: str) -> RawColumn:
        return RawColumn(self.table, name, self.specs.get(name), self.rows)

    def refuse_rows(self, name: str, bad: Ints, need: str) -> None:
        if len(bad):
            rows = (bad if self.rows is None else self.rows[bad])[:20].tolist()
            raise InputError(
                f"Every row needs {need} in {quoted(name)}, which is not so in {counted(len(bad), 'row')}, "
                f"starting with row {self.table.origin.place(rows[0])}. Correct or remove them.",
                [Fault(row=row, field=name, message=f"Expected {need}.") for row in rows],
            )
