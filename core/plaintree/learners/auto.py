"""The most accurate model that stays within a reading budget."""

from pydantic import Field

from plaintree.learners import base
from plaintree.learners.model_tree import MODEL_TREE, MOST_OUTPUTS, PageSettings
from plaintree.learners.one_page.choosing import Choice
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset


class AutoSettings(PageSettings):
    formulas: bool = Field(default=True, description="If false, each rule ends in a constant.")


def fit_auto(dataset: Dataset, settings: AutoSettings, run: base.Run) -> Model:
    target, choice = dataset.schema.target, Choice(dataset, settings.budget, run)
    choice.try_cart()
    if settings.formulas and target.kind in MODEL_TREE.targets and target.n_outputs <= MOST_OUTPUTS:
        choice.try_formulas()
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
