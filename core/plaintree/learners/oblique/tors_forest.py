"""A forest of TORS trees, in which each node draws how many features to combine."""

import math
from dataclasses import replace
from functools import partial

from pydantic import Field

from plaintree.arrays import Floats
from plaintree.learners.common import base
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective, make_objective
from plaintree.learners.ensemble.bagging import fit_bagged, rows_per_leaf
from plaintree.learners.oblique import tors
from plaintree.learners.oblique.combining import OWN, SEARCHED
from plaintree.learners.oblique.fitting import Price
from plaintree.learners.oblique.grower import Method, ObliqueGrower, by_target, complete
from plaintree.learners.oblique.separating import Recipe, grow_separating
from plaintree.learners.oblique.solvers import HINGE
from plaintree.learners.oblique.state import Style
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

LEAF_BUDGET = 500_000
"""About how many leaves the forest may have by default. Each split stores several terms."""
PRECISION = 0.05
"""Of the separators' margins. The trees' errors average out."""


class TorsForestSettings(base.Settings):
    n_trees: base.NTrees = 100
    features_per_split: base.FeaturesPerSplit = None
    terms_per_split: tors.TermsPerSplit = 6
    correlation: tors.Correlation = "partial"
    C: Price = 1.0
    search_threshold: tors.SearchThreshold = True
    single_features: tors.SingleFeatures = True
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
        correlation=tors.CORRELATIONS[settings.correlation],
        quantiles=1,
        cost=settings.C,
        thresholds=SEARCHED if settings.search_threshold else OWN,
        reuse_sums=False,
        sharpen=False,
        precision=PRECISION,
    )
    # The forest applies any costs itself, to the combined probabilities.
    objective = make_objective(replace(dataset, costs=None))
    grower, method = ObliqueGrower(dataset, Style(settings.single_features)), partial(complete, grow_separating, recipe)
    model = fit_bagged(dataset, partial(_grow, grower, objective, rules, method), settings.n_trees, "mean", run)
    return replace(model, details={"members": {"features_per_split": drawn, "min_samples_leaf": leaf}, **model.details})


def _grow(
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
