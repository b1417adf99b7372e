"""Growing oblique trees, whichever method finds the directions.

A method is a kernel of this form, so that each one compiles without the others:

    while open_node(state):       # finds the best axis-parallel split
        try_projection(state, …)  # once for each direction that the method proposes
        close_node(state)         # applies the best split
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints, Records, for_kernel
from plaintree.compiled import inner, int64
from plaintree.learners.common.columns import CATEGORY, feature_kinds
from plaintree.learners.common.greedy.criteria import node_impurity
from plaintree.learners.common.greedy.grower import (
    DEPTH,
    END,
    START,
    Grower,
    GrownTree,
    Subtree,
    assemble_tree,
    make_scratch,
    may_split,
)
from plaintree.learners.common.greedy.search import best_split, next_random
from plaintree.learners.common.greedy.splitting import SplitBuffer, apply_split, partition
from plaintree.learners.common.greedy.state import TIE, GrowthParams, TrainingData
from plaintree.learners.common.objective import Objective
from plaintree.learners.oblique.state import (
    CURSOR,
    DesignMatrix,
    ImputedFeatures,
    ObliqueParams,
    ObliqueState,
    Projection,
)
from plaintree.model.layout import LABEL, NODE, TERM, TEST
from plaintree.table.dataset import Dataset

GrowMethod: TypeAlias = Callable[[ObliqueState], ObliqueState]
"""Grows the whole tree from a new state, by passing a method's kernel to `run_kernel`."""


@inner
def random_below(cursor: Records, count: int) -> int:
    cursor[0]["random_state"] = state = next_random(cursor[0]["random_state"])
    return int64(state % np.uint64(count))


@inner
def partial_shuffle(cursor: Records, items: Ints, count: int) -> None:
    """Move `count` random items to the front (Fisher-Yates)."""
    for i in range(count):
        other = i + random_below(cursor, len(items) - i)
        items[i], items[other] = items[other], items[i]


@inner
def _lowest(values: Floats) -> int:
    lowest = 0
    for i in range(len(values)):
        lowest = i if values[i] < values[lowest] else lowest
    return lowest


@inner
def next_node(state: ObliqueState) -> bool:
    """Move to the next node that may be split. False if there is none, or the buffers might not hold its split."""
    cursor, data, params, buffer = state.cursor[0], state.data, state.params, state.buffer
    max_terms = len(state.design.features)
    if cursor["n_terms"] + max_terms > len(state.terms):
        return False
    if buffer.used[1] + state.design.labels.size > len(buffer.labels):
        return False
    while cursor["n_pending"]:
        cursor["n_pending"] -= 1
        cursor["node"] = node = state.pending[cursor["n_pending"]]
        cursor["start"], cursor["end"] = start, end = state.spans[node, START], state.spans[node, END]
        if not may_split(params, end - start, state.spans[node, DEPTH]):
            continue
        if state.oblique.max_leaves and state.priorities[node] < state.top_priorities[_lowest(state.top_priorities)]:
            continue
        cursor["impurity"] = impurity = node_impurity(data, state.scratch, state.columns[-1, start:end])
        if impurity > state.oblique.min_deviance:
            cursor["feature"], cursor["gain"], cursor["is_projection"], cursor["n_labels"] = -1, 0.0, False, 0
            return True
    return False


@inner
def open_node(state: ObliqueState) -> bool:
    """`next_node`, and then find the axis-parallel split to beat and draw the features that projections may use."""
    if not next_node(state):
        return False
    cursor, data, params = state.cursor[0], state.data, state.params
    start, end, impurity = cursor["start"], cursor["end"], cursor["impurity"]
    if state.oblique.single_features:
        split = best_split(data, params, state.scratch, state.columns, start, end, TIE * impurity)
        if split[0] >= 0:
            cursor["feature"], cursor["gain"], cursor["position"], cursor["missing_side"] = split
    cursor["penalty_unit"], cursor["n_drawn"] = max(impurity - cursor["gain"], 0.0) / (end - start), len(data.kinds)
    penalty = state.oblique.search_penalty * cursor["penalty_unit"]
    cursor["score"] = cursor["gain"] - penalty if cursor["feature"] >= 0 else -np.inf
    if 0 < params.features_per_split < len(data.kinds):
        cursor["n_drawn"] = params.features_per_split
        partial_shuffle(state.cursor, state.design.feature_order, params.features_per_split)
    return True


@inner
def close_node(state: ObliqueState) -> None:
    """Apply the node's best split, if it has one, and push its children on the stack."""
    cursor, params, buffer, columns, sides = state.cursor[0], state.params, state.buffer, state.columns, state.sides
    node, start, end, first_child = state.nodes[cursor["node"]], cursor["start"], cursor["end"], cursor["n_nodes"]
    has_split, min_deviance = cursor["is_projection"] or cursor["feature"] >= 0, state.oblique.min_deviance
    if not has_split or (min_deviance and cursor["impurity"] - cursor["gain"] < min_deviance):
        node["missing"] = node["n_missing"] = 0
        return
    node["first_child"], node["n_children"], node["first_test"], node["n_tests"] = first_child, 2, buffer.used[0], 1
    ancestor = state.oblique_ancestor[cursor["node"]]
    if cursor["is_projection"]:
        ancestor = cursor["node"] if buffer.tests[buffer.used[0]]["n_terms"] else ancestor
        cursor["n_terms"] += buffer.tests[buffer.used[0]]["n_terms"]
        buffer.used[0] += 1
        buffer.used[1] += cursor["n_labels"]
    else:
        split = cursor["feature"], cursor["gain"], cursor["position"], cursor["missing_side"]
        node["missing"], node["n_missing"] = apply_split(
            state.data, params, state.scratch, buffer, columns, sides, (start, end), split, TIE * cursor["impurity"]
        )
    middle, depth = start, state.spans[cursor["node"], DEPTH] + 1
    for column in range(len(columns)):
        middle = start + partition(columns[column, start:end], sides, state.scratch.entries)
    priority, lowest = min(state.priorities[cursor["node"]], cursor["gain"]), _lowest(state.top_priorities)
    state.top_priorities[lowest] = max(state.top_priorities[lowest], priority)
    for child in range(2):
        span = state.spans[first_child + child]
        span[START], span[END], span[DEPTH] = middle if child else start, end if child else middle, depth
        state.pending[cursor["n_pending"] + 1 - child] = first_child + child
        state.oblique_ancestor[first_child + child], state.priorities[first_child + child] = ancestor, priority
    cursor["n_nodes"] += 2
    cursor["n_pending"] += 2


def sort_by_target(dataset: Dataset) -> Dataset:
    """Splits keep rows in their order, so after this no node has to sort for a median."""
    return dataset.subset(np.argsort(dataset.y[:, 0], kind="stable"))


def run_kernel(kernel: Callable[..., None], method_params: Any, state: ObliqueState) -> ObliqueState:
    """Run a method's kernel to its end, enlarging the buffers each time that it stops for lack of space."""
    while True:
        kernel(state, method_params)
        if not state.cursor[0]["n_pending"]:
            return state
        labels, terms, coefficients = state.buffer.labels, state.terms, state.coefficients
        if state.buffer.used[1] > len(labels) // 2:
            labels = np.resize(labels, 4 * len(labels))
        if state.cursor[0]["n_terms"] > len(terms) // 2:
            terms, coefficients = (np.resize(part, 4 * len(part)) for part in (terms, coefficients))
        state = state._replace(buffer=state.buffer._replace(labels=labels), terms=terms, coefficients=coefficients)


def grown_tree(state: ObliqueState, objective: Objective) -> GrownTree:
    cursor, (tests, labels, used) = state.cursor[0], state.buffer
    subtree = Subtree(state.nodes[: cursor["n_nodes"]], state.spans, tests[: used[0]], labels[: used[1]])
    terms = state.terms[: cursor["n_terms"]], state.coefficients[: cursor["n_terms"]]
    return assemble_tree(state.data, objective, subtree, state.columns[-1].copy(), terms)


class ObliqueGrower:
    def __init__(self, dataset: Dataset, oblique: ObliqueParams) -> None:
        self._greedy, self._oblique = Grower(dataset, rows_only=not oblique.single_features), oblique
        self._features = _impute(dataset)

    def grow(
        self, objective: Objective, params: GrowthParams, method: GrowMethod, max_leaves: int | None = None
    ) -> GrownTree:
        return grown_tree(method(self.start(objective, params)), objective).limit_leaves(max_leaves)

    def start(self, objective: Objective, params: GrowthParams) -> ObliqueState:
        """The state of a lone root. `min_gain` and `min_deviance` are given as shares of its impurity."""
        root = self._greedy.impurity(objective)
        params = params._replace(min_gain=params.min_gain * root)
        oblique = self._oblique._replace(min_deviance=self._oblique.min_deviance * root)
        data, columns = self._greedy.training_data(objective), self._greedy.columns(objective)
        features, n = self._features, columns.shape[1]
        widths = np.where(features.kinds == CATEGORY, np.minimum(features.n_levels, max(oblique.max_dummies, 1)), 1)
        n_variables = max(1, int(widths.sum()))
        splits = max(0, min(n // params.min_samples_leaf, 2 ** min(params.max_depth, 40)) - 1)
        cursor, spans = np.zeros(1, CURSOR), np.empty((2 * splits + 1, 3), np.int64)
        cursor["n_nodes"], cursor["n_pending"], cursor["random_state"], spans[0] = 1, 1, params.seed, (0, n, 0)
        labels = np.empty(1024 + 2 * n_variables * data.max_labels, LABEL)
        return ObliqueState(
            data=data,
            params=params,
            oblique=oblique,
            features=features,
            scratch=make_scratch(data, n),
            design=_empty_design_matrix(data, n_variables, n, objective.n_classes),
            projection=Projection(
                variables=np.empty(n_variables, np.int64),
                plane=np.zeros(n_variables + 1),
                terms=np.empty(n_variables, np.int64),
                coefficients=np.empty(n_variables),
                sums=np.empty(n),
                order=np.empty(n, np.int64),
            ),
            cursor=cursor,
            columns=columns,
            sides=np.empty(len(data.y), np.int8),
            pending=np.zeros(params.max_depth + 2, np.int64),
            nodes=np.zeros(len(spans), NODE),
            spans=spans,
            oblique_ancestor=np.full(len(spans), -1),
            priorities=np.full(len(spans), np.inf),
            top_priorities=np.zeros(max(oblique.max_leaves - 1, 1)),
            buffer=SplitBuffer(np.empty(splits + 1, TEST), labels, np.zeros(2, np.int64)),
            terms=np.zeros(1024 + 2 * n_variables, TERM),  # Growth never sets an origin or an operator.
            coefficients=np.empty(1024 + 2 * n_variables),
        )


def _empty_design_matrix(data: TrainingData, count: int, n_rows: int, n_classes: int) -> DesignMatrix:
    return DesignMatrix(
        values=np.empty((count, n_rows)),
        features=np.empty(count, np.int64),
        labels=np.empty((count, data.max_labels), np.bool_),
        means=np.empty(count),
        stds=np.empty(count),
        correlations=np.empty(count),
        response=np.empty(n_rows),
        weights=np.empty(n_rows),
        feature_order=np.arange(len(data.kinds)),
        label_stats=np.empty((3, data.max_labels)),
        label_work=np.empty((3, data.max_labels), np.int64),
        class_stats=np.empty((2, n_classes)),
    )


def _impute(dataset: Dataset) -> ImputedFeatures:
    kinds, x = feature_kinds(dataset.schema), dataset.x.T
    n_levels = np.array([len(feature.levels) for feature in dataset.schema.features], np.int64)
    fills = np.array([n_levels[j] if kinds[j] == CATEGORY else _lower_median(x[j]) for j in range(len(x))], np.float64)
    has_missing = bool(np.isnan(x).any())
    imputed = np.where(np.isnan(x), fills[:, None], x) if has_missing else x
    return ImputedFeatures(for_kernel(imputed), fills, kinds, n_levels, has_missing)


def _lower_median(values: Floats) -> float:
    """An observed value, so that it prints with no more digits than the data have."""
    known = values[~np.isnan(values)]
    return float(np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]) if len(known) else 0.0
