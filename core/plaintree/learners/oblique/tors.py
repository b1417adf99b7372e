"""TORS and WOLTReg (Carta and Frigau 2025), and a forest of TORS trees.

A node labels its rows low or high, and separates them on the most correlated features, by a weighted linear SVM (TORS)
or logistic regression (WOLTReg).
"""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common import base
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective, make_objective
from plaintree.learners.ensemble.bagging import fit_bagged, rows_per_leaf
from plaintree.learners.oblique.design_matrix import (
    N_GROUPINGS,
    PARTIAL,
    PEARSON,
    SPEARMAN,
    build_design_matrix,
    select_variables,
    set_response,
)
from plaintree.learners.oblique.fitting import ObliqueSettings, SvmCost, fit_oblique, oblique_learner
from plaintree.learners.oblique.grower import (
    ObliqueGrower,
    close_node,
    open_node,
    random_below,
    run_kernel,
    sort_by_target,
)
from plaintree.learners.oblique.solvers import HINGE, LOGISTIC, fit_hyperplane
from plaintree.learners.oblique.splitting import BEST_CUT, INTERCEPT_CUT, try_ancestor_projection, try_projection
from plaintree.learners.oblique.state import DesignMatrix, ObliqueParams, ObliqueState
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

STEP_GAIN, STEP_ROWS = 0.8, 40
"""Removing this share of the impurity of so many rows shows a step in the target. On a slope the most is 3/4."""
HARD_MARGIN = 1e4
STEP_REFITS = 4
"""How often the hard-margin fit of a step is tried, each time with more digits."""

CORRELATIONS = {"pearson": PEARSON, "spearman": SPEARMAN, "partial": PARTIAL}

TERM_PENALTY, SEARCH_PENALTY = 2.0, 6.0
"""A term's penalty is that of Akaike's criterion, and a searched cut counts as three terms."""
NEW_SUM_PRICE = 0.15
"""A sum is work to read. A new one must gain this share more than a single feature, or a sum that the rule has."""
REUSED_SUMS = 3
TOLERANCE = 0.01
"""Of the hyperplane's margins. Rounding the coefficients moves them about as much."""

TermsPerSplit: TypeAlias = Annotated[int, Field(ge=1, le=200, description="The most features that one split combines.")]
Correlation: TypeAlias = Annotated[
    Literal["pearson", "spearman", "partial"],
    Field(
        description="How a split's features are chosen. With partial, each is the one that correlates most with the "
        "target once those before it are accounted for."
    ),
]
Quantiles: TypeAlias = Annotated[
    int, Field(ge=1, le=99, description="How many evenly spaced quantiles are tried as the line between low and high.")
]
SearchThreshold: TypeAlias = Annotated[
    bool, Field(description="Whether the best threshold along a direction competes with the separator's own.")
]
SingleFeatures: TypeAlias = Annotated[
    bool, Field(description="Whether a combination has to beat the best split on one feature.")
]

PUBLISHED = {
    "correlation": "pearson",
    "quantiles": 1,
    "search_threshold": False,
    "single_features": False,
    "reuse_sums": False,
    "min_samples_split": 5,
    "min_samples_leaf": 2,
    "min_deviance": 0.01,
    "prune": False,
    "max_leaves": None,
}

FEW_LEAVES = 500
"""Up to so many, it pays to keep track of the nodes that are out of reach."""

FOREST_LEAVES = 500_000
"""About how many leaves the forest may have by default. Each split stores several terms."""
FOREST_TOLERANCE = 0.05
"""Looser, since the trees' errors average out."""


class TorsParams(NamedTuple):
    loss: int
    terms: int
    draw_terms: bool
    """Whether each node draws its number of terms, between 2 and `terms`."""
    correlation: int
    quantiles: int
    cost: float
    cuts: int
    reused_sums: int
    """How many of the nearest sums above a node it tries again."""
    new_sum_price: float
    refit_steps: bool
    """Whether a split that nearly matches a step in the target is fitted again with a hard margin."""
    tolerance: float


@kernel
def grow_tors(state: ObliqueState, tors: TorsParams) -> None:
    """A node tries a hyperplane for each quantile of a number, or each grouping of classes. Needs `sort_by_target`."""
    work = np.empty((2, state.columns.shape[1]))
    cursor, design, by_class = state.cursor[0], state.design, state.design.class_stats.shape[1] > 0
    while open_node(state):
        rows = state.columns[-1, cursor["start"] : cursor["end"]]
        ancestor = cursor["node"]
        for _ in range(tors.reused_sums):
            ancestor = state.oblique_ancestor[ancestor]
            if ancestor < 0:
                break
            try_ancestor_projection(state, rows, ancestor)
        # Never more than a share of what is left, so that a sum that completes a step always wins.
        cursor["score"] += tors.new_sum_price * min(cursor["gain"], cursor["impurity"] - cursor["gain"])
        n, k, previous = len(rows), int64(0), -1
        signs, costs, response = work[0, :n], work[1, :n], design.response[:n]
        for labelling in range(N_GROUPINGS if by_class else tors.quantiles):
            if by_class or not labelling:
                if not set_response(state, rows, labelling):
                    continue
                k = _choose_terms(state, tors, rows)
            if not k:
                continue
            if by_class:
                for i in range(n):
                    signs[i] = 1.0 if response[i] > 0 else -1.0
            else:
                n_low = _count_low(state.data.y, rows, design.weights, (labelling + 1) / (tors.quantiles + 1))
                if n_low == previous:
                    continue
                previous = n_low
                for i in range(n):
                    signs[i] = -1.0 if i < n_low else 1.0
            for i in range(n):
                costs[i] = tors.cost * design.weights[i] * abs(response[i])
            variables, plane = state.projection.variables[:k], state.projection.plane
            for attempt in range(1 + STEP_REFITS * (tors.refit_steps and n >= STEP_ROWS)):
                if attempt == 1:
                    _label_by_step(design, state.sides, rows, signs, costs)
                if attempt <= 1:
                    fit_hyperplane(design.values, variables, signs, costs, tors.loss, tors.tolerance, plane)
                score = cursor["score"]
                try_projection(state, k, n, tors.cuts, 4.0 ** (2 - attempt) if attempt else 1.0)
                share = cursor["gain"] / cursor["impurity"]
                if share < STEP_GAIN or share > 1 - 1e-9 or (not attempt and cursor["score"] == score):
                    break
        close_node(state)


@inner
def _label_by_step(design: DesignMatrix, sides: Ints, rows: Ints, signs: Floats, costs: Floats) -> None:
    """Label a row high if its response is above the middle between the means of the split's two sides."""
    response, weights, weight, total = design.response, design.weights, 0.0, 0.0
    for i in range(len(rows)):
        weight += sides[rows[i]] * weights[i]
        total += sides[rows[i]] * weights[i] * response[i]
    middle = (total / weight - total / (len(rows) - weight)) / 2  # The response is centred.
    for i in range(len(rows)):
        signs[i] = 1.0 if response[i] > middle else -1.0
        costs[i] = HARD_MARGIN * weights[i] * abs(response[i] - middle)


@inner
def _choose_terms(state: ObliqueState, tors: TorsParams, rows: Ints) -> int:
    design, n = state.design, len(rows)
    count = build_design_matrix(state, rows)
    k = min(tors.terms, count)
    if tors.draw_terms and k > 2:
        k = 2 + random_below(state.cursor, max(min(k, n - 1) - 1, 1))
    if k < 1 + state.oblique.single_features:
        return 0
    response, correlations, variables = design.response[:n], design.correlations[:count], state.projection.variables[:k]
    return select_variables(
        design.values, response, design.weights, correlations, tors.correlation, variables, int64(0)
    )


@inner
def _count_low(y: Floats, rows: Ints, weights: Floats, share: float) -> int:
    """How many of the sorted rows are at most the quantile or, if that is all of them, below it."""
    n, position, below = len(rows), 0, weights[0]
    while position + 1 < n and below < share * n * (1 - 1e-12):
        position += 1
        below += weights[position]
    quantile = y[rows[position], 0]
    step = -1 if quantile == y[rows[n - 1], 0] else 1
    while y[rows[position], 0] == quantile:
        position += step
    return position + (step < 0)


class TorsSettings(ObliqueSettings):
    max_leaves: base.MaxLeaves = 20
    as_published: bool = Field(
        default=False,
        description="Follow the authors' procedure: their defaults replace ours, labels enter one by one, and "
        "coefficients keep more digits.",
    )
    terms_per_split: TermsPerSplit = 2
    correlation: Correlation = "partial"
    quantiles: Quantiles = 1
    C: SvmCost = 1.0
    search_threshold: SearchThreshold = True
    single_features: SingleFeatures = True
    reuse_sums: bool = Field(
        default=True, description="Whether a node may cut the sum of a split above it again, which shortens rules."
    )
    min_deviance: float = Field(
        default=0.0, ge=0, le=1, description="Refuse a split that leaves less than this share of the root's impurity."
    )

    @model_validator(mode="before")
    @classmethod
    def _published_defaults(cls, given: Any) -> Any:
        return PUBLISHED | given if isinstance(given, dict) and given.get("as_published") else given

    def check(self, dataset: Dataset) -> None:
        super().check(dataset)
        if dataset.schema.target.kind == "classes":
            self.refuse_changed(["quantiles"], "classes have no quantiles")


class WoltregSettings(TorsSettings):
    C: SvmCost = 100.0


def fit_tors(dataset: Dataset, settings: TorsSettings, run: base.Run, loss: int) -> Model:
    oblique = ObliqueParams(settings.single_features, TERM_PENALTY, SEARCH_PENALTY, settings.min_deviance)
    if settings.as_published:
        oblique = ObliqueParams(
            settings.single_features,
            min_deviance=settings.min_deviance,
            max_dummies=settings.terms_per_split,
            rounding=1e-4,
        )
    if settings.max_leaves and settings.max_leaves <= FEW_LEAVES:
        oblique = oblique._replace(max_leaves=settings.max_leaves)
    tors = TorsParams(
        loss=loss,
        terms=settings.terms_per_split,
        draw_terms=False,
        correlation=CORRELATIONS[settings.correlation],
        quantiles=settings.quantiles,
        cost=settings.C,
        cuts=INTERCEPT_CUT | BEST_CUT if settings.search_threshold else INTERCEPT_CUT,
        reused_sums=REUSED_SUMS * settings.reuse_sums,
        new_sum_price=0.0 if settings.as_published else NEW_SUM_PRICE,
        refit_steps=settings.search_threshold,
        tolerance=1e-5 if settings.as_published else TOLERANCE,
    )
    return fit_oblique(dataset, settings, run, oblique, partial(run_kernel, grow_tors, tors))


TORS = oblique_learner(
    "tors",
    "Splits on short sums of features, such as `cement + 1.8 × slag <= 412`, found by a weighted linear SVM.",
    TorsSettings,
    partial(fit_tors, loss=HINGE),
)
WOLTREG = oblique_learner(
    "woltreg",
    "Like tors, with a weighted logistic regression in the SVM's place.",
    WoltregSettings,
    partial(fit_tors, loss=LOGISTIC),
)


class TorsForestSettings(base.LearnerSettings):
    n_trees: base.NTrees = 100
    features_per_split: base.FeaturesPerSplit = None
    terms_per_split: TermsPerSplit = 6
    correlation: Correlation = "partial"
    C: SvmCost = 1.0
    search_threshold: SearchThreshold = True
    single_features: SingleFeatures = True
    max_depth: base.MaxDepth = 60
    min_samples_split: base.MinSamplesSplit = 5
    min_samples_leaf: int | None = Field(
        default=None, ge=1, le=10**9, description="The fewest rows in a leaf. By default 2, or more in a large table."
    )


def fit_tors_forest(dataset: Dataset, settings: TorsForestSettings, run: base.Run) -> Model:
    dataset, n_features = sort_by_target(dataset), len(dataset.schema.features)
    n_drawn = min(n_features, settings.features_per_split or max(2, math.ceil(n_features / 2)))
    min_leaf = settings.min_samples_leaf or max(2, rows_per_leaf(dataset, settings.n_trees, FOREST_LEAVES))
    params = GrowthParams(settings.max_depth, settings.min_samples_split, min_leaf, features_per_split=n_drawn)
    tors = TorsParams(
        loss=HINGE,
        terms=settings.terms_per_split,
        draw_terms=True,
        correlation=CORRELATIONS[settings.correlation],
        quantiles=1,
        cost=settings.C,
        cuts=BEST_CUT if settings.search_threshold else INTERCEPT_CUT,
        reused_sums=0,
        new_sum_price=0.0,
        refit_steps=False,
        tolerance=FOREST_TOLERANCE,
    )
    # The forest applies any costs itself, to the combined probabilities.
    objective = make_objective(replace(dataset, costs=None))
    grower = ObliqueGrower(dataset, ObliqueParams(settings.single_features))
    model = fit_bagged(dataset, partial(_grow_member, grower, objective, params, tors), settings.n_trees, "mean", run)
    members = {"features_per_split": n_drawn, "min_samples_leaf": min_leaf}
    return replace(model, details={"members": members, **model.details})


def _grow_member(
    grower: ObliqueGrower, objective: Objective, params: GrowthParams, tors: TorsParams, counts: Floats, seed: int
) -> Tree:
    bootstrap = replace(objective, weights=objective.weights * counts)
    return grower.grow(bootstrap, params._replace(seed=seed), partial(run_kernel, grow_tors, tors)).tree


TORS_FOREST = base.Learner(
    name="tors_forest",
    summary="Many full tors trees on bootstrap samples, with out-of-bag error. Accurate, but it has no rules to read.",
    settings=TorsForestSettings,
    fit=fit_tors_forest,
    targets=("classes", "numbers"),
    provenance="described",
)
