"""One tree in which any node may add clipped linear terms, which hold for all the rows below it."""

from typing import Annotated, TypeAlias

from pydantic import Field

from plaintree.errors import InputError
from plaintree.learners.auto.one_page.choosing import Choice
from plaintree.learners.auto.one_page.contest import Budget
from plaintree.learners.common import base
from plaintree.model.model import Model
from plaintree.parallel import single_threaded_blas
from plaintree.table.dataset import Dataset

MOST_OUTPUTS = 30
"""Every term has a coefficient for each class or target, and more than these are no longer a page."""

PageLeaves: TypeAlias = Annotated[int, Field(ge=1, le=200, description="The most leaves in a tree.")]
MaxTerms: TypeAlias = Annotated[
    int, Field(ge=0, le=200, description="The most that a reader must read: features named in splits, and terms.")
]


class PageSettings(base.Settings):
    max_leaves: PageLeaves = 16
    max_terms: MaxTerms = 40
    max_depth: base.MaxDepth = 30

    @property
    def budget(self) -> Budget:
        return Budget(self.max_leaves, self.max_terms, self.max_depth)


class ModelTreeSettings(PageSettings):
    def check(self, dataset: Dataset) -> None:
        if (count := dataset.schema.target.n_outputs) > MOST_OUTPUTS:
            raise InputError.about(
                "target",
                f"model_tree writes formulas for at most {MOST_OUTPUTS} classes or targets, and there are {count}. "
                "Use auto, or merge the rare ones.",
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
)
