"""Ranking metrics of one class against the rest: ROC and precision-recall curves, their areas, and top-k."""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.estimates import Statistic, effective_rows, weighted_share
from plaintree.model.assessment import (
    AmountTable,
    CalibrationPoint,
    Curves,
    PrecisionRecallPoint,
    RocPoint,
    ScoreStep,
    ScoreTable,
    TopK,
)

CURVE_POINTS = 100
SCORE_STEPS = 300
CALIBRATION_EDGES = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
"""Quantiles of the scores. The bins are finer at the top, where the rows of a rare class are."""
ROWS_PER_BIN = 20


class Ranking:
    """Rows grouped by tied score, the highest first. There must be both positive and negative rows.

    `_tie` is each row's group. `_tp` and `_fp` are the weights of true and false positives down to each group.
    """

    def __init__(self, actual: Flags, scores: Floats, weights: Floats) -> None:
        self._actual, self._scores, self._weights = actual, scores, weights / weights.sum()
        negated, self._tie = np.unique(-scores, return_inverse=True)
        self._distinct_scores = -negated
        self._positives = np.bincount(self._tie, self._weights * actual)
        self._negatives = np.bincount(self._tie, self._weights * ~actual)
        self._tp, self._fp = self._positives.cumsum(), self._negatives.cumsum()
        self._recall, self._fpr = self._tp / self._tp[-1], self._fp / self._fp[-1]
        self._flagged = self._tp + self._fp
        self._precision = self._tp / self._flagged

    def auc(self) -> Statistic:
        """The area under the ROC curve, with each row's influence after DeLong, DeLong and Clarke-Pearson (1988)."""
        positives, negatives = self._tp[-1], self._fp[-1]
        negatives_below = 1 - self._fpr + self._negatives / negatives / 2
        positives_above = self._recall - self._positives / positives / 2
        area = float((self._positives * negatives_below).sum() / positives)
        influence = np.where(
            self._actual,
            (negatives_below[self._tie] - area) / positives,
            (positives_above[self._tie] - area) / negatives,
        )
        trials = min(effective_rows(self._weights[side]) for side in (self._actual, ~self._actual))
        return Statistic(area, influence * self._weights, "share", trials)

    def average_precision(self) -> Statistic:
        value = float((self._positives * self._precision).sum() / self._tp[-1])
        # A row also moves the precision at every positive row that is ranked with or below it.
        ratio = self._positives / self._flagged
        via_numerator, via_denominator = (terms[::-1].cumsum()[::-1] for terms in (ratio, ratio * self._precision))
        influence = self._actual * (self._precision - value + via_numerator)[self._tie] - via_denominator[self._tie]
        trials = effective_rows(self._weights[self._actual])
        return Statistic(value, influence * self._weights / self._tp[-1], "share", trials)

    def within_top(self, k: int) -> tuple[Statistic, Statistic]:
        """Precision and recall among the `k` rows of highest score."""
        counts = np.bincount(self._tie)
        taken = np.clip((k - (counts.cumsum() - counts)) / counts, 0, 1)[self._tie]
        precision = weighted_share(self._actual, self._weights * taken)
        # A review samples only some of the rows tied at the cut-off, so their variance is that of the sample.
        drawn = np.divide(precision.influence, np.sqrt(taken), out=np.zeros(len(taken)), where=taken > 0)
        return Statistic(precision.value, drawn, "share", k), weighted_share(taken, self._weights * self._actual)

    def top(self, k: int, groups: Ints | None) -> TopK:
        precision, recall = (statistic.estimate(groups) for statistic in self.within_top(k))
        return TopK(k=k, share=k / len(self._tie), precision=precision, recall=recall)

    def curves(self, label: str, groups: Ints | None) -> Curves:
        kept = _subsample_curve((self._recall + self._fpr) / 2, np.linspace(0, 1, CURVE_POINTS))
        points = np.column_stack([self._distinct_scores, self._fpr, self._recall, self._precision])[kept].tolist()
        return Curves(
            label=label,
            rate=self._tp[-1],
            roc=[
                RocPoint(threshold=threshold, false_positive_rate=x, true_positive_rate=y)
                for threshold, x, y, _ in points
            ],
            precision_recall=[
                PrecisionRecallPoint(threshold=threshold, recall=x, precision=y) for threshold, _, x, y in points
            ],
            calibration=self._calibration(groups),
        )

    def table(self, in_sample: bool, amounts: AmountTable | None) -> ScoreTable:
        thresholds = np.append((self._distinct_scores[:-1] + self._distinct_scores[1:]) / 2, 0.0)
        kept = _subsample_curve(self._flagged, np.geomspace(1e-4, 1, SCORE_STEPS))
        points = np.column_stack([self._distinct_scores, thresholds, self._flagged / self._flagged[-1], self._recall])
        steps = [
            ScoreStep(score=score, threshold=threshold, share=share, recall=recall)
            for score, threshold, share, recall in points[kept]
        ]
        return ScoreTable(in_sample=in_sample, rate=self._tp[-1] / self._flagged[-1], steps=steps, amounts=amounts)

    def _calibration(self, groups: Ints | None) -> list[CalibrationPoint]:
        count = len(self._tie)
        edges = CALIBRATION_EDGES[(1 - CALIBRATION_EDGES) * count >= ROWS_PER_BIN]
        if count < 10 * ROWS_PER_BIN:
            edges = np.linspace(0, 1, count // ROWS_PER_BIN + 1)[1:-1]
        bin_index = np.searchsorted(np.quantile(self._scores, edges), self._scores)
        return [
            CalibrationPoint(
                predicted=np.average(self._scores[rows], weights=self._weights[rows]),
                observed=weighted_share(self._actual[rows], self._weights[rows]).estimate(
                    None if groups is None else groups[rows]
                ),
                rows=len(rows),
            )
            for index in range(len(edges) + 1)
            if len(rows := np.flatnonzero(bin_index == index))
        ]


def rank(actual: Flags, scores: Floats, weights: Floats) -> Ranking | None:
    return Ranking(actual, scores, weights) if 0 < np.count_nonzero(actual) < len(actual) else None


def _subsample_curve(increasing: Floats, grid: Floats) -> Ints:
    """The positions to keep: all if they are few, else the first past each grid value and both ends of a jump."""
    if len(increasing) <= len(grid):
        return np.arange(len(increasing))
    after = np.searchsorted(increasing, grid)
    jumps = after[np.flatnonzero(np.diff(after) == 0)] - 1
    return np.unique(np.clip([*after, *jumps, len(increasing) - 1], 0, len(increasing) - 1))
