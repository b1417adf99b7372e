"""Bagging: growing trees on bootstrap samples, combining them, and scoring them out of bag."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import inner, kernel
from plaintree.learners.common.base import Run
from plaintree.learners.common.bounds import target_bounds
from plaintree.learners.common.missing import scatter_missing
from plaintree.learners.common.monotone import monotone_tree
from plaintree.model.layout import FRACTIONAL, OBLIQUE, TreeArrays
from plaintree.model.model import SELECTION_LOSS, Combine, Model
from plaintree.model.routing import add_row_output, visit
from plaintree.model.tree import Tree
from plaintree.parallel import in_threads, parallel_map
from plaintree.progress import tracked
from plaintree.resampling.folds import sampling_units
from plaintree.resampling.losses import average_outputs, squared_errors, target_scales
from plaintree.table.dataset import Dataset

CombiningRule: TypeAlias = Literal[
    "mean", "weighted_mean", "vote", "weighted_vote", "median", "minimum", "maximum", "selection"
]
GrowMember: TypeAlias = Callable[[Floats, int], Tree]
"""Grows a tree from the number of times that each row was drawn, and a seed."""

_NON_ADDITIVE_RULES: dict[str, Combine] = {name: name for name in ("median", "minimum", "maximum", "selection")}

REGION_PRIOR_ROWS = 10
"""A node's out-of-bag loss is shrunk towards its parent's, which counts as this many rows. A leaf has too few."""

SCORED_ROWS = 20_000
PERMUTED_ROWS = 500
"""For each tree. That is enough over a whole forest, and keeps the cost independent of the table's size."""

_REDUCTIONS: dict[str, Callable[..., Floats]] = {"median": np.nanmedian, "minimum": np.nanmin, "maximum": np.nanmax}


def rows_per_leaf(dataset: Dataset, n_trees: int, max_leaves: int) -> int:
    """The leaf size that gives the forest about `max_leaves` leaves. A bootstrap sample holds 63% of the rows."""
    return round(0.63 * dataset.n_rows * n_trees / max_leaves)


def fit_bagged(dataset: Dataset, grow: GrowMember, n_trees: int, rule: CombiningRule, run: Run) -> Model:
    seeds = np.random.SeedSequence(run.seed).generate_state(n_trees).tolist()
    units = sampling_units(dataset)[0]
    grown = parallel_map(partial(_grow_member, dataset, units, grow, rule), seeds)
    trees, oob, losses = zip(*tracked(grown, n_trees, run.progress, "growing the trees"), strict=True)
    weights = _inverse_loss_weights(np.array(losses)) if "weighted" in rule else np.ones(n_trees)
    combine = _NON_ADDITIVE_RULES.get(rule, "sum") if n_trees > 1 else "sum"
    model = Model(
        dataset.schema,
        trees,
        (weights / weights.sum()).tolist(),
        combine,
        link="normalize" if dataset.schema.target.kind == "classes" else "identity",
        # Rounding can carry a sum of equal numbers just past them.
        bounds=target_bounds(dataset) if dataset.schema.target.kind == "numbers" and combine == "sum" else None,
        costs=dataset.costs,
    )
    if not run.reporting:
        return model
    run.progress(1, "scoring out of bag")
    details = {
        "out_of_bag": _oob_scores(model, dataset, oob),
        "permutation_importance": _permutation_importance(model, dataset, oob, run.seed),
    }
    return replace(model, details=details)


def _inverse_loss_weights(losses: Floats) -> Floats:
    """A tree that left no row out counts as an average one."""
    typical = float(np.nanmean(losses)) if np.isfinite(losses).any() else 0.0
    return typical / (np.nan_to_num(losses, nan=typical) + 0.01 * typical) if typical else np.ones(len(losses))


def _grow_member(
    dataset: Dataset, units: Ints, grow: GrowMember, rule: CombiningRule, seed: int
) -> tuple[Tree, Flags, float]:
    """Return a tree, its out-of-bag rows and its loss on them. Whole groups are drawn, so none is on both sides."""
    n_units = int(units.max()) + 1
    rng = np.random.default_rng(seed)
    counts = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)[units]
    tree = grow(counts.astype(np.float64), seed)
    tree, loss = monotone_tree(scatter_missing(tree, tree.nodes["weight"], rng), dataset), np.nan
    if "vote" in rule:
        voter = replace(dataset, y=Model(dataset.schema, [tree]).decide(tree.values))
        tree = tree.with_values(voter.outputs())
    if "weighted" in rule or rule == "selection":
        unseen = dataset.subset(np.flatnonzero(counts == 0))
        errors = squared_errors(unseen, tree.outputs(unseen.x)) @ target_scales(dataset) ** 2
        loss = np.average(errors, weights=unseen.weights) if unseen.n_rows else np.nan
        if rule == "selection":
            weights = unseen.weights / dataset.weights.mean()
            regional = _regional_losses(tree.parents, tree.leaves(unseen.x), errors, weights)
            tree = replace(tree, statistics={**tree.statistics, SELECTION_LOSS: regional})
    return tree, counts == 0, float(loss)


@kernel
def _regional_losses(parents: Ints, leaves: Ints, errors: Floats, weights: Floats) -> Floats:
    totals, masses = np.zeros(len(parents)), np.zeros(len(parents))
    for row in range(len(leaves)):
        node = 0 if leaves[row] == FRACTIONAL else leaves[row]
        while node >= 0:
            totals[node] += weights[row] * errors[row]
            masses[node] += weights[row]
            node = parents[node]
    totals[0] = totals[0] / masses[0] if masses[0] else 1e100  # A tree that was never tested is chosen last.
    for node in range(1, len(parents)):
        totals[node] = (totals[node] + REGION_PRIOR_ROWS * totals[parents[node]]) / (masses[node] + REGION_PRIOR_ROWS)
    return totals


def _oob_scores(model: Model, dataset: Dataset, oob: Sequence[Flags]) -> dict[str, float] | None:
    """The out-of-bag skill and error. None for the selection rule, which was itself fitted on these rows."""
    rows = np.flatnonzero(np.any(oob, axis=0))
    if model.combine == "selection" or not len(rows):
        return None
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, SCORED_ROWS).astype(np.int64))]
    step = max(1, 2**22 // (len(model.trees) * model.schema.target.n_outputs))

    def combined(start: int) -> Floats:
        part = rows[start : start + step]
        x, usable = np.ascontiguousarray(dataset.x[part]), np.array([flags[part] for flags in oob])
        members = np.full((*usable.shape, model.schema.target.n_outputs), np.nan)
        for tree, outputs, is_oob in zip(model.trees, members, usable, strict=True):
            outputs[is_oob] = tree.outputs(x[is_oob])
        if model.combine != "sum":
            return np.asarray(_REDUCTIONS[model.combine](members, axis=0))
        weights = (usable * np.array(model.tree_weights)[:, None])[:, :, None]
        return np.asarray(np.nansum(members * weights, axis=0) / weights.sum(axis=0))

    outputs = model.linked(np.concatenate(in_threads(combined, range(0, len(rows), step))))
    unseen, scales = dataset.subset(rows, features=False), target_scales(dataset) ** 2
    error, baseline = (
        float(np.average(squared_errors(unseen, predicted) @ scales, weights=unseen.weights))
        for predicted in (outputs, average_outputs(dataset))
    )
    scores = {"rows": len(rows), "skill": 1 - error / baseline if baseline else 0.0}
    if model.schema.target.kind != "numbers":
        wrong = (model.decide(outputs) != unseen.y).mean(axis=1)
        scores["error_rate"] = float(np.average(wrong, weights=unseen.weights))
    elif len(scales) == 1:
        scores["rmse"] = error**0.5
    return scores


def _permutation_importance(model: Model, dataset: Dataset, oob: Sequence[Flags], seed: int) -> dict[str, float]:
    """How far a tree's out-of-bag squared error rises when a feature is shuffled, over the target's variance."""
    scales = target_scales(dataset) ** 2
    variance = np.average(squared_errors(dataset, average_outputs(dataset)) @ scales, weights=dataset.weights)
    output_scales = np.broadcast_to(scales, model.schema.target.n_outputs) / (variance or 1)

    def increases(index: int) -> Floats:
        rows = np.random.default_rng([seed, index]).permutation(np.flatnonzero(oob[index]))[:PERMUTED_ROWS]
        unseen = dataset.subset(rows, features=False)
        x, weights = np.ascontiguousarray(dataset.x[rows]), unseen.weights / (unseen.weights.sum() or 1)
        return _loss_increases(model.trees[index].arrays, x, unseen.outputs(), weights, output_scales)

    mean = np.mean(in_threads(increases, range(len(model.trees))), axis=0)
    return {model.schema.features[i].name: float(mean[i]) for i in sorted(model.used_features, key=lambda i: -mean[i])}


@kernel
def _loss_increases(tree: TreeArrays, x: Floats, truth: Floats, weights: Floats, scales: Floats) -> Floats:
    """The rows are shuffled, so each takes the next one's value of a feature. Only features on its path matter."""
    increases, last_row = np.zeros(x.shape[1]), np.full(x.shape[1], -1)
    path, nodes = np.empty(len(tree.nodes), np.int64), np.empty(len(tree.nodes), np.int64)
    shares, output, consulted = np.empty(len(tree.nodes)), np.empty(len(scales)), np.empty(x.shape[1], np.int64)
    for i in range(len(x)):
        row, count = x[i], 0
        for node in path[: visit(tree, row, path, shares)]:
            for test in tree.tests[tree.nodes[node]["first_test"] :][: tree.nodes[node]["n_tests"]]:
                for part in range(max(1, test["n_terms"])):
                    feature = test["feature"]
                    if test["kind"] == OBLIQUE:
                        feature = tree.terms[test["first_term"] + part]["feature"]
                    if last_row[feature] != i:
                        last_row[feature], consulted[count] = i, feature
                        count += 1
        before = _loss(tree, row, truth[i], scales, nodes, shares, output)
        for feature in consulted[:count]:
            original, row[feature] = row[feature], x[(i + 1) % len(x), feature]
            increases[feature] += weights[i] * (_loss(tree, row, truth[i], scales, nodes, shares, output) - before)
            row[feature] = original
    return increases


@inner
def _loss(
    tree: TreeArrays, row: Floats, truth: Floats, scales: Floats, nodes: Ints, shares: Floats, output: Floats
) -> float:
    for k in range(len(output)):
        output[k] = -truth[k]
    add_row_output(tree, row, 1.0, nodes, shares, output)
    loss = 0.0
    for k in range(len(output)):
        loss += output[k] * output[k] * scales[k]
    return loss
