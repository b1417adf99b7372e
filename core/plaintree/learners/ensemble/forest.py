"""Random forests and bagging (Breiman 1996, 2001) over any single-tree learner."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import ConfigDict, Field

from plaintree.arrays import Floats
from plaintree.errors import InputError
from plaintree.learners.c45.c50 import C50Settings
from plaintree.learners.cart import CartSettings, grow_unpruned
from plaintree.learners.common import base
from plaintree.learners.common.greedy.grower import Grower
from plaintree.learners.common.node_values import shrunk_tree
from plaintree.learners.common.objective import make_objective
from plaintree.learners.ensemble.bagging import CombiningRule, GrowMember, fit_bagged, rows_per_leaf
from plaintree.learners.single_trees import SINGLE_TREES
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

MEMBERS = {learner.name: learner for learner in SINGLE_TREES if learner.forest_defaults is not None}

LEAF_BUDGET = 2_000_000
"""About how many leaves a forest may have by default. Fully grown on a large table, it would not fit in memory."""


class ForestSettings(base.LearnerSettings):
    """Any other setting goes to the members' learner."""

    model_config = ConfigDict(extra="allow")

    n_trees: base.NTrees = 200
    features_per_split: base.FeaturesPerSplit = None
    combine: CombiningRule = Field(default="mean", description="How the trees' answers become one.")
    base_learner: Literal[*MEMBERS] = Field(  # type: ignore[valid-type]
        default="cart", description="The learner of the trees, whose own settings may be given too."
    )

    def member_settings(self, dataset: Dataset) -> base.LearnerSettings:
        learner = MEMBERS[self.base_learner]
        defaults = dict(learner.forest_defaults or {})
        if "min_samples_leaf" in defaults:
            budgeted = rows_per_leaf(dataset, self.n_trees, LEAF_BUDGET)
            defaults["min_samples_leaf"] = max(defaults["min_samples_leaf"], budgeted)
        return learner.read_settings(defaults | (self.model_extra or {}), dataset)

    def check(self, dataset: Dataset) -> None:
        learner = MEMBERS[self.base_learner]
        if target := learner.unsupported_target(dataset):
            detail = f"A forest of {learner.name} trees cannot predict {target}. Choose another base_learner."
            raise InputError.about("params.base_learner", detail)
        if "vote" in self.combine and dataset.schema.target.kind == "numbers":
            raise InputError.about("params.combine", "Trees cannot vote on a number. Use mean or weighted_mean.")
        if dataset.monotone is not None and not learner.monotone:
            detail = f"A forest of {learner.name} trees cannot keep the directions in `monotone`. Use cart trees."
            raise InputError.about("params.base_learner", detail)
        if dataset.monotone is not None and self.combine == "selection":
            detail = "selection picks a tree for each row, so it cannot keep the directions in `monotone`. Use mean."
            raise InputError.about("params.combine", detail)
        if isinstance(settings := self.member_settings(dataset), CartSettings):
            settings.refuse_changed(["cp", "size_rule", "pruning_folds"], "a forest's trees are not pruned")
        if isinstance(settings, C50Settings):
            settings.refuse_changed(["trials"], "a forest's members are single trees")


def fit_forest(dataset: Dataset, settings: ForestSettings, run: base.Run) -> Model:
    count, is_regression = len(dataset.schema.features), dataset.schema.target.kind == "numbers"
    n_drawn = min(count, settings.features_per_split or math.ceil(count / 3 if is_regression else math.sqrt(count)))
    # Members get no costs: the forest applies them to the combined probabilities.
    member_settings, plain = settings.member_settings(dataset), replace(dataset, costs=None)
    member_run = base.Run(reporting=False, features_per_split=n_drawn if n_drawn < count else 0)
    learner = MEMBERS[settings.base_learner]
    grow: GrowMember
    if isinstance(member_settings, CartSettings):
        grow = partial(_grow_cart, Grower(plain), plain, member_settings, member_run)
    else:
        grow = partial(_grow_any, learner, plain, member_settings, member_run)
    model = fit_bagged(dataset, grow, settings.n_trees, settings.combine, run)
    members = {"features_per_split": n_drawn, **member_settings.model_dump(mode="json", exclude_none=True)}
    return replace(model, details={"members": members, **model.details}, warnings=learner.weight_warnings(dataset))


def _grow_cart(
    grower: Grower, dataset: Dataset, settings: CartSettings, run: base.Run, counts: Floats, seed: int
) -> Tree:
    """Bootstrap counts become weights, so that all the trees share one sort of the table."""
    objective = make_objective(dataset, settings.criterion, settings.standardize)
    objective = replace(objective, weights=dataset.weights * counts)
    tree = grow_unpruned(grower, objective, settings, replace(run, seed=seed)).tree
    return shrunk_tree(tree, settings.shrinkage) if settings.shrinkage else tree


def _grow_any(
    learner: base.Learner, dataset: Dataset, settings: base.LearnerSettings, run: base.Run, counts: Floats, seed: int
) -> Tree:
    sample = dataset.subset(np.arange(dataset.n_rows).repeat(counts.astype(np.int64)))
    return learner.train(sample, settings, replace(run, seed=seed)).only_tree


FOREST = base.Learner(
    name="forest",
    summary="Many full trees on bootstrap samples, with out-of-bag error. Accurate, but it has no rules to read.",
    settings=ForestSettings,
    fit=fit_forest,
    targets=("classes", "numbers", "flags"),
    provenance="described",
    several_targets=True,
    monotone=True,
)
