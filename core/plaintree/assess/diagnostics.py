"""Checks that warn of a model that should not be trusted: its size, its skill, rare classes and leakage."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from plaintree.arrays import Flags, Floats
from plaintree.assess.estimates import ONE_SIDED_95, skill_score, weighted_mean
from plaintree.assess.metrics import all_scores
from plaintree.assess.validation import HELD_OUT_ROWS, HeldOut
from plaintree.errors import Notice
from plaintree.learners.common.base import LearnerSettings
from plaintree.learners.common.columns import ROW_MASK, sort_columns
from plaintree.model.assessment import ForecastQuality
from plaintree.model.model import Model
from plaintree.resampling.losses import row_losses, target_scales
from plaintree.table.cells import counted, listed, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Target, label_text

READABLE_LEAVES = 100
MIN_ROWS = 10
THIN_REMEDIES = {"min_samples_leaf": "raise `min_samples_leaf`", "max_leaves": "lower `max_leaves`"}
LEAKAGE_R2 = 0.96
PRESENCE_R2, PRESENCE_MISSES, PRESENCE_CHANCE = 0.5, 0.15, 1e-6
"""Having a value must explain so much of an outcome, or leave only this share of the other outcomes."""
DEFAULT_FOUND = 0.7
"""An honest feature may well be sure of some rows of an outcome, so leaving a default must mark most of them."""
MIN_REVEALING_ROWS, MAX_REVEALING_SHARE = 5, 0.5
USEFUL_QUANTILES, USEFUL_AUC = 0.95, 0.6
LEAKAGE_FEATURES, MIN_LEAKAGE_ROWS, MAX_LEAKAGE_ROWS = 3, 50, 50_000


def check_size(model: Model, settings: LearnerSettings) -> list[Notice]:
    if not model.used_features:
        message = (
            "The model gives every row the same answer: no split helped enough, or there were too few rows for one."
        )
        return [Notice(code="no_skill", message=message)]
    if len(model.trees) > 1:
        return []
    tree, notices = model.only_tree, []
    if tree.n_leaves > READABLE_LEAVES:
        message = f"The tree has {tree.n_leaves:,} rules, more than a person will read. Limit its size for fewer."
        notices.append(Notice(code="large_tree", message=message))
    rows = tree.nodes["rows"][tree.is_leaf]
    if thin := np.count_nonzero((rows > 0) & (rows < MIN_ROWS)):
        remedies = (remedy for name, remedy in THIN_REMEDIES.items() if name in type(settings).model_fields)
        remedy = next(remedies, "choose an algorithm that prunes")
        message = (
            f"{thin:,} of {counted(tree.n_leaves, 'rule')} {'rests' if thin == 1 else 'rest'} on fewer than {MIN_ROWS} "
            f"training rows, so what is predicted there may be chance. Add rows, or {remedy}."
        )
        notices.append(Notice(code="thin_rules", message=message))
    return notices


def check_skill(
    held: HeldOut, baseline: HeldOut, forecast: ForecastQuality | None = None, rows: str = HELD_OUT_ROWS
) -> list[Notice]:
    """A paired test of the losses, in which a group of rows counts as one observation. `rows` names them."""
    truth, scales = held.truth, target_scales(held.truth) ** 2
    loss, reference = (
        weighted_mean(row_losses(truth, side.outputs) @ scales, truth.weights) for side in (held, baseline)
    )
    if reference.value:
        skill = skill_score(loss, reference)
        if skill.value > ONE_SIDED_95 * skill.standard_error(truth.groups) + 1e-12:
            return []
    message = (
        f"On {rows} this model is not measurably better than always predicting the "
        f"{truth.schema.target.statistic}. Do not rely on it"
    )
    if (auc := all_scores(held, baseline).get("auc")) and (auc.estimate(truth.groups).low or 0) > USEFUL_AUC:
        message += f" for chances. It does rank the rows usefully, with an AUC of {auc.value:.2f}"
    elif forecast and forecast.pinball.value < USEFUL_QUANTILES * forecast.baseline_pinball:
        gain = 1 - forecast.pinball.value / forecast.baseline_pinball
        message += f" for one number. Its quantiles did better: {gain:.0%} less loss than the same ones for every row"
    return [Notice(code="no_skill", message=f"{message}.")]


def check_rare_classes(tested: Dataset, rows: str = HELD_OUT_ROWS) -> list[Notice]:
    target, rare = tested.schema.target, []
    for name, labels, column in zip(target.names, target.classes, tested.y.T, strict=False):
        counts = np.bincount(column.astype(np.int64), minlength=len(labels))
        prefix = f"{name}: " if target.kind == "flags" else ""
        rare += [prefix + label_text(labels[k]) for k in np.flatnonzero(counts < MIN_ROWS)]
    if not rare:
        return []
    remedy = "Add such rows, or merge rare classes." if rows == HELD_OUT_ROWS else "Measure it on more of them."
    message = (
        f"Fewer than {MIN_ROWS} {rows} belong to {'each of ' * (len(rare) > 1)}{listed(rare)}, which is too few "
        f"to tell how well the model finds them. {remedy}"
    )
    return [Notice(code="rare_class", message=message)]


def check_leakage(model: Model, dataset: Dataset) -> list[Notice]:
    if dataset.n_rows < MIN_LEAKAGE_ROWS:
        return []
    by_presence = dict(_leaks_by_default(dataset)) | dict(_leaks_by_presence(dataset))
    by_value = [notice for column, notice in _leaks_by_value(model, dataset) if column not in by_presence]
    return [*by_presence.values(), *by_value]


def _leakage(finding: str) -> Notice:
    remedy = (
        "If it is known only after the outcome, or is computed from it, list its column in `ignore`: the metrics will "
        "not hold in use."
    )
    return Notice(code="leakage", message=f"{finding}. {remedy}")


def _leaks_by_presence(dataset: Dataset) -> Iterator[tuple[str, Notice]]:
    """Columns that have a value, or lack one, almost only in the rows of one outcome."""
    target = dataset.schema.target
    for feature, values in zip(dataset.schema.features, dataset.x.T, strict=True):
        if not (empty := np.isnan(values)).any() or empty.all():
            continue
        is_coded = feature.codes and not feature.holds_codes
        sides = zip(
            ("has an ordinary", "has no ordinary") if is_coded else ("has a", "has no"), (~empty, empty), strict=True
        )
        for (verb, side), (k, name) in product(sides, enumerate(target.names)):
            if (size := int(np.count_nonzero(side))) < MIN_REVEALING_ROWS or size > MAX_REVEALING_SHARE * len(side):
                continue
            for outcome, rows, least_found in _likely_outcomes(target, k, dataset.y[:, k], side):
                hits, total = int(np.count_nonzero(rows & side)), int(np.count_nonzero(rows))
                if _reveals(hits, size, total, len(side), least_found):
                    finding = (
                        f"{quoted(feature.column)} {verb} value in {counted(size, 'row')}, and {quoted(name)} is "
                        f"{outcome} in {hits:,} of them, against {total - hits:,} of the {len(side) - size:,} others"
                    )
                    yield feature.column, _leakage(finding)


def _leaks_by_default(dataset: Dataset) -> Iterator[tuple[str, Notice]]:
    """Columns in which one value, such as 0 or "none", takes the place of an empty cell."""
    target = dataset.schema.target
    for feature, values in zip(dataset.schema.features, dataset.x.T, strict=True):
        sample = values[np.random.default_rng(0).integers(len(values), size=200)]
        distinct, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
        if not len(counts) or counts.max() < counts.sum() / 3:
            continue
        side = (values != distinct[counts.argmax()]) & ~np.isnan(values)
        if not MIN_REVEALING_ROWS <= (size := int(np.count_nonzero(side))) <= MAX_REVEALING_SHARE * len(side):
            continue
        for k, name in enumerate(target.names):
            # Any strong step parts a number's high values from its low ones, so only its last outcome, not 0, counts.
            *_, (outcome, rows, _) = _likely_outcomes(target, k, dataset.y[:, k], side)
            hits, total = int(np.count_nonzero(rows & side)), int(np.count_nonzero(rows))
            is_marked = hits >= DEFAULT_FOUND * total and size - hits <= PRESENCE_MISSES * size
            if is_marked and total <= len(side) / 2 and _reveals(hits, size, total, len(side), DEFAULT_FOUND):
                finding = (
                    f"{quoted(feature.column)} differs from its usual value in {counted(size, 'row')}, and "
                    f"{quoted(name)} is {outcome} in {hits:,} of them, against {total - hits:,} of the "
                    f"{len(side) - size:,} others"
                )
                yield feature.column, _leakage(finding)


def _likely_outcomes(target: Target, k: int, y: Floats, side: Flags) -> Iterator[tuple[str, Flags, float]]:
    """What the rows of `side` may give away: in words, the rows with it, and the share of those that they must hold."""
    if target.classes:
        code = int(np.bincount(y[side].astype(np.int64)).argmax())
        yield quoted(target.classes[k][code]), y == code, 0.1
        return
    low, high = np.quantile(y[side], [0.05, 0.95], method="nearest")
    yield f"at most {high:.6g}", y <= high, 0.5
    yield f"at least {low:.6g}", y >= low, 0.5
    yield "not 0", y != 0, 0.1


def _reveals(hits: int, size: int, total: int, n_rows: int, least_found: float) -> bool:
    """`size` rows are alike in having a value, `total` have the outcome, and `hits` are among both."""
    share, misses = total / n_rows, size - hits
    if share == 1 or hits / size <= share or hits * -math.log(share) < -math.log(PRESENCE_CHANCE):
        return False
    r2 = (hits / size - share) ** 2 * size / (share * (1 - share) * (n_rows - size))
    is_pure = misses <= PRESENCE_MISSES * size * (1 - share)
    return r2 >= PRESENCE_R2 or (is_pure and share <= 0.5 and hits >= least_found * total)


def _leaks_by_value(model: Model, dataset: Dataset) -> list[tuple[str, Notice]]:
    """Features that alone predict a target almost perfectly. Only those of the highest gain are tested."""
    rows = np.random.default_rng(0).choice(dataset.n_rows, min(dataset.n_rows, MAX_LEAKAGE_ROWS), replace=False)
    outputs, features = dataset.subset(rows, features=False).outputs(), dataset.schema.features
    gains = np.zeros(len(features))
    for records in (array for tree in model.trees[:20] for array in (tree.arrays.tests, tree.arrays.terms)):
        gains += np.bincount(records["feature"], records["gain"], len(gains))
    names = dataset.schema.target.names
    suspects = sorted(model.used_features, key=lambda feature: -gains[feature])[:LEAKAGE_FEATURES]
    values = np.array([dataset.x[:, suspect].take(rows) for suspect in suspects]).reshape(-1, len(rows))
    orders = sort_columns(values, np.zeros(len(suspects), np.bool_)) & ROW_MASK
    by_target = np.vsplit(np.ascontiguousarray(outputs.T), len(names))
    return [
        (features[suspect].column, _leakage(f"{quoted(features[suspect].name)} alone gives {quoted(name)} away"))
        for suspect, order in zip(suspects, orders, strict=False)
        for name, target_outputs in zip(names, by_target, strict=True)
        if _univariate_r2(target_outputs.take(order, axis=1)) >= LEAKAGE_R2
    ]


def _univariate_r2(outputs: Floats) -> float:
    """How much variance one feature explains, from (outputs, rows) sorted by that feature.

    The residual variance is half the mean squared difference of neighbours (Rice's difference-based estimator).
    """
    unexplained = (np.diff(outputs) ** 2).mean(axis=1) / 2
    variance = (outputs - outputs[:, :1]).var(axis=1).sum()
    return float(1 - unexplained.sum() / variance) if variance else 0.0
