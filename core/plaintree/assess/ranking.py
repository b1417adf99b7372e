"""How well scores put the rows of one class first."""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.estimates import Measured, effective_rows, share_of
from plaintree.model.assessment import (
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
"""Finer at the top, where the rows of a rare class are."""
ROWS_PER_STRETCH = 20


class Ranking:
    """Rows in steps of equal score, the highest first. Some must be positive and some not."""

    def __init__(self, actual: Flags, scores: Floats, weights: Floats) -> None:
        self._actual, self._scores, self._weights = actual, scores, weights / weights.sum()
        negated, self._step = np.unique(-scores, return_inverse=True)
        self._levels = -negated
        self._hits = np.bincount(self._step, self._weights * actual)
        self._misses = np.bincount(self._step, self._weights * ~actual)
        self._found, self._alarms = self._hits.cumsum(), self._misses.cumsum()
        self._recall, self._fallout = self._found / self._found[-1], self._alarms / self._alarms[-1]
        self._reached = self._found + self._alarms
        self._precision = self._found / self._reached

    def auc(self) -> Measured:
        """With DeLong's influence of each row."""
        positives, negatives = self._found[-1], self._alarms[-1]
        beaten = 1 - self._fallout + self._misses / negatives / 2
        beaten_by = self._recall - self._hits / positives / 2
        area = float((self._hits * beaten).sum() / positives)
        pulls = np.where(
            self._actual, (beaten[self._step] - area) / positives, (beaten_by[self._step] - area) / negatives
        )
        trials = min(effective_rows(self._weights[side]) for side in (self._actual, ~self._actual))
        return Measured(area, pulls * self._weights, "share", trials)

    def average_precision(self) -> Measured:
        value = float((self._hits * self._precision).sum() / self._found[-1])
        # A row also moves the precision at every positive row that is ranked with or below it.
        reach = self._hits / self._reached
        as_hit, as_row = (of[::-1].cumsum()[::-1] for of in (reach, reach * self._precision))
        pulls = self._actual * (self._precision - value + as_hit)[self._step] - as_row[self._step]
        trials = effective_rows(self._weights[self._actual])
        return Measured(value, pulls * self._weights / self._found[-1], "share", trials)

    def within_top(self, k: int) -> tuple[Measured, Measured]:
        """Precision and recall among the `k` rows of highest score."""
        counts = np.bincount(self._step)
        taken = np.clip((k - (counts.cumsum() - counts)) / counts, 0, 1)[self._step]
        precision = share_of(self._actual, self._weights * taken)
        # Tied rows are many, but a review draws only its share of them.
        drawn = np.divide(precision.influence, np.sqrt(taken), out=np.zeros(len(taken)), where=taken > 0)
        return Measured(precision.value, drawn, "share", k), share_of(taken, self._weights * self._actual)

    def top(self, k: int, groups: Ints | None) -> TopK:
        precision, recall = (of.estimate(groups) for of in self.within_top(k))
        return TopK(k=k, share=k / len(self._step), precision=precision, recall=recall)

    def curves(self, label: str, groups: Ints | None) -> Curves:
        shown = _thinned((self._recall + self._fallout) / 2, np.linspace(0, 1, CURVE_POINTS))
        points = np.column_stack([self._levels, self._fallout, self._recall, self._precision])[shown].tolist()
        return Curves(
            label=label,
            rate=self._found[-1],
            roc=[RocPoint(threshold=at, false_positive_rate=x, true_positive_rate=y) for at, x, y, _ in points],
            precision_recall=[PrecisionRecallPoint(threshold=at, recall=x, precision=y) for at, _, x, y in points],
            calibration=self._calibration(groups),
        )

    def table(self, in_sample: bool) -> ScoreTable:
        thresholds = np.append((self._levels[:-1] + self._levels[1:]) / 2, 0.0)
        shown = _thinned(self._reached, np.geomspace(1e-4, 1, SCORE_STEPS))
        rows = np.column_stack([self._levels, thresholds, self._reached / self._reached[-1], self._recall])[shown]
        steps = [ScoreStep(score=score, threshold=at, share=share, recall=recall) for score, at, share, recall in rows]
        return ScoreTable(in_sample=in_sample, rate=self._found[-1] / self._reached[-1], steps=steps)

    def _calibration(self, groups: Ints | None) -> list[CalibrationPoint]:
        count = len(self._step)
        edges = CALIBRATION_EDGES[(1 - CALIBRATION_EDGES) * count >= ROWS_PER_STRETCH]
        if count < 10 * ROWS_PER_STRETCH:
            edges = np.linspace(0, 1, count // ROWS_PER_STRETCH + 1)[1:-1]
        stretch = np.searchsorted(np.quantile(self._scores, edges), self._scores)
        return [
            CalibrationPoint(
                predicted=np.average(self._scores[rows], weights=self._weights[rows]),
                observed=share_of(self._actual[rows], self._weights[rows]).estimate(
                    None if groups is None else groups[rows]
                ),
                rows=len(rows),
            )
            for index in range(len(edges) + 1)
            if len(rows := np.flatnonzero(stretch == index))
        ]


def rank(actual: Flags, scores: Floats, weights: Floats) -> Ranking | None:
    return Ranking(actual, scores, weights) if 0 < np.count_nonzero(actual) < len(actual) else None


def _thinned(rising: Floats, marks: Floats) -> Ints:
    """Every position if they are few, or else those on either side of each mark."""
    if len(rising) <= len(marks):
        return np.arange(len(rising))
    after = np.searchsorted(rising, marks)
    jumps = after[np.flatnonzero(np.diff(after) == 0)] - 1
    return np.unique(np.clip([*after, *jumps, len(rising) - 1], 0, len(rising) - 1))
