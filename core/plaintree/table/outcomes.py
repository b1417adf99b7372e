"""The rows that a fit can learn from, with their targets and weights."""

import numpy as np

from plaintree.arrays import Flags, Floats
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import counted, listed, quoted
from plaintree.table.censoring import with_open_rows
from plaintree.table.dataset import Censoring
from plaintree.table.durations import cancelled_rows
from plaintree.table.limits import Limits
from plaintree.table.roles import Roles
from plaintree.table.spec import DataSpec
from plaintree.table.targets import (
    EncodedTarget,
    check_classes_vary,
    find_extremes,
    read_amounts,
    read_target,
)


def read_outcomes(
    roles: Roles, spec: DataSpec, limits: Limits, notices: list[Notice]
) -> tuple[EncodedTarget, Floats, Censoring | None]:
    """Also sets `roles.rows`, leaving out rows without a target or of weight 0."""
    target = read_target([roles.source(name) for name in roles.targets], spec.task, limits, spec.expects_amounts)
    took_place = _took_place(roles, notices)
    is_open = np.isnan(target.y).any(axis=1) & took_place
    rows = np.flatnonzero(~is_open & took_place)
    if not len(rows):
        raise InputError.about(
            "target", f"No row has a value in {listed(roles.targets)}, so there is nothing to learn."
        )
    if len(rows) < roles.table.n_rows:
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
    absent, censoring = int(is_open.sum()), None
    if roles.duration and target.target.kind == "numbers" and (absent or roles.duration.cutoff):
        y, every_weight, roles.rows = np.full(len(is_open), np.nan), is_open.astype(np.float64), np.flatnonzero(is_open)
        if roles.weight is not None and absent:
            every_weight[is_open] = read_amounts(roles.source(roles.weight)).values
        y[rows], every_weight[rows], between = target.y[:, 0], weights, roles.durations[roles.targets[0]]
        found = with_open_rows(between, roles.table, y, rows, every_weight, roles.duration.cutoff)
        roles.rows, target.y, weights = found.rows, found.y[found.rows, None], every_weight[found.rows]
        absent, censoring = absent - found.n_open, found.censoring
        notices += found.notices
    if absent:
        message = f"Left out {counted(absent, 'row')} without a value in {listed(roles.targets)}."
        notices.append(Notice(code="missing_target", message=message))
    notices += target.notices
    return target, weights, censoring


def _took_place(roles: Roles, notices: list[Notice]) -> Flags:
    if not (roles.cancelled and roles.duration and roles.duration.cancelled):
        return np.ones(roles.table.n_rows, np.bool_)
    field = f"durations.{roles.targets[0]}.cancelled"
    cancelled = cancelled_rows(roles.source(roles.cancelled), roles.duration.cancelled.labels, field)
    message = f"Left out {counted(int(cancelled.sum()), 'row')} that {quoted(roles.cancelled)} marks as cancelled."
    notices.append(Notice(code="cancelled", message=message))
    return ~cancelled
