"""Builds the training `Dataset` from a table and its settings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast, get_args

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, InputError, Notice
from plaintree.table import names as hints
from plaintree.table.cells import Headers, counted, listed, quoted
from plaintree.table.counts import as_cases, doubt_about, look_like_counts
from plaintree.table.dataset import Dataset
from plaintree.table.dates import DAY
from plaintree.table.durations import with_durations
from plaintree.table.history_settings import HistoryDefinitions, with_suggested_history
from plaintree.table.identifiers import Screening, duplicate_groups, group_codes, screen_column
from plaintree.table.infer import RawColumn, TypedColumn
from plaintree.table.limits import Limits, check_width
from plaintree.table.reading import feature_values
from plaintree.table.schema import Column, DatePart, Schema, Target
from plaintree.table.spec import ColumnSpec, DataSpec
from plaintree.table.stand_ins import stand_in_numbers
from plaintree.table.table import Table
from plaintree.table.targets import (
    EncodedTarget,
    check_classes_vary,
    cost_matrix,
    find_extremes,
    read_amounts,
    read_target,
)

_MIN_GROUPS = 10
_MAX_LOST_TO_GROUPS, _NOTABLY_LOST_TO_GROUPS, _NEARLY_ALL_LOST = 0.2, 0.4, 0.9


class _Roles:
    """The columns that a spec names, resolved to the table's headers."""

    def __init__(self, table: Table, spec: DataSpec) -> None:
        self.table, self.durations = with_durations(table, spec)
        self._headers = Headers(self.table.names)
        self.targets = self._resolve_all("target", [spec.target] if isinstance(spec.target, str) else spec.target)
        self.specs = dict(zip(self._resolve_all("columns", spec.columns), spec.columns.values(), strict=True))
        self.specs |= dict.fromkeys(self.durations, ColumnSpec(type="number"))
        self.rows: Ints | None = None
        """The rows in use, if not all."""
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


def prepare(table: Table, spec: DataSpec, limits: Limits = Limits()) -> Dataset:
    check_width(len(table.names) + len(spec.durations) + len(spec.history or ()), limits)
    roles, notices = _Roles(table, spec), list(table.notices)
    target, weights = _target_and_weights(roles, spec, limits, notices)
    columns, screenings = _read_features(roles, _outcomes(target), notices)
    schema = Schema(
        columns=roles.with_definitions(typed.column for typed in columns),
        target=target.target,
        target_columns=roles.with_definitions(target.columns),
        file=table.origin.stated if table.origin.stated.model_dump(exclude_none=True) else None,
    )
    times, times_are_days, gap = _time_order(roles, spec)
    group, groups = _groups(roles, spec, screenings, times, notices)
    notices += roles.history.notices(spec.history or {})
    x = _matrix(columns, len(weights), len(schema.features))
    dataset = Dataset(
        schema=schema,
        x=x,
        y=target.y,
        weights=weights,
        costs=None if spec.costs is None else cost_matrix(spec.costs, target.target),
        groups=groups,
        group_column=group,
        times=times,
        time_column=roles.time,
        times_are_days=times_are_days,
        gap=gap,
        notices=(*notices, *_undeclared_codes(roles, schema, x)),
        rows=np.arange(len(weights)) if roles.rows is None else roles.rows,
        protected=[_protected(roles, name) for name in roles.protected],
    )
    if spec.history is None:
        dataset = with_suggested_history(roles.table, dataset, partial(_entities, roles, screenings))
    if roles.weight is not None:
        if spec.weights_are_counts or (spec.weights_are_counts is None and look_like_counts(roles.weight, dataset)):
            return as_cases(roles.weight, dataset, stated=bool(spec.weights_are_counts))
        if spec.weights_are_counts is None:
            dataset = replace(dataset, notices=(*dataset.notices, *doubt_about(roles.weight, dataset)))
    return _with_copies_grouped(dataset) if groups is None and times is None and spec.validation.auto_group else dataset


def screen_table(table: Table, spec: DataSpec, limits: Limits) -> tuple[Target, list[tuple[RawColumn, Screening]]]:
    """The target, and what `prepare` would make of each of the table's columns, whether or not the spec uses it."""
    roles = _Roles(table, spec)
    target, _ = _target_and_weights(roles, spec, limits, [])
    screen = partial(screen_column, weighted=roles.weight is not None, outcomes=_outcomes(target))
    sources = map(roles.source, table.names)
    return target.target, [(own, Screening() if own.name in roles.targets else screen(own)) for own in sources]


def _protected(roles: _Roles, name: str) -> tuple[Column, Floats]:
    typed, values = _read(source := roles.source(name), screen_column(source)), np.full(roles.table.n_rows, np.nan)
    values[slice(None) if roles.rows is None else roles.rows] = typed.values
    return typed.column, values


def _with_copies_grouped(dataset: Dataset) -> Dataset:
    if (groups := duplicate_groups(dataset.x, dataset.schema.features)) is None:
        return dataset
    message = (
        f"Found {counted(dataset.n_rows - int(groups.max()) - 1, 'row')} with the same features as an earlier row. "
        "Such copies are held out together, or the metrics would flatter. Set `validation.auto_group` to false if "
        "they are separate cases."
    )
    notices = (*dataset.notices, Notice(code="copied_rows", message=message))
    return replace(dataset, groups=groups, group_column="set of identical rows", notices=notices)


def _undeclared_codes(roles: _Roles, schema: Schema, x: Floats) -> Iterator[Notice]:
    for feature, values in zip(schema.features, x.T, strict=True):
        spec = roles.specs.get(name := feature.column, ColumnSpec())
        is_open = feature.kind == "number" and spec.special is None
        is_computed = name in roles.durations or name in roles.history.histories
        if is_open and not is_computed and (codes := stand_in_numbers(values)):
            message = (
                f"{quoted(name)} has {listed(codes)}, unlike its other values. If such a number is a code and no "
                f"amount, set `columns.{name}.special` to [{listed(codes, len(codes))}], or else to []."
            )
            yield Notice(code="possible_codes", message=message)


def _target_and_weights(
    roles: _Roles, spec: DataSpec, limits: Limits, notices: list[Notice]
) -> tuple[EncodedTarget, Floats]:
    """Also sets `roles.rows`, leaving out rows without a target or of weight 0."""
    target = read_target([roles.source(name) for name in roles.targets], spec.stated_task, limits)
    rows = np.flatnonzero(~np.isnan(target.y).any(axis=1))
    if not len(rows):
        raise InputError.about(
            "target", f"No row has a value in {listed(roles.targets)}, so there is nothing to learn."
        )
    if absent := roles.table.n_rows - len(rows):
        message = f"Left out {counted(absent, 'row')} without a value in {listed(roles.targets)}."
        notices.append(Notice(code="missing_target", message=message))
        roles.rows, target.y = rows, target.y[rows]
    weights = np.ones(len(rows))
    if roles.weight is not None:
        weights = np.array(read_amounts(roles.source(roles.weight)).values)
        roles.refuse_rows(roles.weight, np.flatnonzero(~(weights >= 0)), "a weight of 0 or more")
        if spec.weights_are_counts:
            roles.refuse_rows(roles.weight, np.flatnonzero(weights % 1), "a whole number of cases")
        if not weights.any():
            raise InputError.about(
                "weight", f"Every weight in {quoted(roles.weight)} is 0, so there is nothing to learn."
            )
        if zeros := np.count_nonzero(weights == 0):
            notices.append(Notice(code="zero_weight", message=f"Left out {counted(int(zeros), 'row')} of weight 0."))
            roles.rows, target.y, weights = rows[weights > 0], target.y[weights > 0], weights[weights > 0]
    elif spec.weights_are_counts:
        raise InputError.about("weight", "`weights_are_counts` needs a `weight`. Name the column of counts.")
    check_classes_vary(target.target, target.y)
    rows = rows if roles.rows is None else roles.rows
    for name, odd_rows, description in (
        () if spec.extreme_targets == "keep" else find_extremes(target.target, target.y, rows, roles.table.origin.place)
    ):
        if spec.extreme_targets == "refuse":
            raise InputError(
                f"{description} Correct or empty such cells, or set `extreme_targets` to omit, "
                "or to keep if they are real.",
                [Fault(row=row, field=name, message="Far from the other values.") for row in odd_rows[:20].tolist()],
            )
        notices.append(
            Notice(code="extreme_target", message=f"{description} Left out {counted(len(odd_rows), 'row')}.")
        )
        kept = ~np.isin(rows, odd_rows)
        roles.rows = rows = rows[kept]
        target.y, weights = target.y[kept], weights[kept]
    notices += target.notices
    return target, weights


def _outcomes(target: EncodedTarget) -> Floats:
    """Whether each row has one of the commonest classes, or its target's rough rank."""
    y = target.y[:, :1]
    if target.target.classes:
        return (y == np.argsort(-np.bincount(y[:, 0].astype(np.intp)))[:3]).astype(np.float32)  # type: ignore[no-any-return]
    levels = np.unique(sample := y[:: 1 + len(y) // 2000, 0])
    edges = levels if len(levels) < 20 else np.quantile(sample, np.linspace(0, 1, 20))
    return np.searchsorted(edges, y).astype(np.float32)


def _read_features(
    roles: _Roles, outcomes: Floats, notices: list[Notice]
) -> tuple[list[TypedColumn], dict[str, Screening]]:
    excluded = {*roles.leaking_columns(), *roles.ignored, *roles.protected, roles.weight, roles.group}
    columns, errors, screenings = [], [], {}
    for name in roles.features or [name for name in roles.table.names if name not in excluded]:
        source = roles.source(name)
        is_history = name in roles.history.histories
        screening = Screening() if is_history else screen_column(source, roles.weight is not None, outcomes)
        screenings[name] = screening
        if roles.features or not screening.left_out:
            try:
                columns.append(_read(source, screening))
            except InputError as error:
                errors.append((name, error))
    if errors:
        others = f" There are also faults in {listed([name for name, _ in errors[1:]])}." if errors[1:] else ""
        raise InputError(errors[0][1].detail + others, [fault for _, error in errors[:20] for fault in error.faults])
    if not columns:
        # If no other feature is left, identifiers that repeat must be the intended features.
        for name in [name for name, screening in screenings.items() if screening.repeated]:
            columns.append(_read(roles.source(name), screenings[name]))
            screenings[name] = Screening()
    left_out = [] if roles.features else [screening.left_out for screening in screenings.values() if screening.left_out]
    if not columns:
        reasons = " ".join(notice.message for notice in left_out[:5]) or "Every column is the target or is set aside."
        raise InputError.about("features", f"The table has no column to predict from. {reasons}")
    names = Counter(feature.name for typed in columns for feature in typed.column.features)
    if clash := [name for name, count in names.items() if count > 1]:
        raise InputError.about(
            clash[0],
            f"The column {listed(clash)} has the name of a datetime's part or of a code. Rename or ignore it.",
        )
    notices += left_out + [notice for typed in columns for notice in typed.notices]
    return columns, screenings


def _read(source: RawColumn, screening: Screening) -> TypedColumn:
    typed = source.read("category" if screening.as_labels else None)
    typed.notices += screening.notices
    return typed


def _matrix(columns: list[TypedColumn], n_rows: int, n_features: int) -> Floats:
    """Empties `columns` as it goes, so that no column is held twice."""
    x, index = np.empty((n_rows, n_features), order="F"), 0
    columns.reverse()
    while columns:
        typed = columns.pop()
        for position in range(len(typed.column.feature_parts)):
            x[:, index] = feature_values(typed.column, position, typed.values)
            index += 1
    return x


def _groups(
    roles: _Roles, spec: DataSpec, screenings: dict[str, Screening], times: Floats | None, notices: list[Notice]
) -> tuple[str | None, Ints | None]:
    if roles.group is not None:
        groups = group_codes(roles.source(roles.group))
        if not groups.any():
            message = f"{quoted(roles.group)} has one value, so no group can be held out. Choose another column."
            raise InputError.about("validation.group", message)
        if times is not None:
            notices += _check_groups_in_time(roles.group, _lost_to_groups(groups, times))
        return roles.group, groups
    for name in _default_groups(roles, screenings) if spec.validation.auto_group else ():
        groups = group_codes(roles.source(name))
        sizes = np.bincount(groups)
        if times is not None and max(_lost_to_groups(groups, times), default=0) > _MAX_LOST_TO_GROUPS:
            continue
        if len(sizes) >= max(_MIN_GROUPS, spec.validation.folds) and 1 < sizes.max() <= len(groups) / 2:
            message = (
                f"Rows with the same {quoted(name)} are held out together, so that the model is judged on new ones. "
                "Set `validation.group` to another column, or `validation.auto_group` to false."
            )
            notices.append(Notice(code="default_group", message=message))
            return name, groups
    return None, None


def _check_groups_in_time(name: str, lost: Sequence[float]) -> list[Notice]:
    if (share := float(np.mean(lost or 0))) <= _NOTABLY_LOST_TO_GROUPS:
        return []
    cause = (
        f"With both `validation.group` and `validation.time`, a fold trains only on earlier rows whose {quoted(name)} "
        f"is not among those that it tests. About {share:.0%} of the earlier rows have one that comes again."
    )
    remedy = "Use `time` alone to measure on later rows, or `group` alone to measure on new groups."
    if share > _NEARLY_ALL_LOST:
        raise InputError.about("validation.group", f"{cause} Too few would be left. {remedy}")
    return [
        Notice(code="groups_recur", message=f"{cause} So the model may be too small, and its metrics too low. {remedy}")
    ]


def _lost_to_groups(groups: Ints, times: Floats) -> list[float]:
    """For a few cuts in time, the share of the earlier rows whose group comes again later."""
    last = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(last, groups, times)
    cuts = np.quantile(times, [0.15, 0.5, 0.8])
    return [float(np.mean(last[groups[times < cut]] >= cut)) for cut in cuts if cut > times.min()]


def _default_groups(roles: _Roles, screenings: dict[str, Screening]) -> Sequence[str]:
    """Identifiers that repeat, best first. Those that are not features count too."""
    ranks = {}
    for name in roles.table.names:
        if name in screenings:
            ranks[name] = screenings[name].group_rank
        elif name not in (*roles.targets, roles.weight, roles.time, *roles.history.histories) and name in hints.ENTITY:
            ranks[name] = screen_column(roles.source(name)).group_rank
    return sorted((name for name in ranks if ranks[name]), key=lambda name: -ranks[name])


def _entities(roles: _Roles, screenings: dict[str, Screening]) -> list[str]:
    """The columns that may say whom a row is about, whether or not they are features."""
    hinted = (hints.ENTITY, hints.NUMBERED_ENTITY)
    labels = [name for name in screenings if name in hints.ENTITY_OR_AMOUNT and roles.source(name).type == "category"]
    named = [name for name in roles.table.names if any(name in hint for hint in hinted)]
    found = dict.fromkeys([*filter(None, [roles.group]), *_default_groups(roles, screenings), *named, *labels])
    return [name for name in found if name not in {*roles.leaking_columns(), *roles.durations, *roles.protected}]


def _time_order(roles: _Roles, spec: DataSpec) -> tuple[Floats | None, bool, float]:
    """The rows' times, whether they are days, and the gap. Also sets `roles.time`, if it comes from the history.

    With random folds, the history of a training row would hold the outcomes of test rows, and rows that share most of
    their history would be on both sides. An outcome that history may not know yet cannot be trained on either.
    """
    outcomes, validation = roles.history.of_outcomes, spec.validation
    if roles.time is not None:
        times, are_days = _times(roles, roles.time), roles.source(roles.time).type == "datetime"
        are_days = are_days or any(history.time.name == roles.time for history in outcomes)
    elif spec.history and roles.group is None:
        roles.time = [*outcomes, *roles.history.histories.values()][0].time.name
        times, are_days = roles.history.days(roles.time)[slice(None) if roles.rows is None else roles.rows], True
    else:
        return None, False, 0.0
    if are_days and outcomes and "gap" not in validation.model_fields_set:
        return times, True, max(history.known_after for history in outcomes)
    return times, are_days, validation.gap


def _times(roles: _Roles, name: str) -> Floats:
    source = roles.source(name)
    if source.type not in ("number", "datetime", "ordinal"):
        raise InputError.about(
            "validation.time", f"`validation.time` needs dates or numbers, which {quoted(name)} lacks."
        )
    if source.type == "datetime":
        # Local clocks go back in autumn; UTC does not.
        source.spec = source.spec.model_copy(update={"time_zone": "UTC"})
    times = source.read().values / (DAY if source.type == "datetime" else 1)
    roles.refuse_rows(name, np.flatnonzero(np.isnan(times)), "a time")
    return times
