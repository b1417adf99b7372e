"""Metrics, confusion matrices, curves and residuals from held-out predictions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from plaintree.arrays import Flags, Floats
from plaintree.assess.estimates import Statistic, macro_average, skill_score, weighted_mean, weighted_share
from plaintree.assess.ranking import rank
from plaintree.assess.validation import HeldOut
from plaintree.learners.common.rounding import round_within
from plaintree.model.assessment import (
    Assessment,
    Metrics,
    Performance,
    ResidualBin,
    ResidualPoint,
    Residuals,
)
from plaintree.resampling.losses import row_losses, weighted_quantile
from plaintree.table.dataset import Dataset
from plaintree.table.schema import label_text

UNITLESS = ("accuracy", "auc", "average_precision", "brier", "r2", "skill")
"""The metrics that are averaged over several targets."""
_LOSS_SCORES = {"quantile": "pinball_loss", "poisson": "poisson_deviance"}
TOP_K_SHARES = (0.01, 0.05, 0.1)
CLASSES_WITH_CURVES = 10
RESIDUAL_LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
RESIDUAL_BINS = 30
RESIDUAL_POINTS, ROWS_PER_POINT = 40, 10
MIN_SUMMARY_ROWS = 3
"""A stored model holds no row's values, so no mean of fewer rows than these."""


def target_scores(held: HeldOut, index: int, baseline: HeldOut | None = None) -> dict[str, Statistic]:
    """The metrics of one target. `skill` is among them only if `baseline` is given."""
    is_number = held.truth.schema.target.kind == "numbers"
    scores = (_number_scores if is_number else _class_scores)(held, index)
    if baseline and (reference := _loss(baseline, index)).value:
        scores["skill"] = skill_score(_loss(held, index), reference)
    return scores


def average_over_targets(per_target: list[dict[str, Statistic]]) -> dict[str, Statistic]:
    if len(per_target) == 1:
        return per_target[0]
    return {
        name: macro_average(parts)
        for name in UNITLESS
        if (parts := [scores[name] for scores in per_target if name in scores])
    }


def all_scores(held: HeldOut, baseline: HeldOut) -> dict[str, Statistic]:
    return average_over_targets([target_scores(held, index, baseline) for index in range(held.truth.y.shape[1])])


def confusion_matrix(truth: Dataset, decisions: Floats, index: int = 0) -> Floats:
    """(actual, predicted), by weight."""
    count = len(truth.schema.target.classes[index])
    cells = (truth.y[:, index] * count + decisions[:, index]).astype(np.int64)
    return np.asarray(np.bincount(cells, truth.weights, count**2), np.float64).reshape(count, count)


def _loss(held: HeldOut, index: int) -> Statistic:
    if held.truth.schema.target.loss == "squared":
        return _squared_error(held, index)
    return weighted_mean(row_losses(held.truth, held.outputs)[:, index], held.truth.weights, "positive")


def _squared_error(held: HeldOut, index: int) -> Statistic:
    """For classes, the Brier score."""
    actual = held.truth.y[:, index]
    if held.truth.schema.target.kind == "numbers":
        return weighted_mean((held.outputs[:, index] - actual) ** 2, held.truth.weights, "positive")
    probabilities = held.probabilities(index)
    count = probabilities.shape[1]
    errors = ((probabilities - (actual[:, None] == np.arange(count))) ** 2).sum(axis=1)
    return weighted_mean(errors / 2 if count == 2 else errors, held.truth.weights, "positive")


def _number_scores(held: HeldOut, index: int) -> dict[str, Statistic]:
    actual, weights, squared = held.truth.y[:, index], held.truth.weights, _squared_error(held, index)
    root, shifted = math.sqrt(squared.value), actual - actual[0]
    scores = {
        "rmse": Statistic(root, squared.influence / (2 * root or 1), "positive"),
        "mae": weighted_mean(np.abs(held.outputs[:, index] - actual), weights, "positive"),
    }
    if (target := held.truth.schema.target).loss in _LOSS_SCORES:
        scores[_LOSS_SCORES[target.loss]] = _loss(held, index)
    if target.level:  # A quantile does not aim at the mean, so R² would hold its very purpose against it.
        shares = {"share_below": actual < held.outputs[:, index], "share_above": actual > held.outputs[:, index]}
        return scores | {name: weighted_share(rows, weights) for name, rows in shares.items()}
    variance = weighted_mean((shifted - np.average(shifted, weights=weights)) ** 2, weights)
    return scores | ({"r2": skill_score(squared, variance)} if variance.value else {})


def _class_scores(held: HeldOut, index: int) -> dict[str, Statistic]:
    truth, probabilities = held.truth, held.probabilities(index)
    actual, decided = truth.y[:, index].astype(np.int64), held.decisions[:, index].astype(np.int64)
    scores = {"accuracy": weighted_share(actual == decided, truth.weights), "brier": _squared_error(held, index)}
    labels = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    if areas := [area for k in labels if (area := _auc(held, actual == k, probabilities[:, k]))]:
        scores["auc"] = macro_average(areas)
    if truth.costs is not None:
        scores["mean_cost"] = weighted_mean(truth.costs[actual, decided], truth.weights, "positive")
    if held.positive is not None and (ranking := held.ranking(index, held.positive)):
        scores["average_precision"] = ranking.average_precision()
        scores["mean_score"] = weighted_mean(probabilities[:, held.positive], truth.weights, "positive")
        if held.scoring.top_k:
            scores["precision_at_k"], scores["recall_at_k"] = ranking.within_top(held.top_k_rows(held.scoring.top_k))
    return scores


def _auc(held: HeldOut, actual: Flags, scores: Floats) -> Statistic | None:
    """The mean AUC within folds, if possible. Pooling mixes different models' scores, and puts a constant below 0.5."""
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


def measure(held: HeldOut, baseline: HeldOut, scheme: str) -> Assessment:
    """Assess held-out predictions, next to those of the baseline."""
    names, classes = held.truth.schema.target.names, held.truth.schema.target.classes
    scores = [target_scores(held, index, baseline) for index in range(len(names))]
    per_target = [_performance(held, baseline, index, target) for index, target in enumerate(scores)]
    if len(per_target) == 1:
        positive = None if held.scoring.positive is None else classes[0][held.scoring.positive]
        facts = {
            "positive": positive,
            "statistic": target.statistic if (target := held.truth.schema.target).level else None,
        }
        return Assessment(**dict(per_target[0]), **facts, scheme=scheme, rows=held.truth.n_rows)
    metrics = {name: score.estimate(held.truth.groups) for name, score in average_over_targets(scores).items()}
    targets = dict(zip(names, per_target, strict=True))
    return Assessment(metrics=metrics, targets=targets, scheme=scheme, rows=held.truth.n_rows)


def headline_metrics(assessment: Assessment, folds: int) -> Metrics:
    """The point estimates of an assessment, without intervals or curves."""

    def values(performance: Performance) -> dict[str, Any]:
        scores = {name: estimate.value for name, estimate in performance.metrics.items()}
        return scores | {"confusion": performance.confusion, "baseline": performance.baseline or None}

    targets = {name: values(performance) for name, performance in (assessment.targets or {}).items()} or None
    summary = {"scheme": assessment.scheme, "folds": folds, "rows": assessment.rows, "targets": targets}
    return Metrics.model_validate(
        values(assessment) | summary | {"positive": assessment.positive, "statistic": assessment.statistic}
    )


def _performance(held: HeldOut, baseline: HeldOut, index: int, scores: dict[str, Statistic]) -> Performance:
    is_number = held.truth.schema.target.kind == "numbers"
    return Performance(
        metrics={name: score.estimate(held.truth.groups) for name, score in scores.items()},
        baseline={name: score.value for name, score in target_scores(baseline, index).items()},
        **({"residuals": _residuals(held, index)} if is_number else _class_performance(held, index)),
    )


def _class_performance(held: HeldOut, index: int) -> dict[str, Any]:
    labels, groups = [label_text(label) for label in held.truth.schema.target.classes[index]], held.truth.groups
    counts = confusion_matrix(held.truth, held.decisions, index)
    largest = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:CLASSES_WITH_CURVES]).tolist()
    with_curves = largest if held.positive is None else [held.positive]
    fields: dict[str, Any] = {
        "confusion": {a: dict(zip(labels, row, strict=True)) for a, row in zip(labels, counts.tolist(), strict=True)},
        "curves": [ranking.curves(labels[k], groups) for k in with_curves if (ranking := held.ranking(index, k))],
    }
    if held.positive is not None and (ranking := held.ranking(index, held.positive)):
        sizes = {held.top_k_rows(top_k) for top_k in (*TOP_K_SHARES, held.scoring.top_k) if top_k}
        fields["top_k"] = [ranking.top(k, groups) for k in sorted(sizes)]
    return fields


def _residuals(held: HeldOut, index: int) -> Residuals:
    actual, predicted, weights = held.truth.y[:, index], held.outputs[:, index], held.truth.weights
    errors = actual - predicted
    levels = [0.005, *RESIDUAL_LEVELS, 0.995]
    # Each is one row's error, from which its target would follow unless it is rounded.
    exact = np.quantile(errors, levels, weights=weights, method="inverted_cdf").tolist()
    lowest, *quantiles, highest = (round_within(error, (exact[-1] - exact[0]) / 500) for error in exact)
    return Residuals(
        mean=weighted_mean(errors, weights).estimate(held.truth.groups),
        quantiles=dict(zip(map(str, RESIDUAL_LEVELS), quantiles, strict=True)),
        histogram=_histogram(errors, lowest, highest),
        points=_points(predicted, errors, weights, held.truth.schema.target.level),
    )


def _points(predicted: Floats, errors: Floats, weights: Floats, level: float | None) -> list[ResidualPoint]:
    if len(errors) < MIN_SUMMARY_ROWS:
        return []
    # Ties are shuffled, since a table's order may follow its target.
    shuffled = np.random.default_rng(0).permutation(len(errors))
    order, points = shuffled[np.argsort(predicted[shuffled], kind="stable")], []
    for rows in np.array_split(order, min(RESIDUAL_POINTS, max(1, len(errors) // ROWS_PER_POINT))):
        centre, error = (float(np.average(values[rows], weights=weights[rows])) for values in (predicted, errors))
        spread = math.sqrt(np.average((errors[rows] - error) ** 2, weights=weights[rows]))
        if level:
            error = round_within(weighted_quantile(errors[rows], weights[rows], level), spread / 20)
        points.append(ResidualPoint(predicted=centre, actual=centre + error, spread=spread, rows=len(rows)))
    return points


def _histogram(errors: Floats, lowest: float, highest: float) -> list[ResidualBin]:
    edges = np.linspace(lowest, highest, min(RESIDUAL_BINS, int(len(errors) ** 0.5)) + 1)
    counts = np.histogram(errors, edges)[0].tolist()
    bins = zip(edges.tolist(), edges[1:].tolist(), counts, strict=False)
    return [ResidualBin(low=low, high=high, rows=rows) for low, high, rows in bins if rows or high > low]
