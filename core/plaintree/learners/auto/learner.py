"""The learners `model_tree` and `auto`, whose models stay within a budget of leaves, terms and depth.

In a model tree any node may add clipped linear terms, which hold for all the rows below it. `auto` chooses between
model trees and plain rules by inner cross-validation.
"""

from pydantic import Field

from plaintree.errors import InputError
from plaintree.learners.auto.one_page.choosing import Choice
from plaintree.learners.auto.one_page.contest import Budget
from plaintree.learners.common import base
from plaintree.model.model import Model
from plaintree.parallel import single_threaded_blas
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Target

MAX_FORMULA_OUTPUTS = 30
"""Every term has a coefficient for each class or target, and more than these do not fit on a page."""


class PageSettings(base.LearnerSettings):
    max_leaves: int = Field(default=16, ge=1, le=200, description="The most leaves in a tree.")
    max_terms: int = Field(
        default=40, ge=0, le=200, description="The most that a reader must read: features named in splits, and terms."
    )
    max_depth: base.MaxDepth = 30

    @property
    def budget(self) -> Budget:
        return Budget(self.max_leaves, self.max_terms, self.max_depth)


class ModelTreeSettings(PageSettings):
    def check(self, dataset: Dataset) -> None:
        if (count := dataset.schema.target.n_outputs) > MAX_FORMULA_OUTPUTS:
            raise InputError.about(
                "target",
                f"model_tree writes formulas for at most {MAX_FORMULA_OUTPUTS} classes or targets, and there are "
                f"{count}. Use auto, or merge the rare ones.",
            )


def fit_model_tree(dataset: Dataset, settings: ModelTreeSettings, run: base.Run) -> Model:
    choice = Choice(dataset, settings.budget, run)
    with single_threaded_blas:
        choice.try_formulas()
        return choice.model()


MODEL_TREE = base.Learner(
    name="model_tree",
    summary="A small tree with short formulas, which for classes are points on a scorecard.",
    settings=ModelTreeSettings,
    fit=fit_model_tree,
    targets=("classes", "numbers"),
    provenance="ours",
    several_targets=True,
    monotone=True,
)


class AutoSettings(PageSettings):
    formulas: bool = Field(default=True, description="If false, every rule ends in a constant.")
    features_per_condition: int = Field(
        default=3,
        ge=1,
        le=6,
        description="Without formulas, a condition may compare a weighted sum of up to so many features with a "
        "threshold, where that predicts better.",
    )

    def has_formulas(self, target: Target) -> bool:
        return self.formulas and target.kind in MODEL_TREE.targets and target.n_outputs <= MAX_FORMULA_OUTPUTS

    def check(self, dataset: Dataset) -> None:
        if self.has_formulas(dataset.schema.target):
            self.refuse_changed(["features_per_condition"], "with formulas every condition names one feature")


def fit_auto(dataset: Dataset, settings: AutoSettings, run: base.Run) -> Model:
    target, choice = dataset.schema.target, Choice(dataset, settings.budget, run)
    with single_threaded_blas:
        choice.try_cart()
        if settings.has_formulas(target):
            choice.try_formulas()
        elif target.n_outputs <= MAX_FORMULA_OUTPUTS:
            choice.try_summed_rules(settings.features_per_condition)
        return choice.model()


AUTO = base.Learner(
    name="auto",
    summary="Chooses the method and the size that predict best while the model still fits on one page.",
    settings=AutoSettings,
    fit=fit_auto,
    targets=("classes", "numbers", "flags"),
    provenance="ours",
    several_targets=True,
    monotone=True,
)
