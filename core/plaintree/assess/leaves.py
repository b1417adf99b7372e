"""What really happened to the rows of each rule."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.estimates import mean_of, share_of
from plaintree.model.assessment import Estimate, LeafOutcome, Observation
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.parallel import in_threads
from plaintree.table.dataset import Dataset
from plaintree.table.features import label_text

MOST_RULES = 500
ROWS_AT_ONCE = 2**14


def leaf_outcomes(model: Model, dataset: Dataset, positive: int | None, in_sample: bool) -> list[LeafOutcome]:
    """For the largest leaves of a single tree. A row that several leaves share counts for none."""
    if len(model.trees) > 1:
        return []
    tree, pieces = model.only_tree, np.array_split(dataset.x, 1 + dataset.n_rows // ROWS_AT_ONCE)
    leaves = np.concatenate(in_threads(tree.leaves, pieces))
    outputs = model.outputs(dataset.x) if tree.has_formulas else model.linked(tree.values).take(leaves, axis=0)
    narrow = leaves.astype(np.min_scalar_type(-len(tree.nodes)))  # which NumPy sorts by counting
    order = np.argsort(narrow, kind="stable")[np.count_nonzero(leaves == FRACTIONAL) :]
    starts = np.searchsorted(leaves[order], np.arange(len(tree.nodes) + 1))
    ends = np.flatnonzero(tree.is_leaf)
    outcomes = []
    for leaf in np.sort(ends[np.argsort(-tree.nodes["rows"][ends], kind="stable")[:MOST_RULES]]).tolist():
        rows = order[starts[leaf] : starts[leaf + 1]]
        truth = dataset.subset(rows, features=False)
        seen = _observe(truth, outputs.take(rows, axis=0), positive, in_sample) if len(rows) else []
        outcomes.append(LeafOutcome(node=leaf, in_sample=in_sample, rows=len(rows), outcomes=seen))
    return outcomes


def _observe(truth: Dataset, outputs: Floats, positive: int | None, in_sample: bool) -> list[Observation]:
    target, predicted = truth.schema.target, truth.weights @ outputs / truth.weights.sum()
    if target.kind == "classes":
        label = int(predicted.argmax()) if positive is None else positive
        subjects = [(label_text(target.classes[0][label]), label, share_of(truth.y[:, 0] == label, truth.weights))]
    else:
        measure = mean_of if target.kind == "numbers" else share_of
        subjects = [(name, k, measure(truth.y[:, k], truth.weights)) for k, name in enumerate(target.names)]
    return [
        Observation(
            of=name,
            predicted=predicted[k],
            observed=Estimate(value=seen.value) if in_sample else seen.estimate(truth.groups),
        )
        for name, k, seen in subjects
    ]
