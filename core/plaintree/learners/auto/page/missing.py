"""Amounts for the missing values that training had too few of to learn from: those that keep the mean answer.

A rule sends such a value down its larger branch, and an average of log-odds is no average of chances. Without this, an
empty field could clear every fraud, or flag every payment.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.page.variables import MIN_MISSING
from plaintree.model.model import Model
from plaintree.model.page import Group, Line, Subject
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

SAMPLED_ROWS = 2000
NOTABLE = 0.25
"""A shift that earns a line of its own: in log-odds, the logarithm of a factor, or the target's standard deviations."""
CLOSE = 0.3
"""A group's amount serves for missing labels within this many standard deviations of the line, if that is not notable.
"Any other" can then stand for unseen labels too."""


def with_ordinary_missing(
    model: Model, lines: Sequence[Line], dataset: Dataset, rounded: Callable[[Floats], Floats], room: int
) -> list[Line]:
    """`model` has these lines. Up to `room` lines are added, for features that only rules name."""
    schema, sample, by_subject = model.schema, dataset.sample(SAMPLED_ROWS), {line.subject: line for line in lines}
    x, weights = np.array(sample.x, order="C"), sample.weights / sample.weights.sum()
    usual = weights @ model.linked(model.only_tree.outputs(x))
    notable = NOTABLE * (sample.y.std(axis=0) if model.link == "identity" else 1)

    # The class without points keeps none.
    reference = np.abs(np.vstack([model.only_tree.values, model.only_tree.arrays.coefficients])).sum(axis=0).argmin()

    def shift_without(feature: int) -> Floats:
        columns = [feature, schema.code_feature(feature) or feature]
        if np.count_nonzero(np.isnan(dataset.x[:, columns[1]])) >= MIN_MISSING:
            return np.zeros(len(usual))
        x[:, columns] = np.nan
        shift = _shift_to_mean(model, model.only_tree.outputs(x), weights, usual)
        x[:, columns] = sample.x[:, columns]
        return shift - float(shift[reference]) if model.link == "softmax" else shift

    shifts = {
        feature: shift_without(feature) for feature in sorted({schema.owners[own] for own in model.used_features})
    }
    for pair in (line for line in lines if line.subject.operator):
        features = pair.subject.feature, pair.subject.second
        shared = min((shifts[own] for own in features if Subject(own) not in by_subject), key=lambda own: own @ own)
        by_subject[pair.subject] = replace(pair, missing=rounded((pair.missing + shared)[None])[0])
        shifts |= {own: shifts[own] - shared for own in features}
    added: list[tuple[float, Line]] = []
    for feature, shift in shifts.items():
        line = by_subject.get(Subject(feature))
        if line:
            missing = rounded((line.missing + shift)[None])[0]
            if not len(line.knots):
                nearest = min((own for _, own in line.groups), key=lambda own: np.abs(own - missing).sum())
                tolerance = np.minimum(CLOSE * line.scores(schema, sample.x).std(axis=0), notable / 2)
                missing = nearest if (np.abs(nearest - missing) <= tolerance).all() else missing
            by_subject[line.subject] = replace(line, missing=missing)
        elif (size := float((np.abs(shift) / (notable + 1e-300)).max())) > 1:
            added.append((size, _only_missing(schema, feature, rounded(shift[None])[0])))
    return [*by_subject.values(), *(line for _, line in sorted(added, key=lambda pair: -pair[0])[:room])]


def _shift_to_mean(model: Model, scores: Floats, weights: Floats, mean: Floats) -> Floats:
    """What to add to every row's scores so that the outputs have this mean."""
    if model.link == "identity":
        return np.asarray(mean - weights @ scores)
    shift = np.zeros(len(mean))
    for _ in range(50):
        outputs = model.linked(scores + shift)
        found = weights @ outputs
        step = np.log(mean + 1e-12) - np.log(found + 1e-12)
        if np.abs(step).max() < 1e-3:
            break
        if model.link == "softmax":  # Newton's step, since chances near 0 and 1 hardly move.
            slopes = np.diag(found * (1 + 1e-6) + 1e-12) - outputs.T * weights @ outputs
            step = np.linalg.solve(slopes, mean - found)
            step /= max(np.ptp(step) / 2, 1)
        shift += step
    return shift


def _only_missing(schema: Schema, feature: int, missing: Floats) -> Line:
    labels = schema.features[feature].levels
    knots, codes = np.zeros(0 if labels else 1), tuple(range(len(labels or schema.features[feature].codes)))
    groups = [Group(codes, 0 * missing)] if codes else []
    return Line(Subject(feature), knots, np.zeros((len(knots), len(missing))), groups, missing)
