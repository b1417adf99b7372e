"""What a line may be of, with each row's place among a few slots.

A number's slots are its possible knots, and a row lies between two of them. A label's slot is its own. Special values
follow the knots, and the last slot is for missing values. Any line is then one amount for each slot, and sums over the
rows shrink to sums over the slots.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plaintree.arrays import Floats, Ints, Places, Records, for_kernel
from plaintree.compiled import kernel
from plaintree.learners.auto.page.sums import SLOTS, SlotProducts, slot_sums
from plaintree.learners.auto.training_rows import TrainingRows
from plaintree.model.integrity import LARGEST
from plaintree.model.page import Subject
from plaintree.table.dataset import Dataset
from plaintree.table.schema import DATE_RANGE

NUMBER, ORDERED, LABELS = range(3)
KNOT_LEVELS = np.array([0, 0.2, 1, 3, 7, 13, 20, 27, 35, 42, 50, 58, 65, 73, 80, 87, 93, 97, 99, 99.8, 100]) / 100
MAX_SHARE_OF_A_VALUE = 0.1
"""A common value counts as no more of the rows than this, so that the others get knots too."""
MIN_MISSING = 10
"""So many missing values may earn an amount of their own."""
MIN_SUPPORT = 5
"""The fewest rows behind a group's amount or a slope, unless the table is tiny."""
MAX_TURNS = 4
STRAIGHT_VARIANCE = 100.0
"""How much more a line may vary along a straight slope than around it."""
LABEL_ROUGHNESS = 0.8
CURVATURE_DRIFT = 0.1
"""The products of slots are summed again once this share of the curvature has moved."""
_ROWS_IN_CACHE = 64

SLOT = np.dtype([(name, "f8") for name in ("position", "share", "support", "labels", "is_remote")])
"""What the search knows of a slot: a knot's position from 0 to 1; its share of the weight; its rows, as a multiple of
the fewest that will do; its labels, or 1 if missing values may stand apart; and whether a knot is far out in a tail."""


@dataclass(frozen=True, eq=False)
class Variable:
    subject: Subject
    kind: int
    knots: Floats
    label_feature: int
    label_slots: Ints
    """For each label or special value, its slot; -1 if no row has it."""
    direction: int
    is_code: bool
    """Special values are on their number's line. As a variable of their own, they serve rules where that is full."""

    @cached_property
    def missing_slot(self) -> int:
        return max(len(self.knots), int(self.label_slots.max(initial=-1)) + 1)

    @property
    def n_plain(self) -> int:
        """The slots of its knots or, if it is no number, of its labels."""
        return len(self.knots) if self.kind == NUMBER else self.missing_slot

    @property
    def max_turns(self) -> int:
        """A line of two columns has none, since nobody could say what one means."""
        return 0 if self.subject.operator else MAX_TURNS

    def place(self, x: Floats) -> tuple[Places, Floats]:
        """Each row's slot, and how far it lies towards the next."""
        slots, fractions = np.full(len(x), self.missing_slot, np.uint8), np.zeros(len(x))
        if len(self.knots):
            _place_among_knots(np.ascontiguousarray(self.subject.values(x)), self.knots, slots, fractions)
        if len(self.label_slots):
            codes = np.fmin(x[:, self.label_feature], len(self.label_slots)).astype(np.int64)
            own = np.append(self.label_slots, -1)[codes]
            slots = np.where(own >= 0, own, slots).astype(np.uint8)
        return slots, fractions


@kernel
def _place_among_knots(values: Floats, knots: Floats, slots: Places, fractions: Floats) -> None:
    for row in range(len(values)):
        value, slot = values[row], 0
        if not math.isnan(value):
            for knot in range(1, len(knots)):
                slot += value >= knots[knot]
            slots[row] = slot
            if slot + 1 < len(knots) and value > knots[0]:
                fractions[row] = (value / 2 - knots[slot] / 2) / (knots[slot + 1] / 2 - knots[slot] / 2)


def single_variables(dataset: Dataset, features: Ints, errors: Floats) -> list[Variable]:
    """One for each feature that varies, but not for a number that is another in other units."""
    made = [make_variable(dataset, Subject(feature), errors) for feature in features.tolist()]
    variables = [variable for variable in made if variable]
    numbers = [v.subject.feature for v in variables if len(v.knots) > 1 and not len(v.label_slots)]
    directed = {v.subject.feature for v in variables if v.direction}
    copies = _copies(dataset.x, sorted(numbers, key=lambda feature: feature not in directed))
    return [variable for variable in variables if variable.subject.feature not in copies - directed]


def correlations(x: Floats, features: Sequence[int]) -> Floats:
    """On at most a few thousand of the rows. A missing value counts as the mean."""
    sample = x[:: 1 + len(x) // 2000, features]
    known = ~np.isnan(sample)
    sample = np.where(known, sample, 0)
    sample /= np.abs(sample).max(axis=0) + 1e-300
    sample = (sample - sample.sum(axis=0) / np.maximum(known.sum(axis=0), 1)) * known
    sample /= np.sqrt((sample**2).sum(axis=0)) + 1e-300
    return np.asarray(sample.T @ sample)


def _copies(x: Floats, features: Sequence[int]) -> set[int]:
    """Those that are a linear function of an earlier one in every row, but for rounding."""
    copies: set[int] = set()
    for later, earlier in np.argwhere(np.tril(correlations(x, features) > 0.9999, -1)).tolist():
        if copies.isdisjoint(pair := [features[earlier], features[later]]):
            values = x[:, pair] / 4
            if np.array_equal(*np.isnan(values).T):
                values = values[~np.isnan(values[:, 0])]
                low, high = np.quantile(values, [0.1, 0.9], axis=0)
                if (high > low).all() and np.abs(np.diff((values - low) / (high - low))).max() < 0.01:
                    copies.add(features[later])
    return copies


def make_variable(dataset: Dataset, subject: Subject, errors: Floats) -> Variable | None:
    """None if all rows are alike in it. `errors` orders labels that must share slots."""
    schema, feature = dataset.schema, dataset.schema.features[subject.feature]
    kind = {"category": LABELS, "ordinal": ORDERED}.get(feature.kind, NUMBER)
    direction = 0 if dataset.monotone is None else int(dataset.monotone[subject.feature])
    kind = ORDERED if kind == LABELS and direction else kind
    label_feature = schema.code_feature(subject.feature) or subject.feature
    values = subject.values(dataset.x)
    knots = round_knots(values) if kind == NUMBER else np.empty(0)
    if feature.kind == "date" and len(knots) and np.ptp(knots) > 365:
        knots = _month_starts(knots.clip(np.nanmin(values), np.nanmax(values)))
    n_labels = len(feature.levels if label_feature == subject.feature else feature.codes)
    label_slots = _label_slots(dataset.x[:, label_feature], n_labels, kind, SLOTS - 2 - len(knots), errors)
    label_slots[label_slots >= 0] += len(knots)
    variable = Variable(
        subject, kind, knots, label_feature, label_slots, direction, schema.owners[subject.feature] != subject.feature
    )
    return variable if variable.missing_slot else None


def _label_slots(codes: Floats, n_labels: int, kind: int, room: int, errors: Floats) -> Ints:
    """If there are too many labels for a slot each, those that are neighbours in order or in their errors share."""
    slots = np.full(n_labels, -1)
    if not n_labels:
        return slots
    known = codes < n_labels
    counts = np.bincount(codes[known].astype(np.int64), minlength=n_labels)
    seen = np.flatnonzero(counts)
    if len(seen) <= room:
        slots[seen] = np.arange(len(seen))
        return slots
    if kind != ORDERED:
        means = np.bincount(codes[known].astype(np.int64), errors[known], n_labels) / (counts + 10)
        seen = seen[np.argsort(means[seen], kind="stable")]
    sizes = np.sqrt(counts[seen])
    places = ((sizes.cumsum() - sizes / 2) / sizes.sum() * room).astype(np.int64)
    slots[seen] = np.unique(places, return_inverse=True)[1]
    return slots


def round_knots(values: Floats) -> Floats:
    """Round numbers near the quantiles, from the least value to the greatest."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2:
        return distinct
    is_common = counts > 0.05 * counts.sum()
    if len(distinct) > len(KNOT_LEVELS):
        ranks = np.minimum(counts, MAX_SHARE_OF_A_VALUE * counts.sum()).cumsum()
        at = np.unique(np.searchsorted(ranks, KNOT_LEVELS * ranks[-1]).clip(0, len(ranks) - 1))
        knots, is_common = distinct[at], is_common[at]
    else:
        knots, is_common = distinct, np.ones(len(distinct), np.bool_)
    gaps = np.diff(knots / 4) * 2
    slack = np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1])) * np.where(is_common, 0.1, 1.8)
    slack[[0, -1]] = np.where(is_common[[0, -1]], slack[[0, -1]], np.maximum(slack[[0, -1]], gaps.sum() / 25))
    steps = _round_steps(slack, is_whole=bool((distinct % 1 == 0).all()))
    multiples = np.round(knots / steps, 9)
    multiples[0], multiples[-1] = np.floor(multiples[0]), np.ceil(multiples[-1])
    return np.unique([float(f"{knot:.15g}") + 0.0 for knot in np.round(multiples) * steps])


def _month_starts(days: Floats) -> Floats:
    """The nearest to each day, but outward at the two ends."""
    shifts = np.array([0, *[15] * (len(days) - 2), 30])
    months = (days + shifts).clip(*DATE_RANGE).astype("datetime64[D]").astype("datetime64[M]")
    return np.unique(months.astype("datetime64[D]").astype(np.float64))


def _round_steps(limits: Floats, is_whole: bool) -> Floats:
    """For each limit, the largest power of ten or five times one that is within it."""
    powers = 10.0 ** np.floor(np.log10(np.maximum(limits, 1 if is_whole else 1e-300)))
    return np.asarray(np.where(5 * powers <= limits, 5 * powers, powers))


class Variables:
    """The variables of one table, as the arrays that kernels take."""

    def __init__(self, variables: Sequence[Variable], rows: TrainingRows, earlier: "Variables | None" = None) -> None:
        """What `earlier` variables of the same rows have worked out is taken over."""
        self.list, count, n_real = list(variables), len(variables), rows.dataset.n_rows
        layouts = [(v.kind, len(v.knots), v.missing_slot, v.direction, v.max_turns) for v in variables]
        self.layouts = np.array(layouts, np.int64).reshape(-1, 5)
        histories = (column.history for column, _ in rows.dataset.schema.origins)
        self.averages = {at for at, history in enumerate(histories) if history and history.take == "mean"}
        """The features that are an entity's average, which several ratios may have as their divisor."""
        self.is_pair = np.array([bool(variable.subject.operator) for variable in variables], np.bool_)
        self.features = np.array([variable.subject.feature for variable in variables], np.int64)
        self.may_cut = (self.layouts[:, 3] == 0) & ~self.is_pair
        """A rule could undo a line's direction, and reads badly with two columns."""
        self.slots, self.fractions = np.empty((count, len(rows.x)), np.uint8), np.empty((count, len(rows.x)))
        self.facts, self.roughness = np.zeros((count, SLOTS), SLOT), np.empty((count, SLOTS, SLOTS))
        self._products: SlotProducts | None = None
        new = []
        for at, variable in enumerate(variables):
            if earlier and at < len(earlier) and earlier.list[at] is variable:
                self.slots[at], self.fractions[at] = earlier.slots[at], earlier.fractions[at]
                self.facts[at], self.roughness[at] = earlier.facts[at], earlier.roughness[at]
            else:
                self.slots[at], self.fractions[at] = variable.place(rows.x)
                new.append(at)
        counted = np.zeros(len(rows.x), np.uint8), 1, rows.weights, (np.arange(len(rows.x)) < n_real).astype(np.float64)
        weights, counts = slot_sums(self.slots, self.fractions, np.array(new, np.int64), *counted)[:, 0]
        self.facts["share"] += weights / rows.weights.sum()
        self.facts["support"] += counts / min(max(n_real // 20, 1), MIN_SUPPORT)
        self.shares = self.facts["share"].copy()
        for at in new:
            _describe_slots(self.list[at], self.facts[at], counts[at])
            self.roughness[at] = _roughness(self.list[at], self.facts["position"][at], self.shares[at])

    def __len__(self) -> int:
        return len(self.list)

    @cached_property
    def slots_by_row(self) -> Places:
        return np.ascontiguousarray(self.slots.T)

    def columns(self, bases: Mapping[int, Floats]) -> Floats:
        """(rows, terms), from each of these variables' basis of (slots, terms)."""
        owners = np.array([at for at, basis in bases.items() for _ in range(basis.shape[1])], np.int64)
        amounts = np.concatenate([np.empty((0, SLOTS)), *(basis.T for basis in bases.values())])
        columns = np.empty((self.slots.shape[1], len(owners)))
        _interpolate(self.slots, self.fractions, owners, for_kernel(amounts), columns)
        return columns

    def products(self, curvature: Floats) -> SlotProducts:
        """Weighted by this curvature or, since they only shape a step, by an earlier one that is close to it."""
        kept = self._products
        if not kept or np.abs(curvature - kept.weights).sum() > CURVATURE_DRIFT * curvature.sum():
            kept = self._products = SlotProducts(self.slots, self.fractions, self.layouts[:, 2] + 1, curvature)
        return kept


def _describe_slots(variable: Variable, facts: Records, counts: Floats) -> None:
    """Fill in what does not follow from the slots' sums alone."""
    facts["labels"] = np.bincount(variable.label_slots + 1, minlength=SLOTS + 1)[1:]
    # A line of two columns must not earn its place by the gaps in one of them.
    missing = variable.missing_slot
    facts["labels"][missing] = counts[missing] >= MIN_MISSING and not variable.subject.operator
    if len(knots := variable.knots / 2) > 1:
        facts["position"][: len(knots)] = positions = (knots - knots[0]) / (knots[-1] - knots[0])
        if max(-knots[0], knots[-1]) > LARGEST / 2 or (knots[1:] - knots[:-1]).min() < LARGEST**-0.5:
            facts["support"] = 0  # A model could not hold such slopes, so it can only be in a rule.
        ranks = facts["share"][: len(knots)].cumsum()
        low, high = positions[ranks.searchsorted([0.02 * ranks[-1], 0.98 * ranks[-1]])]
        facts["is_remote"][: len(knots)] = np.abs(positions - (low + high) / 2) > 0.9 * (high - low)


def _roughness(variable: Variable, positions: Floats, shares: Floats) -> Floats:
    """The matrix of a line's penalty, which is the inverse covariance of its prior.

    Along knots or levels the prior is a random walk, for a number around a straight line. Labels are independent.
    """
    identity, n_plain = np.eye(SLOTS), variable.n_plain
    plain = shares[:n_plain] / (shares[:n_plain].sum() or 1)
    apart = identity[n_plain : variable.missing_slot + 1] - plain @ identity[:n_plain]
    if variable.kind == LABELS:
        changes = (identity[:n_plain] - identity[:n_plain].mean(axis=0)) * np.sqrt(LABEL_ROUGHNESS)
    else:
        widths = plain[1:] + plain[:-1] + 1 / max(n_plain - 1, 1) + np.diff(positions[:n_plain])
        changes = np.diff(identity[:n_plain], axis=0) / np.sqrt(widths / widths.sum())[:, None]
    roughness = changes.T @ changes
    if variable.kind == NUMBER and n_plain > 1:
        pull = roughness @ positions
        roughness -= np.outer(pull, pull) / (positions @ pull + 1 / STRAIGHT_VARIANCE)
    return np.asarray(roughness + apart.T @ apart * LABEL_ROUGHNESS / 2)


@kernel
def _interpolate(slots: Places, fractions: Floats, owners: Ints, amounts: Floats, columns: Floats) -> None:
    for start in range(0, len(columns), _ROWS_IN_CACHE):
        block = columns[start : start + _ROWS_IN_CACHE]
        for k in range(len(owners)):
            own, places, shares = amounts[k], slots[owners[k], start:], fractions[owners[k], start:]
            for row in range(len(block)):
                block[row, k] = own[places[row]] + shares[row] * (own[places[row] + 1] - own[places[row]])
