"""Growing trees on bootstrap samples, and combining them by how they do on the rows that they left out."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import kernel
from plaintree.learners.common.base import Run
from plaintree.learners.ensemble.out_of_bag import out_of_bag_scores, permutation_importance
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import SELECTION_LOSS, Combine, Model
from plaintree.model.tree import Tree
from plaintree.parallel import parallel_map
from plaintree.progress import tracked
from plaintree.resampling.losses import squared_errors, target_scales
from plaintree.table.dataset import Dataset

CombiningRule: TypeAlias = Literal[
    "mean", "weighted_mean", "vote", "weighted_vote", "median", "minimum", "maximum", "selection"
]
GrowMember: TypeAlias = Callable[[Floats, int], Tree]
"""From how often each row was drawn, and a seed."""

_PICKING_RULES: dict[str, Combine] = {name: name for name in ("median", "minimum", "maximum", "selection")}

REGION_PRIOR_ROWS = 10
"""A node's out-of-bag loss leans on its parent's as if that were so many more rows: a leaf alone has too few."""


class _Member(NamedTuple):
    tree: Tree
    left_out: Flags
    loss: float


def rows_per_leaf(dataset: Dataset, n_trees: int, most_leaves: int) -> int:
    """For all the trees together to have about so many. A bootstrap sample holds 63% of the rows."""
    return round(0.63 * dataset.n_rows * n_trees / most_leaves)


def fit_bagged(dataset: Dataset, grow: GrowMember, n_trees: int, rule: CombiningRule, run: Run) -> Model:
    seeds = np.random.SeedSequence(run.seed).generate_state(n_trees).tolist()
    units = np.arange(dataset.n_rows) if dataset.groups is None else np.unique(dataset.groups, return_inverse=True)[1]
    grown = parallel_map(partial(_grow_member, dataset, units, grow, rule), seeds)
    trees, left_out, losses = zip(*tracked(grown, n_trees, run.progress, "growing the trees"), strict=True)
    weights = _inverse(np.array(losses)) if "weighted" in rule else np.ones(n_trees)
    combine = _PICKING_RULES.get(rule, "sum") if n_trees > 1 else "sum"
    model = Model(
        dataset.schema,
        trees,
        (weights / weights.sum()).tolist(),
        combine,
        link="normalize" if dataset.schema.target.kind == "classes" else "identity",
        costs=dataset.costs,
    )
    if not run.reporting:
        return model
    run.progress(1, "scoring out of bag")
    details = {
        "out_of_bag": out_of_bag_scores(model, dataset, left_out),
        "permutation_importance": permutation_importance(model, dataset, left_out, run.seed),
    }
    return replace(model, details=details)


def _inverse(losses: Floats) -> Floats:
    """A tree that left no row out counts as an average one."""
    typical = float(np.nanmean(losses)) if np.isfinite(losses).any() else 0.0
    return typical / (np.nan_to_num(losses, nan=typical) + 0.01 * typical) if typical else np.ones(len(losses))


def _grow_member(dataset: Dataset, units: Ints, grow: GrowMember, rule: CombiningRule, seed: int) -> _Member:
    """Whole groups are drawn, or a tree would be scored on the groups that it has seen."""
    n_units = int(units.max()) + 1
    counts = np.bincount(np.random.default_rng(seed).integers(n_units, size=n_units), minlength=n_units)[units]
    tree, loss = grow(counts.astype(np.float64), seed), np.nan
    if "vote" in rule:
        voter = replace(dataset, y=Model(dataset.schema, [tree]).decide(tree.values))
        tree = tree.with_values(voter.outputs())
    if "weighted" in rule or rule == "selection":
        held = dataset.subset(np.flatnonzero(counts == 0))
        errors = squared_errors(held, tree.outputs(held.x)) @ target_scales(dataset) ** 2
        loss = np.average(errors, weights=held.weights) if held.n_rows else np.nan
        if rule == "selection":
            regional = _regional_losses(
                tree.parents, tree.leaves(held.x), errors, held.weights / dataset.weights.mean()
            )
            tree = replace(tree, statistics={**tree.statistics, SELECTION_LOSS: regional})
    return _Member(tree, counts == 0, float(loss))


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
