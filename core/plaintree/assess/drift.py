"""Test windows of traffic against a reference, and estimate what a change does to the answers.

`docs/monitoring.md` gives the method. Every array of results has one entry for each window.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.reference import ExpectedBands, accumulates, name_words
from plaintree.assess.traffic import MIN_ROWS, WEEK_HOURS, Histogram, Windows
from plaintree.model.model import Model
from plaintree.model.reference import LARGEST_VALUE, QUANTILE_LEVELS, Distribution, Reference, ScoreDistribution
from plaintree.table.schema import Feature

LARGE_PSI = 0.1
LARGE_MEAN_SHIFT = 0.3
"""In standard deviations. For a normal distribution it is about the same as `LARGE_PSI`."""
SMALLEST_SHARE = 1e-4
"""What the PSI takes for an empty bin."""

# The chances of a false alarm that one window's tests may spend.
_COLUMNS_ALPHA, _SCORES_ALPHA, _SHARES_ALPHA = 0.004, 0.0005, 0.0005
_LOCATION_PART, _SHAPE_PART, _SHARE_PART = 0.7, 0.15, 0.05
_STRETCH_PART = 0.1
"""What each may spend of the many stretches that are judged beside the usual one."""
_MIN_KNOWN_ROWS = 20
_CALENDAR_IMPORTANCE = 0.01
_SYNTHETIC_ROWS = 400
_HOUR, _DAY, _LONGER = range(3)
_UNITS = (
    dict.fromkeys(("hour", "time"), _HOUR)
    | dict.fromkeys(("day", "weekday", "dow", "date"), _DAY)
    | dict.fromkeys(("week", "month", "mo", "quarter"), _LONGER)
)
"""A `year` is left out, since it is as often that of a car or a birth."""
_CYCLES = {_HOUR: (24, 3, 24), _DAY: (7, 48, WEEK_HOURS)}
"""The largest value; within how many hours the rows of one value come, generously; and after how many it returns."""
_STUCK_MARGIN = 0.1


class ShareTest(NamedTuple):
    hits: Floats
    rows: Floats
    expected: float | None
    evidence: Floats
    """The G statistic where the change is large and beyond chance, and else 0."""


class BinsTest(NamedTuple):
    sizes: Floats
    expected: Floats
    """Both are (windows, bins)."""
    p_value: Floats
    evidence: Floats


class StuckTest(NamedTuple):
    """Of the commonest hour or weekday."""

    unit: str
    values: Ints
    share: ShareTest


class FeatureTests(NamedTuple):
    slot: int
    distribution: Distribution | None
    missing: ShareTest
    unseen: ShareTest
    outside: ShareTest | None = None
    values: BinsTest | None = None
    psi: Floats | None = None
    """With missing values and unseen labels as further bins."""
    stuck: StuckTest | None = None

    @property
    def evidence(self) -> Floats:
        tests = (self.missing, self.unseen, self.outside, self.values, self.stuck and self.stuck.share)
        return np.asarray(np.sum([test.evidence for test in tests if test], axis=0))


def psi(sizes: Floats, expected: Floats) -> Floats:
    """The population stability index of each row of `sizes`."""
    now, then = (np.maximum(shares, SMALLEST_SHARE) for shares in (_normalized(sizes), expected))
    return np.asarray(((now - then) * np.log(now / then)).sum(axis=-1))


def bins_of(histogram: Histogram, distribution: Distribution, feature: Feature | None = None) -> Floats:
    """(windows, bins)"""
    n_bins = len(distribution.shares)
    if not (feature and feature.levels):
        return histogram.binned(histogram.between(distribution.edges), n_bins)
    return histogram.binned(_label_bins(distribution, feature)[histogram.closed.astype(np.int64)], n_bins)


def rare_labels(histogram: Histogram, distribution: Distribution, feature: Feature) -> Floats:
    """The histogram's sizes, with 0 for the labels that have a bin of their own."""
    bins = _label_bins(distribution, feature)[histogram.closed.astype(np.int64)]
    return np.asarray(histogram.sizes * (bins == len(distribution.labels)))


def _label_bins(distribution: Distribution, feature: Feature) -> Ints:
    own = {label: at for at, label in enumerate(distribution.labels)}
    return np.array([own.get(level, len(own)) for level in feature.levels])


class DriftTests:
    """`importance` has a share for each feature. It divides two thirds of the columns' allowance for chance."""

    def __init__(
        self,
        model: Model,
        reference: Reference | None,
        windows: Windows,
        importance: Floats,
        bands: Mapping[str, ExpectedBands],
        further_stretches: Sequence[int] = (),
    ) -> None:
        self.model, self.windows, self.rows = model, windows, windows.count("rows")
        self._reference = reference = reference or _from_counts(model)
        self._allowance = (self.rows >= MIN_ROWS).astype(np.float64)
        self._allowance[list(further_stretches)] *= _STRETCH_PART
        slots = windows.buckets.for_intervals
        parts = np.maximum(importance[slots], 0) if importance[slots].sum() > 0 else np.ones(len(slots))
        self._parts = dict(zip(slots, parts / (parts.sum() or 1), strict=True))
        self._new_labels = sum(own.unseen or 0 for own in reference.features.values())
        self.moved: dict[int, Flags] = {}
        """For each calendar feature, where it differs from training."""
        self.features = [self._test_feature(slot) for slot in sorted(slots, key=lambda slot: -self._parts[slot])]
        in_columns = sum((tests.evidence for tests in self.features), np.zeros(len(self.rows)))
        columns_drifted = in_columns > 0
        by_time = sum((self._parts[slot] * moved for slot, moved in self.moved.items()), np.zeros(len(self.rows)))
        self.follows_calendar: Flags = (by_time > _CALENDAR_IMPORTANCE) & ~columns_drifted
        """Where time alone may have moved the scores, the bands and the rules, which then raise no alarm."""
        alpha = np.where(self.follows_calendar, 0.0, self._allowance)
        self.scores = [
            (slot, score, self._test_score(slot, score, alpha * _SCORES_ALPHA / len(reference.scores)))
            for slot, score in zip(windows.buckets.score_slots, reference.scores, strict=False)
        ]
        self.rules = self._test_rules(alpha * _SHARES_ALPHA)
        has_cause = columns_drifted | np.any([test.evidence > 0 for *_, test in self.scores], axis=0)
        self.bands = {
            policy: self._test_bands(policy, own, alpha * (own.is_sure | has_cause) * _SHARES_ALPHA / len(bands))
            for policy, own in bands.items()
        }
        others: list[BinsTest | ShareTest] = [*(test for *_, test in self.scores), *self.rules.values()]
        others += [test for tests in self.bands.values() for test in tests]
        self.evidence: Floats = sum((test.evidence for test in others), in_columns)

    def _test_feature(self, slot: int) -> FeatureTests:
        schema, windows, trained = self.model.schema, self.windows, self._reference.rows
        feature, owner = schema.features[slot], schema.owners[slot]
        rows = self.rows if slot in windows.buckets.used else windows.count("forecast_rows")
        alpha = (
            (rows >= MIN_ROWS) * self._allowance * _COLUMNS_ALPHA * (2 * self._parts[slot] + 1 / len(self._parts)) / 3
        )
        missing, unseen = windows.count(f"missing:{owner}"), windows.count(f"unseen:{owner}")
        if not (then := self._reference.features.get(feature.name)):
            n_rows, n_missing = self.model.training.rows, self.model.training.missing.get(feature.name, 0)
            usually = [min(n_missing / n_rows, 1)] if n_rows else []
            return FeatureTests(
                slot,
                None,
                compare_shares(missing, rows, usually, n_rows, alpha * _SHARE_PART),
                compare_shares(unseen, rows, [0] if n_rows else [], n_rows, alpha * _SHARE_PART),
            )
        histogram, outside = windows.histogram(slot), None
        sizes, expected = bins_of(histogram, then, feature), np.array(then.shares)
        values = _compare_bins(sizes, expected, then.rows, alpha, is_ordered=not feature.levels)
        if then.calendar:
            self.moved[slot] = (values.p_value < 0.01) | (unseen > 0)
            has_fallen = (_normalized(sizes) - expected) @ np.arange(len(expected)) < 0
            values = values._replace(evidence=values.evidence * has_fallen * accumulates(schema.origins[slot][0]))
        if then.usual or (feature.levels and not then.calendar):
            known = sizes.sum(axis=1)
            hits = (
                histogram.outside(*then.usual)
                if then.usual
                else rare_labels(histogram, then, feature).max(1, initial=0)
            )
            # New rows are unusual a little more often than the rows that set what is usual.
            usually = [then.outside, 0, min(then.outside + 2 / (then.rows + 2), 1)]
            outside = compare_shares(hits, known, usually, then.rows, alpha * _SHARE_PART)
        gaps = np.column_stack([missing, unseen]) / np.maximum(rows, 1)[:, None]
        usual_gaps = np.column_stack([np.full(len(rows), then.missing), gaps[:, 1].clip(0, then.unseen or 0)])
        return FeatureTests(
            slot,
            then,
            compare_shares(missing, rows, [then.missing], trained, alpha * _SHARE_PART),
            compare_shares(unseen, rows, [] if then.unseen is None else [then.unseen, 0], trained, alpha * _SHARE_PART),
            outside,
            values,
            psi(_with_gaps(_normalized(sizes), gaps), _with_gaps(expected, usual_gaps)),
            self._test_stuck(slot, then, histogram, alpha * _SHARE_PART),
        )

    def _moment(self, slot: int) -> tuple[int, list[str]] | None:
        """A calendar feature's unit, and what it shares with the other parts of the same moment."""
        column, part = self.model.schema.origins[slot]
        then = self._reference.features.get(self.model.schema.features[slot].name)
        if not (then and then.calendar) or (then.usual and then.usual[1] >= LARGEST_VALUE):
            return None
        if part:
            return _UNITS[part], [column.name]
        words = name_words(column.name)
        units = [_UNITS[word] for word in words if word in _UNITS and word not in ("time", "date")]
        return (units[0], [word for word in words if word not in _UNITS and word != "of"]) if units else None

    def _test_stuck(self, slot: int, then: Distribution, histogram: Histogram, alpha: Floats) -> StuckTest | None:
        """Rows may share an hour or a weekday only as far as they came together, and share the longer units too."""
        if not (moment := self._moment(slot)) or moment[0] not in _CYCLES:
            return None
        unit, stem = moment
        largest, hours, cycle = _CYCLES[unit]
        if max(then.quantiles, default=0) > largest:
            return None
        allowed = self.windows.busiest_share(hours, cycle)
        for other in self._parts:
            if (own := self._moment(other)) and own[0] > unit and own[1] == stem:
                shares = _normalized(self.windows.histogram(other).sizes)
                allowed = np.minimum(allowed, 1 - shares.sum(axis=1) + shares.max(axis=1, initial=0))
        sizes = histogram.binned(np.floor(histogram.closed.clip(-1, 25)).astype(np.int64), 25)
        hits, known = sizes.max(axis=1), histogram.sizes.sum(axis=1)
        test = compare_shares(hits, known, [max(then.shares), 0], then.rows, alpha)
        test = test._replace(evidence=test.evidence * (hits > (allowed + _STUCK_MARGIN) * known))
        return StuckTest("hour" if unit == _HOUR else "day", sizes.argmax(axis=1), test)

    def _test_score(self, slot: int, then: ScoreDistribution, alpha: Floats) -> BinsTest:
        from scipy.special import ndtr  # Here, so that serving never imports SciPy.

        histogram = self.windows.histogram(slot)
        sizes, own = bins_of(histogram, then), np.array(then.shares)
        if then.held_out is not None:  # Traffic may hold rows of both kinds, so the nearest blend is expected.
            gap = np.cumsum(then.held_out - own)
            blend = ((_normalized(sizes) - own).cumsum(axis=1) @ gap / (gap @ gap or 1)).clip(0, 1)[:, None]
            n_rows = min(then.rows, self.model.assessment.rows or np.inf)
            return _compare_bins(sizes, own + blend * (then.held_out - own), n_rows, alpha, is_ordered=True)
        if len(self.model.trees) == 1:
            return _compare_bins(sizes, own, then.rows, alpha, is_ordered=True)
        # An ensemble spreads its own rows' scores more widely than those of new rows, but around the same mean.
        known = sizes.sum(axis=1)
        with np.errstate(all="ignore"):
            shift = np.nan_to_num(np.abs(_normalized(histogram.sizes) @ histogram.middles - then.mean) / then.deviation)
            z = np.nan_to_num(shift / np.sqrt(1 / known + 1 / np.float64(then.rows))).clip(max=1e6)
        p_value = 2 * ndtr(-z)
        evidence = z**2 * (p_value < alpha) * (shift >= LARGE_MEAN_SHIFT)
        return BinsTest(sizes, np.broadcast_to(own, sizes.shape), p_value, evidence)

    def _test_rules(self, alpha: Floats) -> dict[int, ShareTest]:
        if len(self.model.trees) > 1:
            return {}
        ids, shares = range(1, self.model.only_tree.rule_ids.max() + 1), self._reference.rules
        hits = np.array([self.windows.count(f"rule:{rule}") for rule in ids])
        rows, alpha = hits.sum(axis=0), alpha / min(len(ids), 100)  # No more can each hold a share that is judged.
        return {
            rule: compare_shares(own, rows, self._loosened(shares[rule - 1 : rule]), self._reference.rows, alpha)
            for rule, own in zip(ids, hits, strict=True)
        }

    def _test_bands(self, policy: str, bands: ExpectedBands, alpha: Floats) -> list[ShareTest]:
        hits = np.array([self.windows.count(f"band:{at}:{policy}") for at in range(len(bands.names))])
        rows, trained = hits.sum(axis=0), min(self._reference.rows, self.model.assessment.rows or np.inf)
        alpha = alpha * (rows >= MIN_ROWS) / len(hits)
        return [
            compare_shares(own, rows, self._loosened([view[at] for view in bands.views]), trained, alpha)
            for at, own in enumerate(hits)
        ]

    def _loosened(self, shares: Sequence[float]) -> list[float]:
        """The rows whose labels are expected to be new may go anywhere, and so leave or join any share."""
        new = self._new_labels
        return [*shares, max(min(shares) - new, 0), min(max(shares) + new, 1)] if shares else []


def _with_gaps(shares: Floats, gaps: Floats) -> Floats:
    """Shares of the known values as shares of all rows, followed by those of the `gaps`."""
    return np.column_stack([shares * (1 - gaps.sum(axis=1, keepdims=True)).clip(0), gaps])


def _from_counts(model: Model) -> Reference:
    """What a document without distributions still tells."""
    if len(model.trees) > 1 or not model.training.rows:
        return Reference(rows=model.training.rows)
    tree = model.only_tree
    weights = np.bincount(tree.rule_ids[tree.is_leaf], tree.nodes["weight"][tree.is_leaf])[1:]
    return Reference(rows=model.training.rows, rules=tuple(weights / (weights.sum() or 1)))


def compare_shares(hits: Floats, rows: Floats, usually: Sequence[float], trained: float, alpha: Floats) -> ShareTest:
    """Any share among or between those of `usually` is no change. The first is the one to report."""
    evidence = np.zeros(len(hits))
    if usually and trained:
        now = hits / np.maximum(rows, 1)
        then = now.clip(min(usually), max(usually))
        low, high = np.minimum(now, then), np.maximum(now, then)
        if (is_large := (high - low >= 0.05) | ((high >= 0.01) & (high >= 2 * low))).any():
            g, p_value = _g_test(np.column_stack([hits, rows - hits]), np.column_stack([then, 1 - then]) * trained)
            evidence = g * is_large * (p_value < alpha)
    return ShareTest(hits, rows, usually[0] if usually else None, evidence)


def _compare_bins(sizes: Floats, expected: Floats, trained: float, alpha: Floats, is_ordered: bool) -> BinsTest:
    expected, known = np.broadcast_to(expected, sizes.shape), sizes.sum(axis=1)
    g, p_value = _g_test(sizes, expected * trained)
    if is_ordered:  # A weighted Bonferroni combination, since most changes move the values one way.
        location = _normal_scores_test(sizes, expected * trained) / _LOCATION_PART
        p_value = np.minimum(location, p_value / _SHAPE_PART) * (_LOCATION_PART + _SHAPE_PART)
    p_value = np.where((known >= _MIN_KNOWN_ROWS) & (trained > 0), np.minimum(p_value, 1), 1)
    is_stuck = (sizes.max(axis=1) == known) & (expected.max(axis=1) < 0.99)
    is_large = (psi(sizes, expected) >= LARGE_PSI) | is_stuck
    return BinsTest(sizes, expected, p_value, g * is_large * (p_value < alpha * (_LOCATION_PART + _SHAPE_PART)))


def _g_test(now: Floats, then: Floats) -> tuple[Floats, Floats]:
    """Whether two samples have the same shares, with Williams's correction. The training rows are a sample too."""
    from scipy.special import chdtrc, xlogy

    def log_likelihood(sizes: Floats) -> Floats:
        return np.asarray(xlogy(sizes, _normalized(sizes)).sum(axis=1))

    pooled = now + then
    total, freedom = np.maximum(pooled.sum(axis=1), 1), np.maximum(np.count_nonzero(pooled, axis=1) - 1, 1)
    by_sample = total * sum(1 / np.maximum(side.sum(axis=1), 1) for side in (now, then)) - 1
    by_bin = total * ((pooled > 0) / np.maximum(pooled, 1)).sum(axis=1) - 1
    g = np.maximum(2 * (log_likelihood(now) + log_likelihood(then) - log_likelihood(pooled)), 0)
    return g, chdtrc(freedom, g / (1 + np.maximum(by_sample * by_bin, 0) / (6 * total * freedom)))


def _normal_scores_test(now: Floats, then: Floats) -> Floats:
    """Van der Waerden's two-sided test, with the values of a bin as ties."""
    from scipy.special import ndtr, ndtri

    pooled = _normalized(now + then)
    scores = ndtri((pooled.cumsum(axis=1) - pooled / 2).clip(1e-9, 1 - 1e-9))
    variance = (pooled * scores**2).sum(axis=1) - (pooled * scores).sum(axis=1) ** 2
    variance *= sum(1 / np.maximum(side.sum(axis=1), 1e-9) for side in (now, then))
    difference = ((_normalized(now) - _normalized(then)) * scores).sum(axis=1)
    return np.asarray(2 * ndtr(-np.abs(difference) / np.sqrt(np.maximum(variance, 1e-18))))


def _normalized(sizes: Floats) -> Floats:
    totals = sizes.sum(axis=-1, keepdims=True)
    return np.asarray(sizes / np.where(totals > 0, totals, 1))


class Effect(NamedTuple):
    """On the score that a change moves most."""

    size: float
    """The mean absolute change of a row's score."""
    net: float
    score: int
    """Its position among the scores."""


class Effects:
    """What a column's change does to synthetic rows, whose columns are drawn independently from the reference.

    A row keeps its rank in the changed column, so a column that has not changed has no effect.
    """

    def __init__(self, tests: DriftTests) -> None:
        self._model, self._buckets = tests.model, tests.windows.buckets
        self.scales = np.ones(len(self._buckets.outputs))
        """They make effects on several numeric targets comparable."""
        if self._model.schema.target.kind == "numbers":
            self.scales[: len(tests.scores)] = [score.deviation or 1 for _, score, _ in tests.scores]
        self._x = np.full((_SYNTHETIC_ROWS, len(self._model.schema.features)), np.nan)
        for own in tests.features:
            if then := own.distribution:
                self._x[:, own.slot] = self._draw(own.slot, then, then.missing, then.quantiles, then.shares)
        self._before = self._scores(self._x)

    def of(self, tests: FeatureTests, window: int, quantiles: Sequence[float]) -> Effect | None:
        """`quantiles` are those of the window's values."""
        if not (tests.distribution and tests.values):
            return None
        gaps = (tests.missing.hits + tests.unseen.hits)[window] / max(tests.missing.rows[window], 1)
        x = self._x.copy()
        x[:, tests.slot] = self._draw(tests.slot, tests.distribution, gaps, quantiles, tests.values.sizes[window])
        changes = self._scores(x) - self._before
        score = int(((sizes := np.abs(changes).mean(axis=0)) / self.scales).argmax())
        return Effect(float(sizes[score]), float(changes[:, score].mean()), score)

    def _draw(
        self, slot: int, then: Distribution, gaps: float, quantiles: Sequence[float], sizes: Sequence[float] | Floats
    ) -> Floats:
        feature, rng = self._model.schema.features[slot], np.random.default_rng(slot)
        ranks, for_gaps = ((rng.permutation(_SYNTHETIC_ROWS) + 0.5) / _SYNTHETIC_ROWS for _ in range(2))
        values = np.full(_SYNTHETIC_ROWS, np.nan)
        if feature.levels and np.any(sizes):
            bins = _label_bins(then, feature)
            totals = _normalized(np.asarray(sizes)[bins] / np.bincount(bins)[bins]).cumsum()
            values = totals.searchsorted(ranks).clip(max=len(bins) - 1).astype(np.float64)
        elif quantiles and not feature.levels:
            values = np.array(quantiles)[(ranks * len(QUANTILE_LEVELS)).astype(np.int64)]
        return np.where(for_gaps < gaps, np.nan, values)

    def _scores(self, x: Floats) -> Floats:
        schema, x = self._model.schema, x.copy()
        for slot in self._buckets.used:  # A number is NaN unless its code says that it is an ordinary one.
            if (codes := schema.code_feature(slot)) is not None:
                x[x[:, codes] != len(schema.features[codes].codes), slot] = np.nan
        return self._model.outputs(x)[:, self._buckets.outputs]
