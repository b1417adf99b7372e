"""The most accurate model that stays within a reading budget."""

from pydantic import Field

from plaintree.learners.auto.model_tree import MODEL_TREE, MOST_OUTPUTS, PageSettings
from plaintree.learners.auto.one_page.choosing import Choice
from plaintree.learners.common import base
from plaintree.model.model import Model
from plaintree.parallel import single_threaded_blas
from plaintree.table.dataset import Dataset
from plaintree.table.features import Target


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
        return self.formulas and target.kind in MODEL_TREE.targets and target.n_outputs <= MOST_OUTPUTS

    def check(self, dataset: Dataset) -> None:
        if self.has_formulas(dataset.schema.target):
            self.refuse_changed(["features_per_condition"], "with formulas every condition names one feature")


def fit_auto(dataset: Dataset, settings: AutoSettings, run: base.Run) -> Model:
    target, choice = dataset.schema.target, Choice(dataset, settings.budget, run)
    with single_threaded_blas:
        choice.try_cart()
        if settings.has_formulas(target):
            choice.try_formulas()
        elif target.n_outputs <= MOST_OUTPUTS:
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
)
