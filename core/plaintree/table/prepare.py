"""Builds the training `Dataset` from a table and its settings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError, Notice
from plaintree.table import names as hints
from plaintree.table.cells import counted, listed, quoted
from plaintree.table.censoring import known_later_notice, tells_pending
from plaintree.table.counts import as_cases, doubt_about, look_like_counts
from plaintree.table.dataset import Dataset
from plaintree.table.dates import DAY
from plaintree.table.durations import lead_times, read_endpoint, read_moments
from plaintree.table.history_settings import with_suggested_history
from plaintree.table.identifiers import Screening, duplicate_groups, group_codes, screen_column
from plaintree.table.infer import RawColumn, TypedColumn
from plaintree.table.limits import Limits, check_width
from plaintree.table.outcomes import read_outcomes
from plaintree.table.reading import feature_values
from plaintree.table.roles import Roles
from plaintree.table.schema import Column, Schema, Target
from plaintree.table.spec import ColumnSpec, DataSpec
from plaintree.table.stand_ins import stand_in_numbers
from plaintree.table.table import Table
from plaintree.table.targets import EncodedTarget, cost_matrix

_MIN_GROUPS = 10
_MAX_LOST_TO_GROUPS, _NOTABLY_LOST_TO_GROUPS, _NEARLY_ALL_LOST = 0.2, 0.4, 0.9
_MIN_TIMED_ROWS, _MIN_EARLIER_DAYS = 300, 14
_LONGEST_DELAY = 0.1
"""The median duration, as a share of the time that the table spans."""


def prepare(table: Table, spec: DataSpec, limits: Limits = Limits()) -> Dataset:
    check_width(len(table.names) + len(spec.durations) + len(spec.history or ()), limits)
    roles, notices = Roles(table, spec), list(table.notices)
    target, weights, censoring = read_outcomes(roles, spec, limits, notices)
    columns, screenings = _read_features(roles, _rough_outcomes(target), notices)
    if censoring and roles.rows is not None:
        columns = _known_beforehand(roles, columns, np.isin(roles.rows, censoring.rows), notices)
    schema = Schema(
        columns=roles.with_definitions(typed.column for typed in columns),
        target=target.target,
        target_columns=roles.with_definitions(target.columns),
        file=table.origin.stated if table.origin.stated.model_dump(exclude_none=True) else None,
    )
    times, times_are_days, gap = _time_order(roles, spec, target.y)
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
        censoring=censoring,
        lead_times=_lead_times(roles, schema, x),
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
    roles = Roles(table, spec)
    target = read_outcomes(roles, spec, limits, [])[0]
    screen = partial(screen_column, weighted=roles.weight is not None, outcomes=_rough_outcomes(target))
    sources = map(roles.source, table.names)
    return target.target, [(own, Screening() if own.name in roles.targets else screen(own)) for own in sources]


def _protected(roles: Roles, name: str) -> tuple[Column, Floats]:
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


def _undeclared_codes(roles: Roles, schema: Schema, x: Floats) -> Iterator[Notice]:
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


def _known_beforehand(
    roles: Roles, columns: list[TypedColumn], is_pending: Flags, notices: list[Notice]
) -> list[TypedColumn]:
    """A column that is filled in on arrival would teach that every row without it, so every new one, is very late."""
    later = [
        typed.column.name
        for typed in columns
        if tells_pending(typed.values, is_pending, typed.column.type in ("category", "ordinal", "boolean"))
    ]
    leaves_out = roles.features is None and len(later) < len(columns)
    notices += [known_later_notice(later, leaves_out)] if later else []
    return [typed for typed in columns if not (leaves_out and typed.column.name in later)]


def _lead_times(roles: Roles, schema: Schema, x: Floats) -> Floats | None:
    """Without a feature that holds them, a forecast is taken to be made at `validation.time`."""
    between, leads = schema.target_duration, lead_times(schema, x)
    if leads is not None or not between or roles.time in (None, between.start.name, between.end.name):
        return leads
    made, start = (roles.source(name) for name in (roles.time or "", between.start.name))
    if made.type != "datetime" or "date" not in made.read().column.parts:
        return None
    return between.elapsed(*(read_endpoint(source, "validation.time", "A lead time")[1] for source in (made, start)))


def _rough_outcomes(target: EncodedTarget) -> Floats:
    """Whether each row has one of the commonest classes, or its target's rough rank."""
    y = target.y[:, :1]
    if target.target.classes:
        return (y == np.argsort(-np.bincount(y[:, 0].astype(np.intp)))[:3]).astype(np.float32)  # type: ignore[no-any-return]
    levels = np.unique(sample := y[:: 1 + len(y) // 2000, 0])
    edges = levels if len(levels) < 20 else np.quantile(sample, np.linspace(0, 1, 20))
    return np.searchsorted(edges, y).astype(np.float32)


def _read_features(
    roles: Roles, outcomes: Floats, notices: list[Notice]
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
    roles: Roles, spec: DataSpec, screenings: dict[str, Screening], times: Floats | None, notices: list[Notice]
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


def _default_groups(roles: Roles, screenings: dict[str, Screening]) -> Sequence[str]:
    """Identifiers that repeat, best first. Those that are not features count too."""
    ranks = {}
    for name in roles.table.names:
        if name in screenings:
            ranks[name] = screenings[name].group_rank
        elif name not in (*roles.targets, roles.weight, roles.time, *roles.history.histories) and name in hints.ENTITY:
            ranks[name] = screen_column(roles.source(name)).group_rank
    return sorted((name for name in ranks if ranks[name]), key=lambda name: -ranks[name])


def _entities(roles: Roles, screenings: dict[str, Screening]) -> list[str]:
    """The columns that may say whom a row is about, whether or not they are features."""
    hinted = (hints.ENTITY, hints.NUMBERED_ENTITY)
    labels = [name for name in screenings if name in hints.ENTITY_OR_AMOUNT and roles.source(name).type == "category"]
    named = [name for name in roles.table.names if any(name in hint for hint in hinted)]
    found = dict.fromkeys([*filter(None, [roles.group]), *_default_groups(roles, screenings), *named, *labels])
    return [name for name in found if name not in {*roles.leaking_columns(), *roles.durations, *roles.protected}]


def _time_order(roles: Roles, spec: DataSpec, y: Floats) -> tuple[Floats | None, bool, float]:
    """The rows' times, whether they are days, and the gap. Also sets `roles.time`, if that is a default.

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
    elif roles.duration and roles.group is None and (starts := _scheduled_starts(roles, y)) is not None:
        roles.time, times, are_days = roles.durations[roles.targets[0]].start.name, starts, True
    else:
        return None, False, 0.0
    if are_days and outcomes and "gap" not in validation.model_fields_set:
        return times, True, max(history.known_after for history in outcomes)
    return times, are_days, validation.gap


def _scheduled_starts(roles: Roles, y: Floats) -> Floats | None:
    """The days on which a target duration starts, if they allow a test on later rows.

    Delays come in spells, for which random folds would give credit. A long duration, such as an age, is no delay:
    its late starts are in the table only if it was short.
    """
    between = roles.durations[roles.targets[0]]
    days = read_moments(between.start, roles.table).values[slice(None) if roles.rows is None else roles.rows] / DAY
    if len(days) < _MIN_TIMED_ROWS or np.isnan(days).any():
        return None
    earlier = np.unique(days[days < np.median(days)].astype(np.int64))
    is_short = np.median(np.abs(y)) * between.seconds / DAY <= _LONGEST_DELAY * np.ptp(days)
    return days if is_short and len(earlier) >= _MIN_EARLIER_DAYS else None


def _times(roles: Roles, name: str) -> Floats:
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
