"""The settings and the pruning that the oblique single-tree learners share."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from plaintree.learners.common import base
from plaintree.learners.common.objective import make_objective
from plaintree.learners.common.pruning_cv import GrowthSettings, PruningFolds, SizeRule, prune_by_cv
from plaintree.learners.oblique.grower import GrowMethod, ObliqueGrower, sort_by_target
from plaintree.learners.oblique.state import ObliqueParams
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

SvmCost: TypeAlias = Annotated[
    float,
    Field(ge=1e-6, le=1e6, description="The weight of a separator's errors against its coefficients' size."),
]


class ObliqueSettings(GrowthSettings):
    min_samples_split: base.MinSamplesSplit = 10
    min_samples_leaf: base.MinSamplesLeaf = 5
    prune: bool = Field(default=True, description="Whether the grown tree is pruned.")
    size_rule: SizeRule = "minimum"
    pruning_folds: PruningFolds = 10

    def check(self, dataset: Dataset) -> None:
        if not self.prune:
            self.refuse_changed(["size_rule", "pruning_folds"], "the tree is not pruned")


def oblique_learner(
    name: str, summary: str, settings: type[ObliqueSettings], fit: Callable[[Dataset, Any, base.Run], Model]
) -> base.Learner:
    forest_defaults = {
        "prune": False,
        "min_samples_split": 5,
        "min_samples_leaf": 2,
        "max_depth": 60,
        "max_leaves": None,
    }
    return base.Learner(
        name, summary, settings, fit, ("classes", "numbers"), "described", forest_defaults=forest_defaults
    )


def fit_oblique(
    dataset: Dataset, settings: ObliqueSettings, run: base.Run, oblique: ObliqueParams, method: GrowMethod
) -> Model:
    run.progress(0, "growing the tree")
    dataset = sort_by_target(dataset)
    objective = make_objective(dataset)
    grower, params = ObliqueGrower(dataset, oblique), settings.growth_params(run)
    grow = partial(grower.grow, params=params, method=method, max_leaves=settings.max_leaves)
    if not settings.prune:
        return Model(dataset.schema, [grow(objective).tree], costs=dataset.costs)
    return prune_by_cv(dataset, objective, grow, settings.size_rule, settings.pruning_folds, run)
