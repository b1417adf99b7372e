"""What a page pays, in units of deviance, for what it could gain by chance and for what a person must read.

The constants were chosen by cross-validation over public tables, and are the same for every table.
"""

import math
from functools import cache
from typing import NamedTuple, Self, TypeVar

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Places
from plaintree.compiled import kernel
from plaintree.learners.auto.page.loss import Loss, Point
from plaintree.learners.auto.page.shapes import LinePenalties
from plaintree.learners.auto.page.sums import SLOTS
from plaintree.learners.auto.page.variables import LABELS, Variables

ENTRY_SHARE = 0.0003
"""The share of the null deviance that an entry must explain, where the page explains half. It falls towards 0 and 1."""
QUANTILE_ENTRY = 0.7
"""The same line explains less of the pinball loss than of the squared error."""
RIDGE_OF_CLASSES, RIDGE_OF_NUMBERS = 0.12, 1.0
"""The precision of a line's prior: in log-odds, and in the target's standard deviations."""
START_ROUGHNESS = 1.5
FEW_GROUPS = 4

# In units of noise. An amount pays as in Akaike's criterion, and the rest is for having been chosen among many.
AMOUNT, FURTHER_DIMENSION = 2.0, 0.7
LINE, LINE_CHOICE, PAIR = 1.0, 2.5, 6.0
KNOT, REMOTE_KNOT, TURN = 2.0, 3.0, 3.0
SPLIT = 7.0
FIRST_TERM = 4.0
"""Having any term at all takes firmer evidence."""

# In entries.
TURN_ENTRIES, PAIR_ENTRIES = 6.0, 10.0
RULE_ENTRIES, CONDITION_ENTRIES = 3.0, 0.5

Number = TypeVar("Number", float, Floats)


class Penalties(NamedTuple):
    noise: float
    """What one free amount gains by chance."""
    entry: float
    """What is worth reading one entry."""
    ridge: float
    n_dimensions: int
    n_variables: int
    inflation: Floats
    """For each feature, how many times more its terms gain by chance because rows of one group are alike."""

    bends: float = 1.0
    """A factor on a turn's penalty, and its root on a knot's."""

    @property
    def amount(self) -> float:
        return AMOUNT + FURTHER_DIMENSION * (self.n_dimensions - 1)

    def of_shapes(self, share: float) -> LinePenalties:
        knots = KNOT * math.sqrt(self.bends), REMOTE_KNOT * math.sqrt(self.bends)
        noise, entry = share * self.noise, share * self.entry
        return LinePenalties(noise, entry, self.amount, *knots, TURN * self.bends, TURN_ENTRIES)

    def of_choice(self, inflation: Number, is_pair: Number, rank: int) -> Number:
        """For making a variable the rank-th line. It falls with the rank, as in control of false discoveries."""
        chance = LINE + LINE_CHOICE * math.log(max(self.n_variables / rank, 1)) + PAIR * is_pair
        return chance * self.noise * inflation + PAIR_ENTRIES * is_pair * self.entry

    def of_shape(self, inflation: float, chance: float, reading: float) -> float:
        return chance * self.noise * inflation + reading * self.entry

    @property
    def of_split(self) -> float:
        """Before inflation, and before what grouping labels could gain."""
        return self.noise * self._split_chance + RULE_ENTRIES * self.entry

    def of_cut(self, inflation: Number, ways: Number, n_above: int = 0) -> Number:
        """`ways` are the cut's own. The new rule repeats `n_above` conditions."""
        chance = inflation * (self._split_chance + ways)
        return self.noise * chance + self.entry * (RULE_ENTRIES + CONDITION_ENTRIES * n_above)

    @property
    def _split_chance(self) -> float:
        return self.amount + SPLIT + 2 * math.log(max(self.n_variables, 1))

    def scaled(self, noise: float, entry: float) -> Self:
        return self._replace(noise=self.noise * noise, entry=self.entry * entry)


def penalties_at(
    loss: Loss,
    point: Point,
    null_deviance: float,
    n_amounts: int,
    variables: Variables,
    n_features: int,
    groups: Ints | None,
) -> Penalties:
    total, left = loss.weights.sum(), min(max(point.deviance / null_deviance, 1e-7), 0.99)
    noise, ridge, inflation = 1.0, RIDGE_OF_CLASSES, np.ones(n_features)
    if loss.level:  # The variance of the slopes over their rate of change, as in the sandwich estimator.
        slopes = max(float((point.residuals**2 / loss.weights).sum()), 1e-6 * total)
        noise = slopes / point.curvature.sum() * total / max(total - 1.5 * n_amounts, total / 4)
        ridge = RIDGE_OF_NUMBERS * noise
    elif loss.link != "softmax":
        # With factors, heavy tails gain more by chance than the deviance shows. Pearson's statistic shows it.
        pearson = min(float((point.residuals**2 / (point.curvature + 1e-300)).sum()), 4 * point.deviance)
        noise = max(left * null_deviance, pearson) / loss.n_dimensions / max(total - 1.5 * n_amounts, total / 4)
        ridge = RIDGE_OF_NUMBERS * noise * total * loss.n_dimensions / null_deviance
    if groups is not None:
        widths = np.where(variables.layouts[:, 0] == LABELS, 1, 1 + variables.layouts[:, 2] // 6)
        effects = _design_effects(variables.slots, widths, groups, np.argsort(groups), loss.whitened(point))
        np.maximum.at(inflation, variables.features, effects)
    entry = ENTRY_SHARE * null_deviance * 2 * math.sqrt(left * (1 - left))
    entry *= QUANTILE_ENTRY if loss.level else 1
    return Penalties(float(noise), entry, float(ridge), loss.n_dimensions, len(variables), inflation)


def cut_inflation(residuals: Floats, curvature: Floats, sides: Flags, groups: Ints | None, noise: float) -> float:
    """How many times more than `noise` one cut gains by chance, from the residuals of the rows that it divides.

    Errors may be larger there than elsewhere, and a side may hold just a few groups. This is the cluster-robust
    variance of the cut's score with the jackknife's correction (CR3), raised where few groups stand behind it.
    """
    units = np.arange(len(sides)) if groups is None else np.unique(groups, return_inverse=True)[1]
    cells = np.bincount(2 * units + sides, curvature + 1e-300, 2 * units.max() + 2).reshape(-1, 2)
    totals, places = cells.sum(axis=0) + 1e-300, sides.astype(np.int64)
    shares, contrast = cells / totals, sides - totals[1] / totals.sum()
    counts = 1 / ((shares**2).sum(axis=0) + 1e-300)
    scores = residuals * contrast / np.maximum(1 - shares[units, places], 0.1)
    variance = sum((np.bincount(units, own) ** 2).sum() for own in scores) / len(scores)
    inflation = variance / (noise * totals.prod() / totals.sum() + 1e-300) * (1 + FEW_GROUPS / counts.min())
    if groups is not None and counts.min() < min(FEW_GROUPS, len(cells) / 3):  # Their residuals have been fitted away.
        inflation = max(inflation, np.count_nonzero(places == counts.argmin()) / counts.min())
    return float(inflation)


@cache
def start_penalty(count: int) -> Floats:
    """Pulls the rules' starts towards each other, and a class without rows away from minus infinity."""
    return np.asarray(START_ROUGHNESS * (np.eye(count) - 1 / count) + 1e-4 * np.eye(count))


@kernel
def _design_effects(slots: Places, widths: Ints, groups: Ints, order: Ints, residuals: Floats) -> Floats:
    """For each variable, the cluster-robust variance of its score statistic over the variance for independent rows.

    The statistic is that of a few bins, each `widths` slots wide. Each bin's own mean residual is taken off first,
    since that is signal.
    """
    effects, counts, means, sums = np.ones(len(slots)), np.empty(SLOTS), np.empty(SLOTS), np.zeros(SLOTS)
    for at in range(len(slots)):
        clustered = independent = 1e-300
        n_bins = 0
        for own in residuals:
            counts[:], means[:], total = 0.0, 0.0, 0.0
            for row in range(len(order)):
                place = slots[at, row] // widths[at]
                counts[place], means[place], n_bins = counts[place] + 1, means[place] + own[row], max(n_bins, place + 1)
            squares = 0.0
            for place in range(n_bins):
                squares += (counts[place] / len(order)) ** 2
            for i, row in enumerate(order):
                place = slots[at, row] // widths[at]
                residual = own[row] - means[place] / counts[place]
                sums[place], total = sums[place] + residual, total + residual
                independent += residual**2 * (1 - 2 * counts[place] / len(order) + squares)
                if i + 1 == len(order) or groups[order[i + 1]] != groups[row]:
                    for place in range(n_bins):
                        clustered += (sums[place] - total * counts[place] / len(order)) ** 2
                        sums[place] = 0.0
                    total = 0.0
        effects[at] = clustered / independent
    return effects
