"""Report on a fit's protected columns, and find the features that stand in for them."""

import math
from collections.abc import Sequence

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.segments import MIN_ROWS, Segments, break_down, count_units, scored_rows, segments_of
from plaintree.assess.validation import ScoringOptions
from plaintree.errors import Notice
from plaintree.model.assessment import Breakdown, StandIn
from plaintree.model.model import HeldOutOutputs, Model
from plaintree.model.page import line_name, used_subjects
from plaintree.table.cells import listed, quoted
from plaintree.table.dataset import Dataset

STAND_IN_BINS, MIN_STRENGTH = 20, 0.1


def check_stand_ins(breakdowns: Sequence[Breakdown]) -> list[Notice]:
    names = {own.column: [stand_in.feature for stand_in in own.stand_ins] for own in breakdowns if own.stand_ins}
    return [
        Notice(
            code="stand_in",
            message=f"The model uses {listed(features)}, which may stand in for the protected {quoted(column)}. The "
            "report says how far. To leave a column out, list it in `ignore`.",
        )
        for column, features in names.items()
    ]


def protected_breakdowns(model: Model, dataset: Dataset, scoring: ScoringOptions) -> list[Breakdown]:
    """On the rows that the fit of this `dataset` held out or, if there are none, on its training rows."""
    assert dataset.rows is not None
    scored = model.held_out or HeldOutOutputs(np.arange(dataset.n_rows), model.outputs(dataset.x), 0)
    held, breakdowns = scored_rows(model, dataset, scored, scoring), []
    for column, cells in dataset.protected:
        segments = segments_of(column, cells[dataset.rows])
        facts = {"protected": True, "in_sample": not model.held_out, "stand_ins": stand_ins(model, dataset, segments)}
        breakdowns += [own.model_copy(update=facts) for own in break_down(held, segments.take(scored.rows))]
    return breakdowns


def stand_ins(model: Model, dataset: Dataset, segments: Segments) -> list[StandIn]:
    """The model's features and lines that tell, beyond chance, whether a row is in some segment. Strongest first."""
    segments = segments.pooled()
    schema, weights, n_segments = model.schema, dataset.weights / dataset.weights.sum(), len(segments.labels)
    units, found = count_units(dataset, np.ones(dataset.n_rows, np.bool_)), []
    shares = np.bincount(segments.codes, weights, n_segments)
    sizeable = np.bincount(segments.codes, minlength=n_segments) >= min(MIN_ROWS, dataset.n_rows / 10)
    for subject in used_subjects(model) if n_segments > 1 and sizeable.any() else ():
        values = subject.values(dataset.x)
        if subject.operator or not schema.features[subject.feature].levels:
            values = _binned(values)
        if not subject.operator and (coded := schema.code_feature(subject.feature)):
            values = np.where(np.isnan(values), -1 - dataset.x[:, coded], values)
        distinct, bins = np.unique(values, return_inverse=True)
        joint = np.bincount(bins * n_segments + segments.codes, weights, len(distinct) * n_segments)
        joint = joint.reshape(-1, n_segments)
        explained = ((joint**2 / joint.sum(axis=1, keepdims=True)).sum(axis=0) - shares**2) / (shares - shares**2)
        at, degrees = int(np.where(sizeable, explained, -1).argmax()), len(distinct) - 1
        # Under independence `units * explained` is chi-squared. The margin covers many features and segments.
        if units * explained[at] > degrees + 5 * math.sqrt(2 * degrees) + 10:
            strength = 1 - (1 - explained[at]) * (units - 1) / (units - 1 - degrees)
            if strength >= MIN_STRENGTH:
                name = line_name(schema, subject)
                found.append(StandIn(feature=name, segment=segments.labels[at], strength=round(min(strength, 1), 3)))
    return sorted(found, key=lambda stand_in: -stand_in.strength)


def _binned(values: Floats) -> Floats:
    """A common value is a bin of its own, and so are the values beyond it."""
    if not len(known := values[~np.isnan(values)]):
        return values
    count = min(STAND_IN_BINS, max(3, len(known) // MIN_ROWS))
    edges = np.unique(np.quantile(known, np.arange(1, count) / count, method="inverted_cdf"))
    edges = np.unique([edges, np.nextafter(edges, -np.inf)]) if len(edges) < count - 1 else edges
    return np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
