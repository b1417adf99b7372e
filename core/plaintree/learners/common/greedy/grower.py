"""Growing trees on one table, with any targets, weights and parameters."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records, for_kernel
from plaintree.compiled import allocating, inner, int64, kernel
from plaintree.learners.common.columns import CATEGORY, MIN_ROWS_FOR_THREADS, feature_kinds, select_rows, sort_columns
from plaintree.learners.common.greedy import state
from plaintree.learners.common.greedy.criteria import SUMS, node_impurity
from plaintree.learners.common.greedy.search import best_split
from plaintree.learners.common.greedy.splitting import SplitBuffer, apply_split, partition
from plaintree.learners.common.greedy.state import TIE, GrowthParams, Scratch, TrainingData
from plaintree.learners.common.objective import Objective
from plaintree.learners.common.pruning import best_first
from plaintree.model.layout import LABEL, NODE, TERM, TEST
from plaintree.model.tree import Tree, breadth_first
from plaintree.parallel import available_threads, in_threads
from plaintree.table.dataset import Dataset

_CRITERIA = {
    "squared_error": state.SQUARED_ERROR,
    "gini": state.GINI,
    "entropy": state.ENTROPY,
    "misclassification": state.MISCLASSIFICATION,
}

START, END, DEPTH = range(3)

Relabel: TypeAlias = Callable[[Ints], None]
"""Given a node's rows before it is split, overwrites their targets in the `Objective`. It may reorder the rows."""
RELABELLED_SHARE = 0.002
"""Of the rows. A smaller node grows its whole subtree on the targets that it is given, without a return to Python."""


class NodeSummary(NamedTuple):
    values: Floats
    weights: Floats
    risks: Floats
    """Each node's weighted loss as a leaf: its squared error or Brier score, unless `loss_trees` grew it."""


class GrownTree(NamedTuple):
    tree: Tree
    rows: Ints
    spans: Ints
    """Node i holds `rows[spans[i, 0] : spans[i, 1]]`."""
    summary: NodeSummary
    """Weighted as in the split search."""

    def node_sums(self, per_row: Floats) -> Floats:
        """Sum a (rows, columns) array over each node's rows."""
        running = np.vstack([np.zeros(per_row.shape[1]), per_row[self.rows].cumsum(axis=0)])
        return np.asarray(running[self.spans[:, END]] - running[self.spans[:, START]])

    def limit_leaves(self, max_leaves: int | None) -> "GrownTree":
        """Keep the splits that best-first growth to `max_leaves` would have made."""
        return self if max_leaves is None else self.pruned(best_first(self.tree, self.summary.risks, max_leaves))

    def pruned(self, keep_split: Flags) -> "GrownTree":
        kept = breadth_first(self.tree.nodes, keep_split)
        summary = NodeSummary(*(part[kept] for part in self.summary))
        return GrownTree(self.tree.pruned(keep_split), self.rows, self.spans[kept], summary)


class Subtree(NamedTuple):
    nodes: Records
    spans: Ints
    tests: Records
    labels: Records


class Grower:
    def __init__(self, dataset: Dataset, keep_sorted: bool = True, rows_only: bool = False) -> None:
        """Without `keep_sorted`, each tree sorts the table for itself, which saves a copy of its size.

        With `rows_only` it cannot `grow`, and its only column lists the rows.
        """
        self._x = for_kernel(dataset.x.T)
        self._kinds = feature_kinds(dataset.schema)
        self._signs = np.zeros_like(self._kinds) if dataset.monotone is None else dataset.monotone
        self._max_labels = 1 + max((len(feature.levels) for feature in dataset.schema.features), default=0)
        self._sort = partial(sort_columns, self._x[:0] if rows_only else self._x, self._kinds == CATEGORY)
        self._sorted = self._sort() if keep_sorted else None

    @property
    def has_directions(self) -> bool:
        return bool(self._signs.any())

    def impurity(self, objective: Objective) -> float:
        """The root's impurity, in the units of `GrowthParams.min_gain` and `min_impurity`."""
        data = self.training_data(objective)
        return node_impurity(data, make_scratch(data, 0), np.flatnonzero(objective.weights))

    def grow(self, objective: Objective, params: GrowthParams, relabel: Relabel | None = None) -> GrownTree:
        data, columns = self.training_data(objective), self.columns(objective)
        params = params._replace(surrogates=min(params.surrogates, len(self._kinds)))
        return assemble_tree(data, objective, _grow_subtrees(data, params, columns, relabel), columns[-1].copy())

    def columns(self, objective: Objective) -> Ints:
        """The sorted columns of the rows that take part, for growth to rearrange."""
        chosen = objective.weights > 0
        if self._sorted is not None:
            return select_rows(self._sorted, chosen)
        return self._sort(None if chosen.all() else np.flatnonzero(chosen))

    def training_data(self, objective: Objective) -> TrainingData:
        criterion, scales = _CRITERIA[objective.criterion], objective.target_scales
        n_sums = objective.n_classes or objective.y.shape[1]
        if criterion == state.GINI and n_sums == 2:  # Twice the squared error of 0 and 1, which scans faster.
            criterion, n_sums, scales = state.SQUARED_ERROR, 1, np.sqrt([2.0])
        y, weights = for_kernel(objective.y), for_kernel(objective.weights)
        case_weights = weights if objective.case_weights is None else for_kernel(objective.case_weights)
        unit = objective.case_weights is None and bool(((weights == 1) | (weights == 0)).all())
        features = self._x, self._kinds, self._signs, self._max_labels
        return TrainingData(*features, y, scales, weights, case_weights, unit, criterion, n_sums)


def assemble_tree(
    data: TrainingData, objective: Objective, subtree: Subtree, rows: Ints, terms: tuple[Records, Floats] | None = None
) -> GrownTree:
    """Build the `Tree` from the kernel's records. `terms` are those of oblique splits, with their coefficients."""
    order = breadth_first(subtree.nodes, np.ones(len(subtree.nodes), np.bool_))
    nodes, spans = subtree.nodes.take(order), subtree.spans[order]
    summary = stored = _summarise(rows, spans, data.y, data.weights, objective.target_scales, objective.n_classes)
    if objective.case_weights is not None:
        stored = _summarise(rows, spans, data.y, data.case_weights, objective.target_scales, objective.n_classes)
    nodes["rows"], nodes["weight"] = spans[:, END] - spans[:, START], stored.weights
    records, factors = terms or (np.empty(0, TERM), np.empty(0))
    coefficients = np.zeros((len(records), stored.values.shape[1]))
    coefficients[:, 0] = factors
    tree = Tree.gathered(nodes, subtree.tests, records, subtree.labels, stored.values, coefficients, {})
    return GrownTree(tree, rows, spans, summary)


def make_scratch(data: TrainingData, n_rows: int) -> Scratch:
    size, labels, features = SUMS + data.n_sums, data.max_labels, len(data.kinds)
    return Scratch(
        centre=np.zeros(data.n_sums),
        node_stats=np.empty(size),
        total_stats=np.empty(size),
        missing_stats=np.empty(size),
        left_stats=np.empty(size),
        label_stats=np.empty((labels, size)),
        label_codes=np.empty(labels, np.int64),
        label_sides=np.empty(labels, np.int64),
        label_scores=np.empty(labels),
        label_order=np.empty(labels, np.int64),
        direction=np.empty(data.n_sums),
        features=np.empty(features, np.int64),
        agreements=np.empty(features),
        entries=np.empty(n_rows + 1, np.int64),
    )


def _grow_subtrees(data: TrainingData, params: GrowthParams, columns: Ints, relabel: Relabel | None) -> Subtree:
    """Split large nodes one at a time, so that their children can go to different threads."""
    sides, n_rows, threads = np.empty(len(data.y), np.int8), columns.shape[1], available_threads()
    max_task_rows = n_rows if threads == 1 else max(MIN_ROWS_FOR_THREADS, n_rows // (4 * threads))
    if relabel:
        max_task_rows = int(RELABELLED_SHARE * n_rows)

    def grow(span: Ints) -> Subtree:
        if relabel:
            relabel(columns[-1, span[START] : span[END]])
        rows, levels = int(span[END] - span[START]), min(params.max_depth - int(span[DEPTH]), 40)
        splits = 1 if rows > max_task_rows else max(0, min(rows // params.min_samples_leaf, 2**levels) - 1)
        nodes, spans = np.zeros(2 * splits + 1, NODE), np.empty((2 * splits + 1, 3), np.int64)
        tests = np.empty(splits * (1 + max(params.surrogates, 0)), TEST)
        spans[0] = span
        n_nodes, n_tests, labels = _grow_depth_first(
            data, params, make_scratch(data, rows), columns, sides, nodes, spans, tests
        )
        return Subtree(nodes[:n_nodes], spans[:n_nodes], tests[:n_tests], labels)

    subtrees: list[Subtree] = []
    places, waiting, counts = [], [(0, np.array([0, n_rows, 0]))], np.zeros(3, np.int64)
    while waiting:
        batch, waiting = sorted(waiting, key=lambda job: job[1][START] - job[1][END]), []
        spans = [span for _, span in batch]
        # Small relabelled nodes spend their time in Python, where threads only hold each other up.
        is_small = relabel and spans[0][END] - spans[0][START] < MIN_ROWS_FOR_THREADS
        grown = map(grow, spans) if is_small else in_threads(grow, spans)
        for (place, span), subtree in zip(batch, grown, strict=True):
            subtree.nodes["first_child"] += counts[0]
            subtree.nodes["first_test"] += counts[1]
            subtree.tests["first_label"] += counts[2]
            if span[END] - span[START] > max_task_rows:
                waiting += [(counts[0] + child, subtree.spans[child]) for child in range(1, len(subtree.nodes))]
            places.append((place, counts[0]))
            counts += len(subtree.nodes), len(subtree.tests), len(subtree.labels)
            subtrees.append(subtree)
    if len(subtrees) == 1:
        return subtrees[0]
    joined = Subtree(*(np.concatenate(parts, dtype=parts[0].dtype) for parts in zip(*subtrees, strict=True)))
    for place, root in places:
        joined.nodes[place] = joined.nodes[root]
    return joined


@kernel
def _summarise(rows: Ints, spans: Ints, y: Floats, weights: Floats, scales: Floats, n_classes: int) -> NodeSummary:
    values = np.zeros((len(spans), n_classes if n_classes else y.shape[1]))
    totals, risks = np.zeros(len(spans)), np.zeros(len(spans))
    for node in range(len(spans)):
        node_rows, total, risk = rows[spans[node, START] : spans[node, END]], 0.0, 0.0
        for row in node_rows:
            total += weights[row]
        if n_classes:
            for row in node_rows:
                values[node, int64(y[row, 0])] += weights[row]
            for k in range(n_classes):
                values[node, k] /= total
                risk += total * values[node, k] * (1 - values[node, k])
        else:
            for k in range(y.shape[1]):
                origin, excess = y[node_rows[0], k], 0.0  # Shifting by one value makes a constant's mean exact.
                for row in node_rows:
                    excess += weights[row] * (y[row, k] - origin)
                values[node, k] = mean = origin + excess / total
                for row in node_rows:
                    risk += weights[row] * ((y[row, k] - mean) * scales[k]) ** 2
        totals[node], risks[node] = total, risk
    return NodeSummary(values, totals, risks)


@kernel
def _grow_depth_first(
    data: TrainingData,
    params: GrowthParams,
    scratch: Scratch,
    columns: Ints,
    sides: Ints,
    nodes: Records,
    spans: Ints,
    tests: Records,
) -> tuple[int, int, Records]:
    """Grow from the span in `spans[0]` until nothing is left to split or `nodes` is full.

    A node owns the same span of every sorted column, and the last column is the rows themselves. Return the number of
    nodes and tests written, and the labels.
    """
    buffer = SplitBuffer(tests, np.empty(64, LABEL), np.zeros(2, np.int64))
    pending, n_pending, n_nodes = np.empty(params.max_depth + 2, np.int64), 1, 1
    pending[0] = 0
    while n_pending and n_nodes + 2 <= len(nodes):
        n_pending -= 1
        index = pending[n_pending]
        start, end, depth = spans[index, START], spans[index, END], spans[index, DEPTH]
        if not may_split(params, end - start, depth):
            continue
        impurity = node_impurity(data, scratch, columns[-1, start:end])
        if not impurity > params.min_impurity:
            continue
        split = best_split(data, params, scratch, columns, start, end, TIE * impurity)
        if split[0] < 0:
            continue
        needed = buffer.used[1] + data.max_labels * (1 + max(params.surrogates, 0))
        if needed > len(buffer.labels):
            buffer = SplitBuffer(tests, _enlarged(buffer.labels, 2 * needed), buffer.used)
        node = nodes[index]
        node["first_child"], node["n_children"], node["first_test"] = n_nodes, 2, buffer.used[0]
        node["missing"], node["n_missing"] = apply_split(
            data, params, scratch, buffer, columns, sides, (start, end), split, TIE * impurity
        )
        node["n_tests"] = buffer.used[0] - node["first_test"]
        middle = start + partition(columns[-1, start:end], sides, scratch.entries)
        if may_split(params, max(middle - start, end - middle), depth + 1):
            for feature in range(len(columns) - 1):
                partition(columns[feature, start:end], sides, scratch.entries)
        for child in range(2):
            span = spans[n_nodes + child]
            span[START], span[END], span[DEPTH] = middle if child else start, end if child else middle, depth + 1
            pending[n_pending + 1 - child] = n_nodes + child
        n_nodes, n_pending = n_nodes + 2, n_pending + 2
    return n_nodes, buffer.used[0], buffer.labels[: buffer.used[1]]


@inner
def may_split(params: GrowthParams, rows: int, depth: int) -> bool:
    return depth < params.max_depth and rows >= max(params.min_samples_split, 2 * params.min_samples_leaf)


@allocating
def _enlarged(labels: Records, size: int) -> Records:
    larger = np.empty(size, LABEL)
    for i in range(len(labels)):
        larger[i] = labels[i]
    return larger
