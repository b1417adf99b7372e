"""What a forest's trees say of the rows that they left out."""

from collections.abc import Callable, Sequence

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import inner, kernel
from plaintree.model.layout import OBLIQUE, TreeArrays
from plaintree.model.model import Model
from plaintree.model.routing import add_row_output, visit
from plaintree.parallel import in_threads
from plaintree.resampling.losses import average_outputs, squared_errors, target_scales
from plaintree.table.dataset import Dataset

SCORED_ROWS = 20_000
PERMUTED_ROWS = 500
"""For each tree. Over a whole forest that is plenty, and the cost stays apart from the table's size."""

_REDUCTIONS: dict[str, Callable[..., Floats]] = {"median": np.nanmedian, "minimum": np.nanmin, "maximum": np.nanmax}


def out_of_bag_scores(model: Model, dataset: Dataset, left_out: Sequence[Flags]) -> dict[str, float] | None:
    """None for selection, which was itself chosen on these rows."""
    rows = np.flatnonzero(np.any(left_out, axis=0))
    if model.combine == "selection" or not len(rows):
        return None
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, SCORED_ROWS).astype(np.int64))]
    step = max(1, 2**22 // (len(model.trees) * model.schema.target.n_outputs))

    def combined(start: int) -> Floats:
        part = rows[start : start + step]
        x, usable = np.ascontiguousarray(dataset.x[part]), np.array([flags[part] for flags in left_out])
        members = np.full((*usable.shape, model.schema.target.n_outputs), np.nan)
        for tree, outputs, own in zip(model.trees, members, usable, strict=True):
            outputs[own] = tree.outputs(x[own])
        if model.combine != "sum":
            return np.asarray(_REDUCTIONS[model.combine](members, axis=0))
        weights = (usable * np.array(model.tree_weights)[:, None])[:, :, None]
        return np.asarray(np.nansum(members * weights, axis=0) / weights.sum(axis=0))

    outputs = model.linked(np.concatenate(in_threads(combined, range(0, len(rows), step))))
    held, scales = dataset.subset(rows, features=False), target_scales(dataset) ** 2
    error, baseline = (
        float(np.average(squared_errors(held, of) @ scales, weights=held.weights))
        for of in (outputs, average_outputs(dataset))
    )
    scores = {"rows": len(rows), "skill": 1 - error / baseline if baseline else 0.0}
    if model.schema.target.kind != "numbers":
        scores["error_rate"] = float(np.average((model.decide(outputs) != held.y).mean(axis=1), weights=held.weights))
    elif len(scales) == 1:
        scores["rmse"] = error**0.5
    return scores


def permutation_importance(model: Model, dataset: Dataset, left_out: Sequence[Flags], seed: int) -> dict[str, float]:
    """How far a tree's out-of-bag squared error rises when a feature is shuffled, over the target's variance."""
    scales = target_scales(dataset) ** 2
    variance = np.average(squared_errors(dataset, average_outputs(dataset)) @ scales, weights=dataset.weights)
    output_scales = np.broadcast_to(scales, model.schema.target.n_outputs) / (variance or 1)

    def rises(index: int) -> Floats:
        rows = np.random.default_rng([seed, index]).permutation(np.flatnonzero(left_out[index]))[:PERMUTED_ROWS]
        held = dataset.subset(rows, features=False)
        x, weights = np.ascontiguousarray(dataset.x[rows]), held.weights / (held.weights.sum() or 1)
        return _loss_rises(model.trees[index].arrays, x, held.outputs(), weights, output_scales)

    mean = np.mean(in_threads(rises, range(len(model.trees))), axis=0)
    return {model.schema.features[i].name: float(mean[i]) for i in sorted(model.used_features, key=lambda i: -mean[i])}


@kernel
def _loss_rises(tree: TreeArrays, x: Floats, truth: Floats, weights: Floats, scales: Floats) -> Floats:
    """Each row borrows from the next, the rows being in random order. Only features on its path can matter."""
    rises, last_row = np.zeros(x.shape[1]), np.full(x.shape[1], -1)
    path, nodes = np.empty(len(tree.nodes), np.int64), np.empty(len(tree.nodes), np.int64)
    shares, output, consulted = np.empty(len(tree.nodes)), np.empty(len(scales)), np.empty(x.shape[1], np.int64)
    for i in range(len(x)):
        row, count = x[i], 0
        for node in path[: visit(tree, row, path, shares)]:
            for test in tree.tests[tree.nodes[node]["first_test"] :][: tree.nodes[node]["n_tests"]]:
                for part in range(max(1, test["n_terms"])):
                    owner = (
                        tree.terms[test["first_term"] + part]["feature"] if test["kind"] == OBLIQUE else test["feature"]
                    )
                    if last_row[owner] != i:
                        last_row[owner], consulted[count] = i, owner
                        count += 1
        before = _loss(tree, row, truth[i], scales, nodes, shares, output)
        for feature in consulted[:count]:
            own, row[feature] = row[feature], x[(i + 1) % len(x), feature]
            rises[feature] += weights[i] * (_loss(tree, row, truth[i], scales, nodes, shares, output) - before)
            row[feature] = own
    return rises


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
