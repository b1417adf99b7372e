"""The TORS procedure at a node: call its rows low or high, and separate them on the most correlated features."""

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
    GROUPINGS,
    PARTIAL,
    PEARSON,
    SPEARMAN,
    choose,
    describe,
    set_response,
)
from plaintree.learners.oblique.grower import (
    Method,
    ObliqueGrower,
    ObliqueSettings,
    Price,
    by_target,
    close_node,
    complete,
    draw,
    fit_oblique,
    oblique_learner,
    open_node,
)
from plaintree.learners.oblique.solvers import HINGE, LOGISTIC, fit_hyperplane
from plaintree.learners.oblique.splitting import OWN, SEARCHED, offer, offer_inherited
from plaintree.learners.oblique.state import Candidates, Growth, Style
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

STEP_GAIN, STEP_ROWS = 0.8, 40
"""A split of so many rows that removes this share of their impurity has met a step. On a slope it removes up to 3/4."""
HARD_MARGIN = 1e4
SHARPENINGS = 4
"""Each keeps more digits than the one before."""


CORRELATIONS = {"pearson": PEARSON, "spearman": SPEARMAN, "partial": PARTIAL}

TERM_PRICE, SEARCH_PRICE = 2.0, 6.0
"""See `Style`. A term costs what it does in Akaike's criterion, and a searched cut as much as three."""
PRECISION = 0.01
"""Of the separator's margins. Rounding the coefficients moves them about as much."""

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
}


LEAF_BUDGET = 500_000
"""About how many leaves the forest may have by default. Each split stores several terms."""
FOREST_TOLERANCE = 0.05
"""Of the separators' margins. The trees' errors average out."""


class Recipe(NamedTuple):
    loss: int
    terms: int
    draw_terms: bool
    """Whether each node draws its number of terms, between 2 and `terms`."""
    correlation: int
    quantiles: int
    cost: float
    thresholds: int
    reuse_sums: bool
    sharpen: bool
    """Whether a separator that has nearly found a step is fitted again, to find it exactly."""
    precision: float


@kernel
def grow_separating(growth: Growth, recipe: Recipe) -> None:
    """A node tries a separator for each quantile of a number, or each grouping of classes."""
    room = np.empty((2, growth.columns.shape[1]))
    at, candidates, by_class = growth.cursor[0], growth.candidates, growth.candidates.classes.shape[1] > 0
    while open_node(growth):
        rows = growth.columns[-1, at["start"] : at["end"]]
        if recipe.reuse_sums:
            offer_inherited(growth, rows)
        n, k, previous = len(rows), int64(0), -1
        signs, costs, response = room[0, :n], room[1, :n], candidates.response[:n]
        for turn in range(GROUPINGS if by_class else recipe.quantiles):
            if by_class or not turn:
                if not set_response(growth, rows, turn):
                    continue
                k = _choose_terms(growth, recipe, rows)
            if not k:
                continue
            if by_class:
                for i in range(n):
                    signs[i] = 1.0 if response[i] > 0 else -1.0
            else:
                n_low = _count_low(growth.problem.y, rows, candidates.weights, (turn + 1) / (recipe.quantiles + 1))
                if n_low == previous:
                    continue
                previous = n_low
                for i in range(n):
                    signs[i] = -1.0 if i < n_low else 1.0
            for i in range(n):
                costs[i] = recipe.cost * candidates.weights[i] * abs(response[i])
            chosen, plane = growth.combination.chosen[:k], growth.combination.plane
            for attempt in range(1 + SHARPENINGS * (recipe.sharpen and n >= STEP_ROWS)):
                if attempt == 1:
                    _label_step(candidates, growth.sides, rows, signs, costs)
                if attempt <= 1:
                    fit_hyperplane(candidates.values, chosen, signs, costs, recipe.loss, recipe.precision, plane)
                score = at["score"]
                offer(growth, k, n, recipe.thresholds, 4.0 ** (2 - attempt) if attempt else 1.0)
                share = at["gain"] / at["impurity"]
                if share < STEP_GAIN or share > 1 - 1e-9 or (not attempt and at["score"] == score):
                    break
        close_node(growth)


@inner
def _label_step(candidates: Candidates, sides: Ints, rows: Ints, signs: Floats, costs: Floats) -> None:
    """Call a row high if it lies above the middle between the means of the split's two sides."""
    response, weights, weight, total = candidates.response, candidates.weights, 0.0, 0.0
    for i in range(len(rows)):
        weight += sides[rows[i]] * weights[i]
        total += sides[rows[i]] * weights[i] * response[i]
    middle = (total / weight - total / (len(rows) - weight)) / 2  # The response is centred.
    for i in range(len(rows)):
        signs[i] = 1.0 if response[i] > middle else -1.0
        costs[i] = HARD_MARGIN * weights[i] * abs(response[i] - middle)


@inner
def _choose_terms(growth: Growth, recipe: Recipe, rows: Ints) -> int:
    candidates, n = growth.candidates, len(rows)
    count = describe(candidates, growth.features, growth.cursor[0]["n_drawn"], growth.style.dummies, rows)
    k = min(recipe.terms, count)
    if recipe.draw_terms and k > 2:
        k = 2 + draw(growth.cursor, max(min(k, n - 1) - 1, 1))
    if k < 1 + growth.style.single_features:
        return 0
    response, chosen = candidates.response[:n], growth.combination.chosen[:k]
    return choose(
        candidates.values, response, candidates.weights, candidates.correlations[:count], recipe.correlation, chosen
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
    as_published: bool = Field(
        default=False,
        description="Follow the authors' procedure: their defaults replace ours, labels enter one by one, and "
        "coefficients keep more digits.",
    )
    terms_per_split: TermsPerSplit = 2
    correlation: Correlation = "partial"
    quantiles: Quantiles = 1
    C: Price = 1.0
    search_threshold: SearchThreshold = True
    single_features: SingleFeatures = True
    reuse_sums: bool = Field(
        default=True, description="Whether a node may cut the sum of the split above it again, which shortens rules."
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
    C: Price = 100.0


def fit_tors(dataset: Dataset, settings: TorsSettings, run: base.Run, loss: int) -> Model:
    style = Style(settings.single_features, TERM_PRICE, SEARCH_PRICE, settings.min_deviance)
    if settings.as_published:
        style = Style(
            settings.single_features,
            min_deviance=settings.min_deviance,
            dummies=settings.terms_per_split,
            rounding=1e-4,
        )
    recipe = Recipe(
        loss=loss,
        terms=settings.terms_per_split,
        draw_terms=False,
        correlation=CORRELATIONS[settings.correlation],
        quantiles=settings.quantiles,
        cost=settings.C,
        thresholds=OWN | SEARCHED if settings.search_threshold else OWN,
        reuse_sums=settings.reuse_sums,
        sharpen=settings.search_threshold,
        precision=1e-5 if settings.as_published else PRECISION,
    )
    return fit_oblique(dataset, settings, run, style, partial(complete, grow_separating, recipe))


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


class TorsForestSettings(base.Settings):
    n_trees: base.NTrees = 100
    features_per_split: base.FeaturesPerSplit = None
    terms_per_split: TermsPerSplit = 6
    correlation: Correlation = "partial"
    C: Price = 1.0
    search_threshold: SearchThreshold = True
    single_features: SingleFeatures = True
    max_depth: base.MaxDepth = 60
    min_samples_split: base.MinSamplesSplit = 5
    min_samples_leaf: int | None = Field(
        default=None, ge=1, le=10**9, description="The fewest rows in a leaf. By default 2, or more in a large table."
    )


def fit_tors_forest(dataset: Dataset, settings: TorsForestSettings, run: base.Run) -> Model:
    dataset, count = by_target(dataset), len(dataset.schema.features)
    drawn = min(count, settings.features_per_split or max(2, math.ceil(count / 2)))
    leaf = settings.min_samples_leaf or max(2, rows_per_leaf(dataset, settings.n_trees, LEAF_BUDGET))
    rules = GrowthParams(settings.max_depth, settings.min_samples_split, leaf, features_per_split=drawn)
    recipe = Recipe(
        loss=HINGE,
        terms=settings.terms_per_split,
        draw_terms=True,
        correlation=CORRELATIONS[settings.correlation],
        quantiles=1,
        cost=settings.C,
        thresholds=SEARCHED if settings.search_threshold else OWN,
        reuse_sums=False,
        sharpen=False,
        precision=FOREST_TOLERANCE,
    )
    # The forest applies any costs itself, to the combined probabilities.
    objective = make_objective(replace(dataset, costs=None))
    grower, method = ObliqueGrower(dataset, Style(settings.single_features)), partial(complete, grow_separating, recipe)
    model = fit_bagged(dataset, partial(_grow_member, grower, objective, rules, method), settings.n_trees, "mean", run)
    return replace(model, details={"members": {"features_per_split": drawn, "min_samples_leaf": leaf}, **model.details})


def _grow_member(
    grower: ObliqueGrower, objective: Objective, rules: GrowthParams, method: Method, counts: Floats, seed: int
) -> Tree:
    return grower.grow(replace(objective, weights=objective.weights * counts), rules._replace(seed=seed), method).tree


TORS_FOREST = base.Learner(
    name="tors_forest",
    summary="Many full tors trees on bootstrap samples, with out-of-bag error. Accurate, but it has no rules to read.",
    settings=TorsForestSettings,
    fit=fit_tors_forest,
    targets=("classes", "numbers"),
    provenance="described",
)
