"""The coverage of the intervals and quantiles that were served, and whether it has slipped."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Flags, Floats
from plaintree.assess.arrivals import Judged
from plaintree.assess.estimates import wilson_interval
from plaintree.model.assessment import Estimate, Record
from plaintree.predict.forecasts import central_levels
from plaintree.resampling.losses import pinball_losses

MIN_CASES = 30
LATEST_DAYS = 14
FALSE_ALARMS = 0.01
"""For all the tests of one verdict together."""
_ROUNDING = 1e-9


class IntervalOutcome(Record):
    """A central interval, whether it was asked for as one or as its two quantiles."""

    level: float = Field(description="The share of outcomes that it is meant to hold.")
    covered: Estimate = Field(description="The share that it did hold. An outcome at a bound is inside.")
    mean_width: float
    below: float = Field(description="The share of outcomes under its low end.")
    above: float = Field(description="The share over its high end.")
    pinball_loss: float = Field(description="The mean of its two ends'.")
    rows: int = Field(description="The answers that had it and were judged.")
    ids: int


class QuantileOutcome(Record):
    level: float
    below: float = Field(description="The share of outcomes under it, which should be at most `level`.")
    above: float = Field(description="The share over it, which should be at most 1 minus `level`.")
    pinball_loss: float
    rows: int = Field(description="The answers that had it and were judged.")


class Slip(NamedTuple):
    """Outcomes that were too often outside an interval, or else on one side of a quantile."""

    outcome: IntervalOutcome | QuantileOutcome
    days: int | None
    """So many of the latest, or None for all."""


Quantiles = Mapping[float, Floats]
"""By level, one for each judged row. NaN where its answer did not have that level."""


def plain_level(level: float) -> float:
    """So that the low end of an 80% interval is the quantile at 0.1."""
    return round(level, 10)


def interval_ends(level: float) -> tuple[float, float]:
    low, high = central_levels(level)
    return plain_level(low), plain_level(high)


def measure_intervals(judged: Judged, quantiles: Quantiles) -> list[IntervalOutcome]:
    return [_interval(*served) for served in _intervals(judged, quantiles)]


def measure_quantiles(judged: Judged, quantiles: Quantiles) -> list[QuantileOutcome]:
    return [_quantile(*served) for served in _quantiles(judged, quantiles)]


def find_slip(judged: Judged, quantiles: Quantiles) -> Slip | None:
    """The clearest excess of misses that is both large and beyond chance: in all the days, or in the latest."""
    windows: dict[int | None, Flags] = {None: np.ones(len(judged.y), np.bool_)}
    if len(judged.y) and not (is_late := judged.days > judged.days.max() - LATEST_DAYS).all():
        windows[LATEST_DAYS] = is_late
    tests: list[tuple[float, Slip]] = []
    for days, rows in windows.items():
        part, its_quantiles, ends = judged.subset(rows), {k: own[rows] for k, own in quantiles.items()}, set[float]()
        for level, own, low, high in _intervals(part, its_quantiles):
            below, above = _is_below(own.y, low), _is_below(high, own.y)
            slip = Slip(_interval(level, own, low, high), days)
            misses = (below | above, 1 - level), (below, (1 - level) / 2), (above, (1 - level) / 2)
            tests += [(_p_value(own, *miss), slip) for miss in misses]
            ends.update(interval_ends(level))
        for level, own, values in _quantiles(part, {k: own for k, own in its_quantiles.items() if k not in ends}):
            misses_by_side = (_is_below(own.y, values), level), (_is_below(values, own.y), 1 - level)
            slip = Slip(_quantile(level, own, values), days)
            tests += [(_p_value(own, *miss), slip) for miss in misses_by_side if miss[1] <= 0.5]
    alarms = [test for test in tests if test[0] * len(tests) < FALSE_ALARMS]
    return min(alarms, key=lambda test: (isinstance(test[1].outcome, QuantileOutcome), test[0]))[1] if alarms else None


def _p_value(judged: Judged, misses: Flags, allowed: float) -> float:
    """1 unless the excess is large: 5 percentage points and a quarter more, or twice as many."""
    from scipy.special import stdtr  # Here, so that serving never imports SciPy.

    share = judged.share(misses)
    if judged.n_cases < MIN_CASES or share - allowed < min(allowed, max(0.05, allowed / 4)):
        return 1.0
    # The variance is taken halfway to the share that was seen, since a count of rare misses is skewed.
    middle = min((allowed + share) / 2, max(allowed, 0.5))
    variance, freedom = judged.variance(misses, middle * (1 - middle))
    return float(stdtr(freedom, (allowed - share) / variance**0.5))


def _is_below(first: Floats, second: Floats) -> Flags:
    return np.asarray(first < second - _ROUNDING * np.maximum(1, np.abs(second)))


def _quantiles(judged: Judged, quantiles: Quantiles) -> Iterator[tuple[float, Judged, Floats]]:
    for level, values in sorted(quantiles.items()):
        if (has_it := ~np.isnan(values)).any():
            yield level, judged.subset(has_it), values[has_it]


def _intervals(judged: Judged, quantiles: Quantiles) -> Iterator[tuple[float, Judged, Floats, Floats]]:
    for level, low in sorted(quantiles.items(), reverse=True):
        high = quantiles.get(plain_level(1 - level))
        if level < 0.5 and high is not None and (has_it := ~np.isnan(high - low)).any():
            yield plain_level(1 - 2 * level), judged.subset(has_it), low[has_it], high[has_it]


def _quantile(level: float, judged: Judged, values: Floats) -> QuantileOutcome:
    return QuantileOutcome(
        level=level,
        below=judged.share(_is_below(judged.y, values)),
        above=judged.share(_is_below(values, judged.y)),
        pinball_loss=judged.share(pinball_losses(judged.y - values, level)),
        rows=len(values),
    )


def _interval(level: float, judged: Judged, low: Floats, high: Floats) -> IntervalOutcome:
    lower, upper = (_quantile(end, judged, own) for end, own in zip(interval_ends(level), (low, high), strict=True))
    covered = judged.share(inside := ~(_is_below(judged.y, low) | _is_below(high, judged.y)))
    spread = max(covered * (1 - covered), 1e-9)
    return IntervalOutcome(
        level=level,
        covered=wilson_interval(
            covered, spread / judged.variance(inside, spread, is_wary=False)[0] if spread > 1e-9 else judged.n_cases
        ),
        mean_width=judged.share(high - low),
        below=lower.below,
        above=upper.above,
        pinball_loss=(lower.pinball_loss + upper.pinball_loss) / 2,
        rows=len(low),
        ids=judged.n_cases,
    )
