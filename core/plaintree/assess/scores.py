"""Metrics from held-out predictions."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from plaintree.arrays import Floats, Ints
from plaintree.model.metrics import Metrics, Scores
from plaintree.table.features import Target, label_text


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What was predicted for rows that had not been seen."""

    y: Floats
    weights: Floats
    folds: Ints
    outputs: Floats
    decisions: Floats


def measure(target: Target, costs: Floats | None, model: HeldOut, average: HeldOut) -> Metrics:
    """Score a model beside always predicting the training average."""
    each = [_one_target(target, index, costs, model, average) for index in range(len(target.names))]
    if len(each) == 1:
        return each[0]
    unitless = {
        name: float(np.mean(values))
        for name in ("accuracy", "auc", "brier", "r2", "skill")
        if (values := [getattr(of, name) for of in each if getattr(of, name) is not None])
    }
    return Metrics.model_validate(unitless | {"targets": dict(zip(target.names, each, strict=True))})


def _one_target(target: Target, index: int, costs: Floats | None, model: HeldOut, average: HeldOut) -> Metrics:
    confusion = None
    if target.kind == "numbers":
        own, baseline = (_number_scores(held, index) for held in (model, average))
        errors = [(scores.rmse or 0) ** 2 for scores in (own, baseline)]
    else:
        labels = [label_text(label) for label in target.classes[index]]
        counts, baseline_counts = (_confusion(held, index, len(labels)) for held in (model, average))
        own = _class_scores(model, _probabilities(target, model, index), counts, index, costs)
        baseline = _class_scores(average, _probabilities(target, average, index), baseline_counts, index, costs)
        errors = [scores.brier or 0 for scores in (own, baseline)]
        confusion = {
            label: dict(zip(labels, row, strict=True)) for label, row in zip(labels, counts.tolist(), strict=True)
        }
    skill = 1 - errors[0] / errors[1] if errors[1] else None
    return Metrics(**own.model_dump(), skill=skill, confusion=confusion, baseline=baseline)


def _number_scores(held: HeldOut, index: int) -> Scores:
    actual = held.y[:, index]
    errors, shifted = held.outputs[:, index] - actual, actual - actual[0]
    squared = np.average(errors**2, weights=held.weights)
    variance = np.average((shifted - np.average(shifted, weights=held.weights)) ** 2, weights=held.weights)
    return Scores(
        rmse=np.sqrt(squared),
        mae=np.average(np.abs(errors), weights=held.weights),
        r2=1 - squared / variance if variance else None,
    )


def _probabilities(target: Target, held: HeldOut, index: int) -> Floats:
    if target.kind == "classes":
        return held.outputs
    return np.column_stack([1 - held.outputs[:, index], held.outputs[:, index]])


def _confusion(held: HeldOut, index: int, n_classes: int) -> Floats:
    cells = (held.y[:, index] * n_classes + held.decisions[:, index]).astype(np.int64)
    return np.asarray(np.bincount(cells, held.weights, n_classes**2), np.float64).reshape(n_classes, n_classes)


def _class_scores(held: HeldOut, probabilities: Floats, counts: Floats, index: int, costs: Floats | None) -> Scores:
    actual = held.y[:, index, None] == np.arange(len(counts))
    brier = np.average(((probabilities - actual) ** 2).sum(axis=1), weights=held.weights)
    areas = [_auc(held, actual[:, k], probabilities[:, k]) for k in ([1] if len(counts) == 2 else range(len(counts)))]
    known = [area for area in areas if area is not None]
    return Scores(
        accuracy=counts.trace() / counts.sum(),
        auc=float(np.mean(known)) if known else None,
        brier=brier / 2 if len(counts) == 2 else brier,
        mean_cost=None if costs is None else (counts * costs).sum() / counts.sum(),
    )


def _auc(held: HeldOut, actual: np.ndarray, scores: Floats) -> float | None:
    """Within folds where it can be: pooling compares scores of different models, and reads below 0.5 for a constant."""
    parts = [rows for fold in np.unique(held.folds) if 0 < actual[rows := held.folds == fold].mean() < 1]
    if not parts and not 0 < actual.mean() < 1:
        return None
    areas = [
        roc_auc_score(actual[rows], scores[rows], sample_weight=held.weights[rows]) if np.ptp(scores[rows]) else 0.5
        for rows in parts or [np.ones(len(actual), np.bool_)]
    ]
    return float(np.mean(areas))
