"""Splitting one node on a feature, or on a sum that stepwise regression finds. `auto` grows its rules with this."""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.columns import CATEGORY
from plaintree.learners.common.greedy.criteria import WEIGHT
from plaintree.learners.common.greedy.grower import END, START
from plaintree.learners.common.greedy.search import search_feature
from plaintree.learners.common.greedy.state import TIE
from plaintree.learners.common.rounding import COEFFICIENT_DIGITS
from plaintree.learners.oblique.design_matrix import PARTIAL, build_design_matrix, select_variables, set_response
from plaintree.learners.oblique.grower import close_node, next_node, run_kernel
from plaintree.learners.oblique.solvers import dot, least_squares
from plaintree.learners.oblique.splitting import BEST_CUT, try_projection
from plaintree.learners.oblique.state import ObliqueParams, ObliqueState

TERM_PENALTY, LABEL_PENALTY = 2.0, 0.6
"""What a further term or label would gain by chance, in units of the node's variance."""
TERM_SHARE = 0.05
"""To be worth reading, a further term must also gain this share of what the best single feature does."""

REGRESSION_PARAMS = ObliqueParams(single_features=True, term_penalty=1.0, rounding=0.05, max_digits=COEFFICIENT_DIGITS)


class _NodeParams(NamedTuple):
    may_sum: Flags
    max_terms: int
    component: Floats
    """The factors that turn a row's targets into its response."""


def split_node(state: ObliqueState, node: int, may_sum: Flags, max_terms: int) -> ObliqueState:
    """Split a leaf, if it can be, and leave the split's score in the cursor. `may_sum` has a flag for each feature.

    The regression's response is the first principal component of the node's targets.
    """
    rows, data = state.columns[-1, state.spans[node, START] : state.spans[node, END]], state.data
    errors = (data.y[rows] - np.average(data.y[rows], axis=0, weights=data.weights[rows])) * data.scales
    component = np.linalg.eigh((errors.T * data.weights[rows]) @ errors)[1][:, -1]
    state.pending[0], state.cursor["n_pending"] = node, 1
    return run_kernel(_split_pending, _NodeParams(may_sum, max_terms, component * data.scales), state)


@kernel
def _split_pending(state: ObliqueState, params: _NodeParams) -> None:
    if not next_node(state):
        return
    _try_single_features(state, params.may_sum)
    cursor, design, projection = state.cursor[0], state.design, state.projection
    rows, n = state.columns[-1, cursor["start"] : cursor["end"]], cursor["end"] - cursor["start"]
    set_response(state, rows, int64(0))
    for i in range(n):
        design.response[i] = dot(state.data.y[rows[i]], params.component)
    count = build_design_matrix(state, rows) if params.max_terms > 1 else 0
    for k in range(2, min(params.max_terms, count) + 1):
        if not _select_with_exchanges(state, n, k, np.empty(count)):
            break
        selected = np.empty((k, n))
        for j in range(k):
            for i in range(n):
                selected[j, i] = design.values[projection.variables[j], i]
        least_squares(selected, design.weights, design.response[:n], np.empty((k + 1, n + k)), projection.plane[:k])
        try_projection(state, k, n, int64(BEST_CUT), 1.0)
    close_node(state)
    cursor["n_pending"] = 0


@inner
def _try_single_features(state: ObliqueState, may_sum: Flags) -> None:
    """Also list the features that may enter a sum, without the categories whose gain is mostly chance."""
    cursor, data, tie = state.cursor[0], state.data, TIE * state.cursor[0]["impurity"]
    variance = cursor["impurity"] / state.scratch.node_stats[WEIGHT]
    cursor["score"], cursor["n_drawn"] = 0.0, 0
    for feature in range(len(may_sum)):
        column = state.columns[feature, cursor["start"] : cursor["end"]]
        gain, position, side = search_feature(data, state.params, state.scratch, feature, column, 0.0, tie)
        score = gain - (LABEL_PENALTY * variance * (position - 2) if data.kinds[feature] == CATEGORY else 0.0)
        if not (position and score > 0):
            continue
        if score > cursor["score"] + tie:
            cursor["feature"], cursor["position"], cursor["missing_side"] = feature, position, side
            cursor["gain"], cursor["score"] = gain, score
        if may_sum[feature] and score > gain / 2:
            state.design.feature_order[cursor["n_drawn"]] = feature
            cursor["n_drawn"] += 1
    cursor["penalty_unit"] = TERM_PENALTY * variance + TERM_SHARE * cursor["score"]


@inner
def _select_with_exchanges(state: ObliqueState, n: int, k: int, correlations: Floats) -> bool:
    """Add a kth variable to the projection, then choose each again given the others (sequential replacement).

    False if all the other variables are collinear with those selected.
    """
    design, variables = state.design, state.projection.variables[:k]
    values, response, weights = design.values, design.response[:n], design.weights
    for exchange in range(k + 1):
        for j in range(k - 1 if exchange else 0):
            variables[j] = variables[j + 1]
        for j in range(len(correlations)):
            correlations[j] = design.correlations[j]
        n_fixed = k - 1 if exchange or k > 2 else 0
        if select_variables(values, response, weights, correlations, int64(PARTIAL), variables, n_fixed) < k:
            return False
    return True
