"""Answers that were served, against what happened afterwards."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess import diagnostics
from plaintree.assess.metrics import all_scores, measure
from plaintree.assess.validation import HeldOut, ScoringOptions, with_baseline
from plaintree.errors import Fault, Notice
from plaintree.model.assessment import Estimate, Measurements
from plaintree.model.integrity import LARGEST
from plaintree.model.model import Model
from plaintree.resampling.folds import Fold
from plaintree.table.cells import series_of
from plaintree.table.dataset import Dataset
from plaintree.table.features import Target, label_text
from plaintree.table.schema import Schema
from plaintree.table.table import Table
from plaintree.table.targets import encode_target


class Judged(NamedTuple):
    answer: dict[str, Any]
    actual: Floats
    """A row of `Dataset.y`."""


def read_outcomes(schema: Schema, outcomes: Sequence[dict[str, Any]]) -> tuple[Floats, list[Fault]]:
    """Outcomes keyed by target, as `Dataset.y` holds them; NaN where one cannot be read."""
    if not outcomes:
        return np.empty((0, len(schema.target.names))), []
    columns = {name: series_of([outcome.get(name) for outcome in outcomes]) for name in schema.target.names}
    y, faults = encode_target(schema, Table(columns))
    too_large = np.flatnonzero((np.abs(y) > LARGEST**0.5).any(axis=1))
    y[too_large] = np.nan
    return y, faults + [Fault(row=row, message="The number is too large.") for row in too_large.tolist()]


def measure_served(model: Model, rows: Sequence[Judged]) -> tuple[Measurements, list[Notice]]:
    """The baseline is the outcomes' own average."""
    held, baseline = _held_out(model, rows, model)
    found = measure(held, baseline, "served rows with an outcome")
    warnings = [*diagnostics.check_skill(held, baseline), *diagnostics.check_rare_classes(held.truth)]
    if model.schema.target.classes and (held.truth.y == held.truth.y[0]).all():
        message = "All outcomes are the same. A row without one counts for nothing, so post the other classes too."
        warnings = [Notice(code="one_outcome", message=message)]
    return found, warnings


def compare_served(
    model: Model, other: Model, pairs: Sequence[tuple[Judged, Judged]]
) -> dict[str, dict[str, Estimate]]:
    """The metrics of each on the same rows, as `own` and `other`, and their paired `difference`."""
    own, others = {}, {}
    if pairs and model.schema.target.kind == other.schema.target.kind:
        firsts, seconds = zip(*pairs, strict=True)
        own, others = all_scores(*_held_out(model, firsts, model)), all_scores(*_held_out(other, seconds, model))
    sides = {"own": own, "other": others, "difference": {k: others[k] - own[k] for k in own if k in others}}
    return {side: {name: score.estimate(None) for name, score in scores.items()} for side, scores in sides.items()}


def _held_out(model: Model, rows: Sequence[Judged], standard: Model) -> tuple[HeldOut, HeldOut]:
    """`standard` says which class is positive and what mistakes cost, so that two models are judged alike."""
    target, count = model.schema.target, len(rows)
    standard = standard if standard.schema.target == target else model
    y, outputs = np.array([row.actual for row in rows]), np.array([_outputs(target, row.answer) for row in rows])
    truth = Dataset(model.schema, np.empty((count, 0)), y, np.ones(count), standard.costs)
    positive, everything = standard.assessment.positive, np.arange(count)
    focus = ScoringOptions(None if positive is None else target.classes[0].index(positive))
    return with_baseline(model, truth, [Fold(everything, everything)], outputs, focus)


def _outputs(target: Target, answer: dict[str, Any]) -> list[float]:
    """The model's outputs, back from an answer."""
    value = answer["prediction" if target.kind == "numbers" else "probabilities"]
    if target.kind == "classes":
        return [value[label_text(label)] for label in target.classes[0]]
    if target.kind == "flags":
        return [value[name][label_text(yes)] for name, (_, yes) in zip(target.names, target.classes, strict=True)]
    return [value[name] for name in target.names] if isinstance(value, dict) else [value]
