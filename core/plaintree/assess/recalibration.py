"""Recalibrate a model's quantiles from recent outcomes, by one increasing map of their levels.

If the 90% quantiles were passed as often as 80% ones should be, they become the 80% ones. The values stay, so
quantiles cannot cross and a spike keeps its place. `docs/forecasts.md` gives the method.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess.arrivals import Due, Judged
from plaintree.assess.estimates import TWO_SIDED_95
from plaintree.assess.intervals import LEVELS, stated_pinball
from plaintree.assess.served_intervals import MIN_CASES, IntervalOutcome, measure_intervals
from plaintree.errors import InputError
from plaintree.model.assessment import Estimate, Record
from plaintree.model.uncertainty import FARTHEST, LOGITS, Distributions, Uncertainty
from plaintree.table.cells import counted

MIN_OUTCOMES = 100
FOLDS = 5
_BAND_EDGES = np.array([0.01, 0.035, 0.075, 0.15, 0.3, 0.5, 0.7, 0.85, 0.925, 0.965, 0.99])
_BAND_CASES = 8
"""The fewest that a knot of the map is the mean of, so that it tells of no single one."""
_ROUNDS = 6
_HALF_EVIDENCE = 5.0
"""Half of the correction is made where the squared error of a level is so many times its variance by chance."""
_LARGEST_LOGIT, _LEAST_SLOPE = 35.0, 0.05
_GRID = 41


class Recalibration(Record):
    """`before` and `after` are of the same outcomes. Each fifth of them was tested with a map from the other four."""

    rows: int = Field(description="The forecasts that were due and had an outcome.")
    ids: int
    too_recent: int = Field(description="Forecasts that were left out, since the late ones among them are not in yet.")
    overdue: int = Field(description="Due forecasts without an outcome: very late, cancelled or never posted.")
    strength: float = Field(description="The share of the correction that was made. Weak evidence gives less.")
    before: list[IntervalOutcome]
    after: list[IntervalOutcome]
    pinball_loss_before: float = Field(description="The mean at the levels 0.1, 0.5 and 0.9.")
    pinball_loss_after: float
    pinball_loss_change: Estimate = Field(description="After minus before, with a paired 95% interval.")


class _Map(NamedTuple):
    """The quantile at the log-odds `old` becomes that at `new`."""

    old: Floats
    new: Floats

    def forward(self, logits: Floats) -> Floats:
        return _through(logits, self.old, self.new)

    def back(self, logits: Floats) -> Floats:
        return _through(logits, self.new, self.old)


def recalibrated(distributions: Distributions, due: Due) -> tuple[Uncertainty, Recalibration]:
    """`distributions` are those of the judged rows."""
    judged, uncertainty = due.judged, distributions.uncertainty
    _require_enough(due)
    places, folds = _places(distributions, judged.y), _folds(judged)
    before = distributions.quantiles(LEVELS)
    after = np.empty_like(before)
    for fold in np.unique(folds):
        inside = folds == fold
        its_own = _with_levels(uncertainty, _learn_map(judged.subset(~inside), places[:, ~inside])[0])
        after[inside] = distributions._replace(uncertainty=its_own).quantiles(LEVELS)[inside]
    sides = [dict(zip(LEVELS.tolist(), side.T, strict=True)) for side in (before, after)]
    old, new = (stated_pinball(judged.y[:, None], side) for side in (before, after))
    change = judged.share(new - old)
    margin = TWO_SIDED_95 * judged.variance(new - old, judged.share((new - old - change) ** 2), False)[0] ** 0.5
    level_map, strength = _learn_map(judged, places)
    return _with_levels(uncertainty, level_map), Recalibration(
        rows=len(judged.y),
        ids=judged.n_cases,
        too_recent=due.too_recent,
        overdue=due.overdue,
        strength=strength,
        before=measure_intervals(judged, sides[0]),
        after=measure_intervals(judged, sides[1]),
        pinball_loss_before=judged.share(old),
        pinball_loss_after=judged.share(new),
        pinball_loss_change=Estimate(value=change, low=change - margin, high=change + margin),
    )


def _require_enough(due: Due) -> None:
    n_rows, n_cases = len(due.judged.y), due.judged.n_cases
    if n_rows >= MIN_OUTCOMES and n_cases >= MIN_CASES:
        return
    message = (
        f"Recalibrating needs the outcomes of {MIN_OUTCOMES} forecasts, for at least {MIN_CASES} different cases. "
        f"There are {n_rows:,}, for {n_cases:,}."
    )
    if due.too_recent:
        message += f" Too recent to count, since the late ones are not in yet: {counted(due.too_recent, 'forecast')}."
    if due.overdue:
        message += f" Without an outcome: {counted(due.overdue, 'forecast')}."
    raise InputError(f"{message} Wait for more, or give a table that goes further back.")


def _folds(judged: Judged) -> Floats:
    """Stretches of time with equally many cases. A case is in one."""
    _, first, cases = np.unique(judged.cases, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(judged.days[first], kind="stable"))
    return np.asarray(ranks[cases] * FOLDS // len(ranks))


def _places(distributions: Distributions, y: Floats) -> Floats:
    """(3, rows): the log-odds of less than the outcome, of no more than it, and of no more than `after`."""
    whole = distributions._replace(after=np.full(len(y), -np.inf))
    after = np.where(distributions.after < y, distributions.after, -np.inf)  # Else it was there already.
    above = whole.chances_above(np.column_stack([y, after])).T
    return _logit(1 - np.vstack([whole.chances_from(y[:, None]).T, above]))


def _learn_map(judged: Judged, places: Floats) -> tuple[_Map, float]:
    """Also the share of the full correction that it makes.

    An outcome in a spike has any level within it, and a conditional forecast has only the levels above its condition.
    Both depend on the map, so it is refined until the outcomes' levels under it are uniform.
    """
    within = np.random.default_rng(0).random(len(judged.y))
    level_map, strength = _Map(np.zeros(1), np.zeros(1)), 0.0
    for step in range(_ROUNDS):
        low, high, passed = 1 / (1 + np.exp(level_map.forward(places)))
        logits = -_logit((low + within * (high - low)) / passed)
        strength = strength if step else _strength(judged, logits)
        seen, due = _bands(judged, logits)
        level_map = _Map(_rising(level_map.back(seen), due), due)
    return _Map(level_map.new + strength * (level_map.old - level_map.new), level_map.new), strength


def _bands(judged: Judged, logits: Floats) -> tuple[Floats, Floats]:
    """For bands of the sorted outcomes: the mean of their log-odds, and what that should be."""
    order = np.argsort(logits)
    weights = judged.weights[order] / judged.weights.sum()
    ranks = weights.cumsum() - weights / 2
    starts, cases = [0], judged.cases[order]
    for start in np.searchsorted(ranks, _BAND_EDGES).tolist():
        sides = cases[starts[-1] : start], cases[start:]
        starts += [start] * all(np.count_nonzero(np.bincount(side)) >= _BAND_CASES for side in sides)
    bands = np.searchsorted(starts[1:], np.arange(len(ranks)), "right")
    seen, due = (
        np.bincount(bands, weights * own) / np.bincount(bands, weights) for own in (logits[order], _logit(ranks))
    )
    return seen, due


def _strength(judged: Judged, logits: Floats) -> float:
    """Near 1 if the outcomes' levels differ from uniform ones far more than chance would make them."""
    below = {level: logits < _logit(np.array(level)) for level in (0.1, 0.3, 0.5, 0.7, 0.9)}
    events = [*below.items(), (0.2, below[0.1] | ~below[0.9])]
    evidence = max(
        (judged.share(hits) - chance) ** 2 / judged.variance(hits, chance * (1 - chance))[0] for chance, hits in events
    )
    return float(evidence**2 / (evidence**2 + _HALF_EVIDENCE**2))


def _with_levels(uncertainty: Uncertainty, level_map: _Map) -> Uncertainty:
    """Each region gets knots at the ends of its spikes, and at even steps of the new levels."""
    old_logits, old_values = uncertainty.knots
    is_flat = np.pad(np.diff(old_values) == 0, ((0, 0), (1, 1)))
    moved = level_map.forward(old_logits)
    is_end = (is_flat[:, 1:] != is_flat[:, :-1]) & (np.abs(moved) < _LARGEST_LOGIT) & (np.abs(old_logits) < FARTHEST)
    n_knots = _GRID + is_end.sum(axis=1).max()
    logits, values = np.empty((2, len(moved), n_knots))
    for node, ends in enumerate(is_end):
        grid = np.linspace(LOGITS[0], LOGITS[-1], n_knots - ends.sum())
        sources = np.concatenate([old_logits[node, ends], level_map.back(grid)])
        order = np.argsort(sources)
        # Rounded, to keep the document short. The tiny steps keep levels apart that were rounded to one.
        steps = np.arange(n_knots) * 1e-7
        logits[node] = (np.maximum.accumulate(np.append(moved[node, ends], grid)[order].round(4)) + steps).round(7)
        values[node] = np.maximum.accumulate(np.interp(sources[order], old_logits[node], old_values[node]))
    arrays = uncertainty.tree.arrays._replace(values=values, coefficients=np.empty((0, n_knots)))
    return replace(uncertainty, tree=replace(uncertainty.tree, arrays=arrays), logits=logits)


def _through(points: Floats, sources: Floats, targets: Floats) -> Floats:
    """Linear between the knots, and a plain shift beyond them."""
    return np.asarray(points + np.interp(points, sources, targets - sources))


def _rising(old: Floats, new: Floats) -> Floats:
    least = _LEAST_SLOPE * new
    return np.asarray(np.maximum.accumulate(old - least) + least)


def _logit(shares: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        shares = np.clip(shares, 0, 1)
        return np.asarray(np.clip(np.log(shares) - np.log1p(-shares), -_LARGEST_LOGIT, _LARGEST_LOGIT))
