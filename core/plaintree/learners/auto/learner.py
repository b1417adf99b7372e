"""The learners `model_tree` and `auto`, whose models stay within what a person can read.

Both give a page: one small tree of rules, and one line for each feature. `auto` gives rules alone if it is asked to,
or if the target suits no lines.
"""

from dataclasses import replace

from pydantic import Field

from plaintree.errors import InputError
from plaintree.learners.auto.counting import counted_tree, unexplained_share
from plaintree.learners.auto.distillation import DISTILLED_ROWS
from plaintree.learners.auto.page import search
from plaintree.learners.auto.page.cuts import MAX_CONDITIONS
from plaintree.learners.auto.page.finishing import finished_model
from plaintree.learners.auto.page.lines import keep_directions
from plaintree.learners.auto.page.quantiles import exact_quantiles
from plaintree.learners.auto.page.teacher import distil
from plaintree.learners.auto.plain_rules.search import fit_plain_rules
from plaintree.learners.auto.training_rows import Budget, TrainingRows, affordable_rows, sampled
from plaintree.learners.cart import CART, CartSettings
from plaintree.learners.common import base
from plaintree.learners.common.monotone import monotone_tree
from plaintree.model.model import Model
from plaintree.parallel import single_threaded_blas
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Target

MAX_FORMULA_OUTPUTS = 30
"""Every entry has an amount for each class or target, and more than these do not fit on a page."""
CLEARLY_BETTER = 0.04
"""In skill on the training rows."""
REFITTED_ROWS = 6
"""The final amounts are fitted to up to this many times the rows that the search could afford."""


class PageSettings(base.LearnerSettings):
    max_leaves: int = Field(default=16, ge=1, le=200, description="The most leaves in a tree.")
    max_terms: int = Field(
        default=40,
        ge=0,
        le=200,
        description="The most that a reader must read: splits, and the steps between the entries of lines.",
    )
    max_lines: int = Field(default=15, ge=0, le=100, description="The most lines on the page.")
    max_depth: base.MaxDepth = 30

    @property
    def shares_missing_labels(self) -> bool:
        return True

    @property
    def budget(self) -> Budget:
        return Budget(self.max_leaves, self.max_terms, self.max_depth, self.max_lines)


class ModelTreeSettings(PageSettings):
    def check(self, dataset: Dataset) -> None:
        if (count := dataset.schema.target.n_outputs) > MAX_FORMULA_OUTPUTS:
            raise InputError.about(
                "target",
                f"model_tree writes lines for at most {MAX_FORMULA_OUTPUTS} classes or targets, and there are "
                f"{count}. Use auto, or merge the rare ones.",
            )


def fit_page(dataset: Dataset, settings: PageSettings, run: base.Run) -> Model:
    with single_threaded_blas:
        rows = TrainingRows.from_dataset(sampled(dataset, affordable_rows(dataset), run.seed))
        state = search.search_page(rows, settings.budget, run.progress)
        run.progress(0.8, "settling the amounts")
        level = dataset.schema.target.level
        if state.n_terms and dataset.n_rows in DISTILLED_ROWS and not level:  # The teachers predict means.
            state = distil(state, rows, run.seed) or state
        if run.shorter is not None:
            pages = search.shorter_pages(state)
            run.shorter.extend(base.ShorterModel(own.n_terms, len(own.rules.leaves), own.predict) for own in pages)
        if state.lines and rows.dataset is not dataset:
            rows = TrainingRows.from_dataset(sampled(dataset, REFITTED_ROWS * affordable_rows(dataset), run.seed))
            state = keep_directions(search.on_rows(state, rows, list(state.lines)))
        model = finished_model(exact_quantiles(state) if level else state, dataset)
        if dataset.n_rows < DISTILLED_ROWS.stop or not state.n_terms:
            model = _cart_if_better(model, rows.dataset, dataset, settings.budget, run)
    return replace(model, details={"method": "model_tree" if model.has_formulas else "cart"})


def _cart_if_better(page: Model, sample: Dataset, dataset: Dataset, budget: Budget, run: base.Run) -> Model:
    """On few rows the search's penalties may refuse a pattern that cross-validation confirms."""
    leaves, depth = min(budget.leaves, budget.terms + 1), min(budget.depth, MAX_CONDITIONS)
    settings = CartSettings(max_leaves=leaves, max_depth=depth)
    cart = CART.train(replace(sample, costs=None), settings, base.Run(run.seed, reporting=False))
    if not cart.used_features:
        return page
    (chosen,) = (step for step in cart.details["pruning"] if step["chosen"])
    if chosen["error"] > unexplained_share(page.outputs, sample) - CLEARLY_BETTER:
        return page
    tree = counted_tree(cart.only_tree, dataset, new_values=True)
    return Model(dataset.schema, [monotone_tree(tree, dataset)], costs=dataset.costs)


MODEL_TREE = base.Learner(
    name="model_tree",
    summary="A page: a small tree gives the start, and one line for each feature adds an amount.",
    settings=ModelTreeSettings,
    fit=fit_page,
    targets=("classes", "numbers"),
    provenance="ours",
    several_targets=True,
    has_sizes=True,
    monotone=True,
    losses=base.ALL_LOSSES,
)


class AutoSettings(PageSettings):
    formulas: bool = Field(default=True, description="If false, there are no lines: every rule ends in a constant.")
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
        else:
            self.refuse_changed(["max_lines"], "the model has rules alone")
        if (loss := dataset.schema.target.loss) != "squared":
            self.refuse_changed(["features_per_condition"], f"with the loss {loss} every condition names one feature")


def fit_auto(dataset: Dataset, settings: AutoSettings, run: base.Run) -> Model:
    if settings.has_formulas(dataset.schema.target):
        return fit_page(dataset, settings, run)
    # Of the growers of plain rules, only CART's keeps directions and other losses.
    target = dataset.schema.target
    may_sum = target.n_outputs <= MAX_FORMULA_OUTPUTS and dataset.monotone is None and target.loss == "squared"
    with single_threaded_blas:
        return fit_plain_rules(dataset, settings.budget, settings.features_per_condition * may_sum, run)


AUTO = base.Learner(
    name="auto",
    summary="The page that predicts best while a person can still read it, or plain rules if they do as well.",
    settings=AutoSettings,
    fit=fit_auto,
    targets=("classes", "numbers", "flags"),
    provenance="ours",
    several_targets=True,
    has_sizes=True,
    monotone=True,
    losses=base.ALL_LOSSES,
)
