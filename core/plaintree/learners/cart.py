"""CART (Breiman, Friedman, Olshen and Stone 1984), and De'ath's (2002) tree for several targets."""

from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.errors import InputError
from plaintree.learners.common import base, pruning
from plaintree.learners.common.greedy.grower import Grower, GrownTree
from plaintree.learners.common.greedy.state import EXHAUSTIVE_LABELS
from plaintree.learners.common.loss_trees import grow_for_loss
from plaintree.learners.common.objective import Criterion, Objective, make_objective, regrets
from plaintree.learners.common.pruning_cv import GrowthSettings, PruningFolds, SizeRule, prune_by_cv, pruning_table
from plaintree.model.model import Model
from plaintree.parallel import CELLS_IN_PARALLEL
from plaintree.progress import silent
from plaintree.resampling.losses import average_outputs, best_constant, rare_share, row_losses
from plaintree.table.dataset import Dataset

RPART_SURROGATES = 5
RPART_EXHAUSTIVE_LABELS = 20
EVENTS_PER_LEAF, BROADEST_LEAF = 2, 0.05
"""In a second try, a leaf has the rows to expect so many rare outcomes, but need not have over this share of all."""


class CartSettings(GrowthSettings):
    criterion: Criterion | None = Field(
        default=None, description="What a split improves. By default gini for classes, else squared_error."
    )
    cp: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="Prune as rpart does: a split must save this share of the root's error. Unset, cross-validation "
        "chooses the size.",
    )
    size_rule: SizeRule = "one_standard_error"
    pruning_folds: PruningFolds = 10
    surrogates: int | None = Field(
        default=None,
        ge=0,
        le=100,
        description="How many other features stand in for a missing value. Unset, that is 5 with cp; without cp, "
        "missing values take one learned branch.",
    )
    standardize: bool = Field(default=True, description="Give several numeric targets the same variance.")

    @property
    def shares_missing_labels(self) -> bool:
        return self.cp is None and self.surrogates is None

    def check(self, dataset: Dataset) -> None:
        kind = dataset.schema.target.kind
        allowed = {"classes": ["gini", "entropy", "misclassification"], "flags": ["gini"]}.get(kind, ["squared_error"])
        if self.criterion not in (None, *allowed):
            detail = f"The criterion {self.criterion} does not suit this target. Use {' or '.join(allowed)}."
            raise InputError.about("params.criterion", detail)
        if (loss := dataset.schema.target.loss) != "squared":
            self.refuse_changed(["criterion"], f"the loss is {loss}")
        if self.cp is not None:
            self.refuse_changed(["size_rule", "pruning_folds"], "with cp the size is not cross-validated")
        if self.surrogates and dataset.monotone is not None:
            detail = "A surrogate could take a row against a direction in `monotone`. Leave out one of the two."
            raise InputError.about("params.surrogates", detail)


def fit_cart(dataset: Dataset, settings: CartSettings, run: base.Run) -> Model:
    objective = make_objective(dataset, settings.criterion, settings.standardize)
    run.progress(0, "growing the tree")
    if settings.cp is not None:
        return _fit_as_rpart(dataset, objective, settings, run)
    # For a huge table, memory counts for more than the time to sort it again.
    grower = Grower(dataset, keep_sorted=dataset.x.size <= CELLS_IN_PARALLEL)

    def pruned(settings: CartSettings, run: base.Run) -> Model:
        grow = partial(grow_unpruned, grower, settings=settings, run=replace(run, progress=silent))
        return prune_by_cv(dataset, objective, grow, settings.size_rule, settings.pruning_folds, run)

    model = pruned(settings, run)
    if model.used_features:
        return model
    # Two rare outcomes that chance puts in a small leaf outweigh a broad, real difference, and are pruned with it.
    broad = min(round(EVENTS_PER_LEAF / rare_share(dataset)), int(BROADEST_LEAF * dataset.n_rows))
    if broad <= 2 * settings.min_samples_leaf:
        return model
    return pruned(settings.model_copy(update={"min_samples_leaf": broad}), replace(run, progress=silent))


def grow_unpruned(
    grower: Grower, objective: Objective, settings: CartSettings, run: base.Run, ccp_alpha: float = 0.0
) -> GrownTree:
    as_rpart = settings.cp is not None
    surrogates = -1 if not as_rpart else 0 if grower.has_directions else RPART_SURROGATES
    params = settings.growth_params(run)._replace(
        surrogates=surrogates if settings.surrogates is None else settings.surrogates,
        exhaustive_labels=RPART_EXHAUSTIVE_LABELS if as_rpart else EXHAUSTIVE_LABELS,
    )
    if objective.level or objective.is_poisson:
        return grow_for_loss(grower, objective, params, settings.min_gain).limit_leaves(settings.max_leaves)
    params = params._replace(
        min_gain=settings.min_gain * grower.impurity(objective) if settings.min_gain else 0.0,
        min_impurity=ccp_alpha,  # Impurity is never below risk, so any split of a purer node would be pruned.
    )
    return grower.grow(objective, params).limit_leaves(settings.max_leaves)


def _fit_as_rpart(dataset: Dataset, objective: Objective, settings: CartSettings, run: base.Run) -> Model:
    grower = Grower(dataset, keep_sorted=False)
    if objective.n_classes:
        totals = average_outputs(dataset) * dataset.weights.sum()
        root_risk = float(_class_risks(totals[None], dataset.costs)[0])
    elif dataset.schema.target.loss != "squared":
        root_risk = float(dataset.weights @ row_losses(dataset, best_constant(dataset))[:, 0])
    else:
        root_risk = grower.impurity(objective)
    ccp_alpha = (settings.cp or 0.0) * root_risk
    grown = grow_unpruned(grower, objective, settings, run, ccp_alpha)
    tree, risks = grown.tree, grown.summary.risks
    if objective.n_classes:
        risks = _class_risks(tree.values * tree.nodes["weight"][:, None], dataset.costs)
    complexities = pruning.one_pass_complexities(tree.nodes, risks, ccp_alpha)
    path = pruning.pruning_path(tree, risks, complexities, ccp_alpha)
    details = {"pruning": pruning_table(path, len(path.ccp_alphas) - 1)}
    return Model(dataset.schema, [tree.pruned(complexities > ccp_alpha)], costs=dataset.costs, details=details)


def _class_risks(totals: Floats, costs: Floats | None) -> Floats:
    """Each node's misclassified weight or least cost, from its (nodes, classes) weights."""
    return np.asarray(totals.sum(axis=1) - totals.max(axis=1) if costs is None else (totals @ regrets(costs)).min(1))


CART = base.Learner(
    name="cart",
    summary="Binary splits on one feature at a time, pruned by cross-validation or, given cp, exactly as rpart.",
    settings=CartSettings,
    fit=fit_cart,
    targets=("classes", "numbers", "flags"),
    provenance="checked",
    several_targets=True,
    monotone=True,
    losses=base.ALL_LOSSES,
    forest_defaults={"min_samples_split": 2, "min_samples_leaf": 1, "max_depth": 60},
)
