"""Held-out predictions as the measured part of a report."""

from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.estimates import Measured, mean_of
from plaintree.assess.scores import HeldOut, count_confusion, overall, target_scores
from plaintree.model.assessment import Assessment, Metrics, Performance, ResidualBin, ResidualPoint, Residuals
from plaintree.table.features import label_text

REVIEWED_SHARES = (0.01, 0.05, 0.1)
CLASSES_WITH_CURVES = 10
RESIDUAL_LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
RESIDUAL_BINS = 30
RESIDUAL_POINTS = 400


def measure(held: HeldOut, baseline: HeldOut, scheme: str) -> Assessment:
    """Score a model beside always predicting the average."""
    names, classes = held.truth.schema.target.names, held.truth.schema.target.classes
    scores = [target_scores(held, index, baseline) for index in range(len(names))]
    each = [_performance(held, baseline, index, own) for index, own in enumerate(scores)]
    if len(each) == 1:
        positive = None if held.focus.positive is None else classes[0][held.focus.positive]
        return Assessment(**dict(each[0]), positive=positive, scheme=scheme, rows=held.truth.n_rows)
    metrics = {name: score.estimate(held.truth.groups) for name, score in overall(scores).items()}
    targets = dict(zip(names, each, strict=True))
    return Assessment(metrics=metrics, targets=targets, scheme=scheme, rows=held.truth.n_rows)


def headline(assessment: Assessment, folds: int) -> Metrics:
    """The values alone."""

    def values(of: Performance) -> dict[str, Any]:
        scores = {name: estimate.value for name, estimate in of.metrics.items()}
        return scores | {"confusion": of.confusion, "baseline": of.baseline or None}

    targets = {name: values(of) for name, of in (assessment.targets or {}).items()} or None
    how = {"scheme": assessment.scheme, "folds": folds, "rows": assessment.rows, "targets": targets}
    return Metrics.model_validate(values(assessment) | how | {"positive": assessment.positive})


def _performance(held: HeldOut, baseline: HeldOut, index: int, scores: dict[str, Measured]) -> Performance:
    truth = held.truth
    return Performance(
        metrics={name: score.estimate(truth.groups) for name, score in scores.items()},
        baseline={name: score.value for name, score in target_scores(baseline, index).items()},
        **({"residuals": _residuals(held, index)} if truth.schema.target.kind == "numbers" else _classes(held, index)),
    )


def _classes(held: HeldOut, index: int) -> dict[str, Any]:
    labels, groups = [label_text(label) for label in held.truth.schema.target.classes[index]], held.truth.groups
    counts = count_confusion(held.truth, held.decisions, index)
    largest = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:CLASSES_WITH_CURVES]).tolist()
    drawn = largest if held.positive is None else [held.positive]
    found: dict[str, Any] = {
        "confusion": {a: dict(zip(labels, row, strict=True)) for a, row in zip(labels, counts.tolist(), strict=True)},
        "curves": [ranking.curves(labels[k], groups) for k in drawn if (ranking := held.ranking(index, k))],
    }
    if held.positive is not None and (ranking := held.ranking(index, held.positive)):
        sizes = {held.count_of(top_k) for top_k in (*REVIEWED_SHARES, held.focus.top_k) if top_k}
        found["top_k"] = [ranking.top(k, groups) for k in sorted(sizes)]
    return found


def _residuals(held: HeldOut, index: int) -> Residuals:
    actual, predicted, weights = held.truth.y[:, index], held.outputs[:, index], held.truth.weights
    errors = actual - predicted
    levels = [0.005, *RESIDUAL_LEVELS, 0.995]
    lowest, *quantiles, highest = np.quantile(errors, levels, weights=weights, method="inverted_cdf").tolist()
    sample = np.random.default_rng(0).choice(len(errors), min(len(errors), RESIDUAL_POINTS), replace=False)
    return Residuals(
        mean=mean_of(errors, weights).estimate(held.truth.groups),
        quantiles=dict(zip(map(str, RESIDUAL_LEVELS), quantiles, strict=True)),
        histogram=_histogram(errors, lowest, highest),
        points=[ResidualPoint(predicted=predicted[row], actual=actual[row]) for row in sample],
    )


def _histogram(errors: Floats, lowest: float, highest: float) -> list[ResidualBin]:
    edges = np.linspace(lowest, highest, min(RESIDUAL_BINS, int(len(errors) ** 0.5)) + 1)
    counts = np.histogram(errors, edges)[0].tolist()
    bins = zip(edges.tolist(), edges[1:].tolist(), counts, strict=False)
    return [ResidualBin(low=low, high=high, rows=rows) for low, high, rows in bins if rows or high > low]
