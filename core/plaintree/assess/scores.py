"""Metrics from held-out predictions."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.estimates import Measured, average, mean_of, saving, share_of
from plaintree.assess.ranking import Ranking, rank
from plaintree.table.dataset import Dataset

UNITLESS = ("accuracy", "auc", "average_precision", "brier", "r2", "skill")
"""The metrics that are averaged over several targets."""


@dataclass(frozen=True)
class Focus:
    """What the user looks for among classes."""

    positive: int | None = None
    top_k: float | None = None
    """A number of rows or, below 1, a share of them."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What was predicted for rows that had not been seen."""

    truth: Dataset
    """Those rows, without their features."""
    folds: Ints
    outputs: Floats
    decisions: Floats
    focus: Focus

    def probabilities(self, index: int) -> Floats:
        if self.truth.schema.target.kind == "classes":
            return self.outputs
        return np.column_stack([1 - self.outputs[:, index], self.outputs[:, index]])

    def ranking(self, index: int, label: int) -> Ranking | None:
        if (index, label) not in self._rankings:
            scores = self.probabilities(index)[:, label]
            self._rankings[index, label] = rank(self.truth.y[:, index] == label, scores, self.truth.weights)
        return self._rankings[index, label]

    @property
    def positive(self) -> int | None:
        return 1 if self.truth.schema.target.kind == "flags" else self.focus.positive

    def count_of(self, top_k: float) -> int:
        return min(self.truth.n_rows, max(1, round(top_k * self.truth.n_rows if top_k < 1 else top_k)))

    @cached_property
    def _rankings(self) -> dict[tuple[int, int], Ranking | None]:
        return {}


def target_scores(held: HeldOut, index: int, baseline: HeldOut | None = None) -> dict[str, Measured]:
    """The metrics of one target; given the predictions of the average, `skill` too."""
    is_number = held.truth.schema.target.kind == "numbers"
    scores = (_number_scores if is_number else _class_scores)(held, index)
    if baseline and (reference := _squared_error(baseline, index)).value:
        scores["skill"] = saving(_squared_error(held, index), reference)
    return scores


def overall(each: list[dict[str, Measured]]) -> dict[str, Measured]:
    if len(each) == 1:
        return each[0]
    return {name: average(parts) for name in UNITLESS if (parts := [of[name] for of in each if name in of])}


def all_scores(held: HeldOut, baseline: HeldOut) -> dict[str, Measured]:
    return overall([target_scores(held, index, baseline) for index in range(held.truth.y.shape[1])])


def count_confusion(truth: Dataset, decisions: Floats, index: int = 0) -> Floats:
    """(actual, predicted), by weight."""
    count = len(truth.schema.target.classes[index])
    cells = (truth.y[:, index] * count + decisions[:, index]).astype(np.int64)
    return np.asarray(np.bincount(cells, truth.weights, count**2), np.float64).reshape(count, count)


def _squared_error(held: HeldOut, index: int) -> Measured:
    """For classes, the Brier score."""
    actual = held.truth.y[:, index]
    if held.truth.schema.target.kind == "numbers":
        return mean_of((held.outputs[:, index] - actual) ** 2, held.truth.weights, "positive")
    probabilities = held.probabilities(index)
    count = probabilities.shape[1]
    errors = ((probabilities - (actual[:, None] == np.arange(count))) ** 2).sum(axis=1)
    return mean_of(errors / 2 if count == 2 else errors, held.truth.weights, "positive")


def _number_scores(held: HeldOut, index: int) -> dict[str, Measured]:
    actual, weights, squared = held.truth.y[:, index], held.truth.weights, _squared_error(held, index)
    root, shifted = math.sqrt(squared.value), actual - actual[0]
    scores = {
        "rmse": Measured(root, squared.influence / (2 * root or 1), "positive"),
        "mae": mean_of(np.abs(held.outputs[:, index] - actual), weights, "positive"),
    }
    variance = mean_of((shifted - np.average(shifted, weights=weights)) ** 2, weights)
    return scores | ({"r2": saving(squared, variance)} if variance.value else {})


def _class_scores(held: HeldOut, index: int) -> dict[str, Measured]:
    truth, probabilities = held.truth, held.probabilities(index)
    actual, decided = truth.y[:, index].astype(np.int64), held.decisions[:, index].astype(np.int64)
    scores = {"accuracy": share_of(actual == decided, truth.weights), "brier": _squared_error(held, index)}
    labels = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    if areas := [area for k in labels if (area := _auc(held, actual == k, probabilities[:, k]))]:
        scores["auc"] = average(areas)
    if truth.costs is not None:
        scores["mean_cost"] = mean_of(truth.costs[actual, decided], truth.weights, "positive")
    if held.positive is not None and (ranking := held.ranking(index, held.positive)):
        scores["average_precision"] = ranking.average_precision()
        scores["mean_score"] = mean_of(probabilities[:, held.positive], truth.weights, "positive")
        if held.focus.top_k:
            scores["precision_at_k"], scores["recall_at_k"] = ranking.within_top(held.count_of(held.focus.top_k))
    return scores


def _auc(held: HeldOut, actual: Flags, scores: Floats) -> Measured | None:
    """Within folds where it can be: pooling compares scores of different models, and reads below 0.5 for a constant."""
    weights, influence, areas = held.truth.weights, np.zeros(len(actual)), []
    for fold in range(held.folds.max() + 1):
        rows = np.flatnonzero(held.folds == fold)
        if ranking := rank(actual[rows], scores[rows], weights[rows]):
            areas.append(area := ranking.auc())
            influence[rows] = area.influence
    if not areas:
        return pooled.auc() if (pooled := rank(actual, scores, weights)) else None
    value, trials = float(np.mean([area.value for area in areas])), sum(area.trials for area in areas)
    return replace(areas[0], value=value, influence=influence / len(areas), trials=trials)
