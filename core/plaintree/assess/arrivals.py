"""Which recent outcomes can be judged, and how much each says. `docs/monitoring.md` gives the method.

The outcomes that are known first are the short durations, and those of one day are correlated.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.model.model import Model
from plaintree.model.uncertainty import Distributions
from plaintree.table.censoring import kaplan_meier
from plaintree.table.dates import DAY

DUE_LEVEL = 0.98
"""A forecast is due once this share of all durations would have ended."""
SCHEDULE_CORRELATION, OTHER_CORRELATION = 0.05, 0.01
"""That of two misses on one day, until the days show otherwise: for a duration, and for any other number."""
USUAL_SERIAL, MOST_SERIAL = 0.4, 0.7
"""The same for one day's misses and the next's."""
USUAL_DAYS = 8
"""Those priors count for so many days."""


class Arrivals(NamedTuple):
    """Forecasts, with or without an outcome."""

    y: Floats
    """NaN without one."""
    cases: Ints
    """A code for each row's id."""
    moments: Floats
    """In seconds: a duration's start, or else when the row was answered. NaN if that is unknown."""
    after: Floats
    """What the target was known to exceed, or minus infinity."""
    weights: Floats

    def subset(self, rows: Ints | Flags) -> "Arrivals":
        return Arrivals._make(column[rows] for column in self)


class Judged(NamedTuple):
    """Forecasts that are due and have an outcome."""

    rows: Ints
    """Positions among the `Arrivals`."""
    y: Floats
    weights: Floats
    cases: Ints
    days: Ints
    """That of the first forecast for its case, so that a case has one. All 0 if time is unknown."""
    is_dated: bool
    correlation: float

    def subset(self, rows: Ints | Flags) -> "Judged":
        return Judged._make([*(column[rows] for column in self[:5]), *self[5:]])

    def latest(self, days: float) -> "Judged":
        return self.subset(self.days > self.days.max(initial=np.iinfo(np.int32).min) - days)

    @property
    def n_cases(self) -> int:
        return len(np.unique(self.cases))

    def share(self, hits: Flags | Floats) -> float:
        return float(np.average(hits, weights=self.weights))

    def variance(self, values: Flags | Floats, spread: float, is_wary: bool = True) -> tuple[float, float]:
        """That of the mean of `values`, and its degrees of freedom. `spread` is the variance of one of them.

        It comes from the days' totals, as a first-order autoregression. Few days say little, so it is blended with the
        variance of independent cases, which if `is_wary` get the usual correlations within and between days.
        """
        shares = self.weights / self.weights.sum()
        assumed = spread * float((np.bincount(self.cases, shares) ** 2).sum())
        units = np.unique(self.days if self.is_dated else self.cases, return_inverse=True)[1]
        totals = np.bincount(units, shares * (values - self.share(values)))
        n_units, observed, spell = len(totals), float(totals @ totals), 1.0
        if self.is_dated:
            serial = float(totals[1:] @ totals[:-1]) / (observed or 1)
            serial += (1 + 3 * serial) / n_units  # A short series understates it.
            serial = (n_units * serial + USUAL_DAYS * USUAL_SERIAL * is_wary) / (n_units + USUAL_DAYS)
            spell = 2 / (1 - min(max(serial, 0), MOST_SERIAL)) - 1
            within_days = self.correlation * is_wary * float((np.bincount(units, shares) ** 2).sum())
            assumed += spread * within_days * min(spell, n_units)
        variance = (USUAL_DAYS * assumed + n_units * observed * spell) / (USUAL_DAYS + n_units - 1)
        return variance, USUAL_DAYS + (n_units - 1) / spell


class Due(NamedTuple):
    judged: Judged
    too_recent: int
    """Forecasts that are not due, with or without an outcome."""
    overdue: int
    """Those that are due and have none."""


def due_outcomes(model: Model, arrivals: Arrivals, predictions: Floats, latest: float, is_complete: bool) -> Due:
    """The table or log ends with its last outcome that is no later than `latest`, in seconds.

    `is_complete` says that the forecasts without an outcome are all there, as they are in the log.
    """
    y, cases, moments, after, weights = arrivals
    is_known, is_due = ~np.isnan(y), np.ones(len(y), np.bool_)
    if (duration := model.schema.target_duration) and not is_known.any():
        is_due[:] = False
    elif duration:
        ends = moments + y * duration.seconds
        ends = ends[~np.isnan(ends)]
        cut_off = (ends[ends <= latest] if (ends <= latest).any() else ends).max(initial=-np.inf)
        waited = np.nan_to_num(duration.elapsed(moments, np.full(len(y), cut_off)), nan=np.inf)
        slack = waited - np.maximum(after, 0)
        is_due = slack >= max(_usual_limit(model, predictions[is_known]), float(np.quantile(y[is_known], DUE_LEVEL)))
        if is_complete:  # Nothing is missing from the time before the first forecast that is still open.
            is_due |= slack > slack[~is_due & ~is_known].max(initial=-np.inf)
        if (ended := is_due & is_known).any() and (waiting := is_due & ~is_known).any():
            weights = weights.copy()
            weights[ended] = _stand_in_weights(y[ended], weights[ended], waited[waiting], weights[waiting])
    rows, is_dated = np.flatnonzero(is_due & is_known), not np.isnan(moments).all()
    first = np.full(cases.max(initial=0) + 1, np.nan)
    np.fmin.at(first, cases, moments)
    days = np.nan_to_num(first[cases[rows]], nan=np.nanmin(moments) if is_dated else 0) // DAY
    correlation = SCHEDULE_CORRELATION if duration else OTHER_CORRELATION
    judged = Judged(rows, y[rows], weights[rows], cases[rows], days.astype(np.int64), is_dated, correlation)
    return Due(judged, int((~is_due).sum()), int((is_due & ~is_known).sum()))


def _usual_limit(model: Model, predictions: Floats) -> float:
    """The quantile at DUE_LEVEL of all the regions together."""
    assert model.uncertainty
    tree, levels = model.uncertainty.tree, (np.arange(200) + 0.5) / 200
    regions = np.flatnonzero(tree.is_leaf)
    shifts = np.full(len(regions), np.quantile(predictions, 0.9) if model.uncertainty.relative else 0.0)
    values = Distributions(model.uncertainty, regions, shifts, np.full(len(regions), -np.inf)).quantiles(levels)
    sizes = np.repeat(np.maximum(tree.nodes["rows"][regions], 1), len(levels))
    return float(np.quantile(values.ravel(), DUE_LEVEL, weights=sizes, method="inverted_cdf"))


def _stand_in_weights(y: Floats, weights: Floats, bounds: Floats, bound_weights: Floats) -> Floats:
    """Kaplan and Meier's: a row that has lasted until its bound passes its weight on to all that took longer.

    What is left with no outcome to go to is the share that never takes place or is never posted.
    """
    drops, ties = -np.diff(kaplan_meier(y, weights, bounds, bound_weights)[1]), np.unique(y, return_inverse=True)[1]
    return np.asarray(np.maximum(drops, 1e-12)[ties] * weights / np.bincount(ties, weights)[ties])
