"""Leaving out the `month` and `date` of a datetime where training cannot speak for later rows.

Random folds reward both for remembering a passing spell, whose level then stays in every later answer. The checks
work on an additive fit of binned features, so they cost little and are the same for every learner.
"""

import math
from collections.abc import Collection

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.estimates import ONE_SIDED_95, group_means
from plaintree.errors import Notice
from plaintree.model.model import Model
from plaintree.resampling.folds import forward_starts
from plaintree.resampling.losses import average_outputs, standard_error, target_scales
from plaintree.table.cells import Headers, counted, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema, day_text
from plaintree.table.spec import DataSpec

MAX_CELLS, MIN_SAMPLE = 500_000, 10_000
BINS, DATE_BINS, SWEEPS = 16, 8, 3
PRIOR_ROWS = 5
"""A bin's effect is shrunk as if so many more rows had none, so that rare labels do not absorb the residuals."""
CUTS, HORIZON_DAYS = 5, 365
MIN_REPEATED_MONTHS = 6
SPELL_SHARE, SPELL_DAYS, SPELL_ROWS, SPELL_ERRORS = 0.15, 92, 10, 5
"""A last spell has at most this share of the rows and so many days, at least so many rows, and is this clear."""

_REASONS = {
    "month": "training does not show its pattern coming back in another year",
    "date": "its trend did not predict later training rows",
}


def unstated_trends(schema: Schema, spec: DataSpec) -> tuple[int, ...]:
    """The months and dates that the user has not asked for by name."""
    names = Headers([*(column.name for column in schema.columns), *(feature.name for feature in schema.features)])
    stated = {names.find(name) for name, column in spec.columns.items() if column.parts}
    listed = {names.find(name) for name in spec.features or ()}
    return tuple(
        index
        for index, (column, part) in enumerate(schema.origins)
        if part in _REASONS and column.name not in stated and schema.features[index].name not in listed
    )


def without_unsupported_trends(dataset: Dataset, keep_rows: bool = False) -> tuple[Dataset, list[Notice]]:
    """Blank those of `Dataset.unproven` that fail their check. A notice names each that a learner would have used.

    Where a date stays, the rows of a last spell go, unless `keep_rows`: their level would be that of all later dates.
    """
    schema = dataset.schema
    dates = {column.name: index for index, (column, part) in enumerate(schema.origins) if part == "date"}
    # A stated direction vouches for a date, and without its date a month's years are unknown.
    suspects = [
        index
        for index in dataset.unproven
        if (date := dates.get(schema.features[index].column)) is not None
        and (dataset.monotone is None or not dataset.monotone[date])
    ]
    if not suspects:
        return dataset, []
    sample = dataset.sample(max(MIN_SAMPLE, MAX_CELLS // len(schema.features)))
    fit, notices = _AdditiveFit(sample, suspects), []
    failed: list[int] = []
    in_spell = np.zeros(dataset.n_rows, np.bool_)
    for index in suspects:  # A column's month comes before its date.
        (column, part), feature = schema.origins[index], schema.features[index]
        date = dates[column.name]
        own = [other for other in {index, date, *failed} if schema.features[other].column == column.name]
        known = np.flatnonzero(~np.isnan(sample.x[:, date]))
        rows, days, residuals = sample.subset(known, features=False), sample.x[known, date], fit.without(own)[known]
        if len(known) and part == "month" and _months_repeat(rows, days, residuals):
            continue
        if len(known) and part == "date":
            start = _last_spell(days, residuals, rows.weights)
            before = np.flatnonzero(days < start)
            if _trend_lasts(rows.subset(before, features=False), days[before], residuals[before]):
                if (late := dataset.x[:, date] >= start).any() and not keep_rows:
                    in_spell |= late
                    notices.append(_spell_notice(column.name, start, int(late.sum())))
                continue
        failed.append(index)
        if len(known) and _variance_ratio(fit.bins[index][known], residuals, rows.weights) > 4:
            message = (
                f"Left out {quoted(feature.name)}: {_REASONS[part or '']}, so it could bias every later answer. "
                f"To keep it, list the parts that you want in `columns.{column.name}.parts`."
            )
            notices.append(Notice(code="calendar_trend", message=message))
    dataset = dataset.blanked(failed)
    return dataset.subset(np.flatnonzero(~in_spell)) if in_spell.any() else dataset, notices


def _spell_notice(column: str, start: float, n_rows: int) -> Notice:
    message = (
        f"Did not learn from {counted(n_rows, 'row')} with {quoted(column)} from {day_text(start)} on: they jump from "
        "the trend, too briefly to tell that it lasts, and would set the level of every later answer. To keep them, "
        f"list the parts that you want in `columns.{column}.parts`."
    )
    return Notice(code="calendar_trend", message=message)


def later_dates(model: Model, dataset: Dataset) -> list[Notice]:
    """Says what the dates that the model uses do after training's last."""
    notices = []
    for index in model.used_features:
        if (feature := dataset.schema.features[index]).kind != "date":
            continue
        last = float(np.fmax.reduce(dataset.x[:, index]))
        at_end, later = (np.array(dataset.sample(200).x) for _ in range(2))
        at_end[:, index], later[:, index] = last, last + HORIZON_DAYS
        stays = np.allclose(model.outputs(at_end), model.outputs(later), rtol=1e-9, atol=0)
        message = (
            f"The model uses {quoted(feature.name)}, which ends in {day_text(last)[:7]} in training. Later dates "
            f"{'get the last level' if stays else 'carry its slope on'}, however far ahead, so refit as rows arrive."
        )
        notices.append(Notice(code="later_dates", message=message))
    return notices


class _AdditiveFit:
    """Backfitting of one step function for each feature. The `first` ones get what they share with others."""

    def __init__(self, dataset: Dataset, first: Collection[int]) -> None:
        features, scales = dataset.schema.features, target_scales(dataset)
        self._residuals = (dataset.outputs() - average_outputs(dataset)) * scales
        self._residuals /= np.abs(self._residuals).max() or 1
        self.bins = [
            np.nan_to_num(values + 1).astype(np.int64) if feature.levels else _bins(values, _edges(values, BINS))
            for feature, values in zip(features, dataset.x.T, strict=True)
        ]
        self._effects = [np.zeros((bins.max() + 1, self._residuals.shape[1])) for bins in self.bins]
        order = sorted(range(len(features)), key=lambda index: (index not in first, features[index].kind != "date"))
        for index in order * SWEEPS:
            partial = self.without([index])
            self._effects[index] = group_means(self.bins[index], partial, dataset.weights, PRIOR_ROWS)
            self._residuals = partial - self._effects[index][self.bins[index]]

    def without(self, features: Collection[int]) -> Floats:
        """(rows, outputs): what the other features leave unexplained."""
        return np.asarray(self._residuals + sum(self._effects[index][self.bins[index]] for index in features))


def _last_spell(days: Floats, residuals: Floats, weights: Floats) -> float:
    """The first day of a short last stretch that jumps off the line through the days before it; infinity if none."""
    distinct, cells = np.unique(days, return_inverse=True)
    means, sizes = group_means(cells, residuals, weights), np.bincount(cells, weights)
    rows_from = np.bincount(cells)[::-1].cumsum()[::-1]
    is_short = (rows_from <= SPELL_SHARE * len(days)) & (distinct > distinct[-1] - SPELL_DAYS)
    row_variance = np.average((residuals - means[cells]) ** 2, axis=0, weights=weights).sum()
    clearest, start = float(SPELL_ERRORS**2), np.inf
    for at in np.flatnonzero(is_short & (rows_from >= SPELL_ROWS)).tolist():
        if (n_before := max(at // 3, CUTS)) > at:
            continue
        before, offsets = slice(at - n_before, at), distinct - distinct[at]
        slope, level = np.polyfit(offsets[before], means[before], 1, w=np.sqrt(sizes[before]))
        errors = means - level - offsets[:, None] * slope
        jump = (np.average(errors[at:], axis=0, weights=sizes[at:]) ** 2).sum()
        if jump <= ((slope * offsets[before][0]) ** 2).sum():  # A trend that only steepens is still a trend.
            continue
        # The rows of one day are correlated. The line's end is as uncertain as a mean of a quarter of its days.
        by_days = (errors[before] ** 2).sum() / (n_before - 2) * (1 / (len(distinct) - at) + 4 / n_before)
        if (clarity := jump / (max(by_days, row_variance / rows_from[at]) + 1e-12)) > clearest:
            clearest, start = clarity, float(distinct[at])
    return start


def _trend_lasts(rows: Dataset, days: Floats, residuals: Floats) -> bool:
    """Whether steps in the date, learned before each cut in time, beat one level over the year that follows."""
    times = days if rows.times is None else rows.times
    horizon = HORIZON_DAYS if rows.times is None or rows.times_are_days else np.inf
    starts, gains = forward_starts(times, CUTS), np.zeros(len(days))
    for start, following in zip(starts, [*starts[1:], np.inf], strict=True):
        train, test = times < start - rows.gap, (times >= start) & (times < max(following, start + horizon))
        if train.any():
            level = np.average(residuals[train], axis=0, weights=rows.weights[train])
            edges = _edges(days[train], DATE_BINS)
            steps = group_means(_bins(days[train], edges), residuals[train] - level, rows.weights[train], PRIOR_ROWS)
            errors, predicted = residuals[test] - level, steps[np.minimum(_bins(days[test], edges), len(steps) - 1)]
            gains[test] += (errors**2 - (errors - predicted) ** 2).sum(axis=1) * rows.weights[test]
    # The rows of one day are correlated, so they count as one observation, unless there are too few days to tell.
    tested = times >= starts[0]
    units = np.unique(days[tested], return_inverse=True)[1]
    error = standard_error(gains[tested] - gains[tested].mean(), units if units.max() >= 2 * CUTS else None)
    return bool(gains.sum() > ONE_SIDED_95 * error)


def _months_repeat(rows: Dataset, days: Floats, residuals: Floats) -> bool:
    """Whether the months differ clearly more from each other than from themselves in other years, beyond a trend."""
    calendar_months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    periods, cells = np.unique(calendar_months, return_inverse=True)
    is_repeated = np.bincount(periods % 12, minlength=12)[periods % 12] > 1
    weights, means = (
        np.bincount(cells, rows.weights)[is_repeated],
        group_means(cells, residuals, rows.weights)[is_repeated],
    )
    periods = periods[is_repeated]
    months = np.unique(periods % 12)
    if len(months) < max(2, min(MIN_REPEATED_MONTHS, len(np.unique(calendar_months % 12)))):
        return False
    roots = np.sqrt(weights / weights.mean())[:, None]

    def unexplained(levels: Floats) -> float:
        design = np.column_stack([levels, periods - periods.mean()]) * roots
        return float(((means * roots - design @ np.linalg.lstsq(design, means * roots)[0]) ** 2).sum())

    within, between = len(periods) - len(months) - 1, len(months) - 1
    left = unexplained((periods[:, None] % 12 == months).astype(np.float64))
    explained = unexplained(np.ones(len(periods))) - left
    # About two standard deviations above what the F statistic is by chance.
    return explained / between > (1 + 2 * math.sqrt(2 / between + 2 / within)) * left / within + 1e-12


def _variance_ratio(bins: Ints, residuals: Floats, weights: Floats) -> float:
    """The F statistic of the bins' means."""
    centred = residuals - np.average(residuals, axis=0, weights=weights)
    total, explained = (
        weights @ (part**2).sum(axis=1) for part in (centred, group_means(bins, centred, weights)[bins])
    )
    count = len(np.unique(bins))
    return float(explained * (len(bins) - count) / ((count - 1) * (total - explained) + 1e-12))


def _edges(values: Floats, count: int) -> Floats:
    known = np.sort(values[~np.isnan(values)])
    return np.unique(known[np.arange(1, count) * len(known) // count]) if len(known) else known


def _bins(values: Floats, edges: Floats) -> Ints:
    """Numbered from 1, with 0 for a missing value."""
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values, side="right"))
