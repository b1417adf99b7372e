"""Making sure that a report describes the model that is served, which folds only stand in for."""

from collections.abc import Sequence

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.estimates import group_means
from plaintree.assess.metrics import all_scores
from plaintree.assess.validation import ScoringOptions, tested_rows, with_baseline
from plaintree.errors import Notice
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.page import read_page
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import row_losses, target_scales
from plaintree.table.dataset import Dataset

CHECKED_ROWS, MAX_LABELS = 20_000, 60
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


def edited_outputs(edited: Model, trained: Model, dataset: Dataset, folds: Sequence[Fold], outputs: Floats) -> Floats:
    """Held-out outputs for a page that was `edited` after it was `trained` on all rows. `outputs` are the folds'.

    A fold's scores differ from the trained model's by what that one gained from seeing the fold's rows. The edited
    model's scores are charged with this difference, less the part of it that lies in lines and rules that are gone.
    What no start or amount explains comes from other knots and splits. It must not tell apart rows that the edited
    model cannot, which would break their ties by their own targets.
    """
    in_logs, is_merged = edited.link in ("softmax", "exp"), _in_merged_rules(edited, trained, dataset.x)

    def scores(values: Floats) -> Floats:
        return np.log(values.clip(min=1e-300)) if in_logs else values

    pieces = []
    for fold, unseen in zip(folds, np.split(outputs, np.cumsum([len(fold.test) for fold in folds])), strict=False):
        test = dataset.subset(fold.test)
        before, moved = trained.outputs(test.x), scores(edited.outputs(test.x))
        if edited.used_features:
            difference, weights = scores(unseen) - scores(before), test.weights / test.weights.max()
            if edited.link == "softmax":
                weights = weights * (1 + 1e-9 - (before**2).sum(axis=1))
            had, has = (_explained(model, test, difference, weights) for model in (trained, edited))
            rest = difference - had
            if set(edited.used_features) != set(trained.used_features):
                cells = np.nan_to_num(test.x[:, list(edited.used_features)], nan=np.inf)
                groups = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
                rest = group_means(groups, rest, weights)[groups]
            moved = moved + has + rest * ~is_merged[fold.test, None]
        pieces.append(edited.linked(moved) if in_logs else moved)
    moved = np.concatenate(pieces)
    if edited.schema.target.kind == "numbers":
        moved = moved if edited.bounds is None else moved.clip(*edited.bounds.T)
    else:
        moved = moved.clip(0, 1)
        moved = moved if edited.schema.target.kind == "flags" else moved / moved.sum(axis=1, keepdims=True)
    # The folds' models may undo a part of a harmful edit, but no model is better on new rows than on its own.
    rows = tested_rows(folds)
    return edited.outputs(dataset.x[rows]) if _fits_worse(edited, dataset, rows, moved) else moved


def _in_merged_rules(edited: Model, trained: Model, x: Floats) -> Flags:
    """The rows whose rule took over those of a dropped one."""
    before, after = (model.only_tree.leaves(x) - FRACTIONAL for model in (trained, edited))
    pairs = np.unique((after * (size := before.max() + 1) + before)[before > 0])
    return np.asarray(np.bincount(pairs // size, minlength=after.max() + 1)[after] > 1)


def _explained(model: Model, rows: Dataset, values: Floats, weights: Floats) -> Floats:
    """The least-squares fit of `values` by other starts and amounts on the model's page."""
    leaves, roots = model.only_tree.leaves(rows.x) - FRACTIONAL, np.sqrt(weights)[:, None]
    left = values - group_means(leaves, values, weights)[leaves]
    # A fold's model may have grouped the labels in another way.
    lines = [line.ungrouped if len(line.ungrouped.groups) <= MAX_LABELS else line for line in read_page(model).lines]
    if lines:
        design = np.hstack([line.basis.scores(rows.schema, rows.x) for line in lines])
        design -= group_means(leaves, design, weights)[leaves]
        left = left - design @ np.linalg.lstsq(design * roots, left * roots, rcond=1e-9)[0]
    return np.asarray(values - left)


def _fits_worse(model: Model, dataset: Dataset, rows: Ints, outputs: Floats) -> bool:
    sample = dataset.subset(rows)
    excess = row_losses(sample, model.outputs(sample.x)) - row_losses(sample, outputs)
    return bool(sample.weights @ excess @ target_scales(dataset) ** 2 > 0)
