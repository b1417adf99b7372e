"""Making sure that a report describes the model that is served, which folds only stand in for."""

from collections.abc import Sequence

from plaintree.arrays import Floats, Ints
from plaintree.assess.metrics import all_scores
from plaintree.assess.validation import ScoringOptions, tested_rows, with_baseline
from plaintree.errors import Notice
from plaintree.model.model import Model
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import squared_errors, target_scales
from plaintree.table.dataset import Dataset

CHECKED_ROWS = 20_000
CLEARLY_WORSE = 0.03
"""In skill, AUC or accuracy. A model normally does better on its own rows, so this needs no allowance for chance."""


def served_outputs(
    model: Model, dataset: Dataset, folds: Sequence[Fold], outputs: Floats, scoring: ScoringOptions
) -> tuple[Floats, list[Notice]]:
    """The outputs by which to judge `model`: the folds' `outputs`, unless their models were better than it can be."""
    if not model.used_features:
        return with_baseline(model, dataset, folds, outputs, scoring)[1].outputs, []
    rows = tested_rows(folds)
    step = 1 + len(rows) // CHECKED_ROWS
    if not _fits_worse(model, dataset, rows[::step], outputs[::step]):
        return outputs, []
    own = model.outputs(dataset.x[rows])
    reported, served = (all_scores(*with_baseline(model, dataset, folds, side, scoring)) for side in (outputs, own))
    gaps = [reported[name].value - served[name].value for name in ("skill", "auc", "accuracy") if name in served]
    if max(gaps, default=0) <= CLEARLY_WORSE:
        return outputs, []
    message = (
        "This model does worse on its own training rows than the folds' models did on held-out rows. The metrics are "
        "therefore its own on those rows, and on new rows it may do worse still. Try another `seed` or algorithm."
    )
    return own, [Notice(code="worse_than_folds", message=message)]


def _fits_worse(model: Model, dataset: Dataset, rows: Ints, outputs: Floats) -> bool:
    sample = dataset.subset(rows)
    excess = squared_errors(sample, model.outputs(sample.x)) - squared_errors(sample, outputs)
    return bool(sample.weights @ excess @ target_scales(dataset) ** 2 > 0)
