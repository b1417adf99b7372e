"""ID3 (Quinlan 1986) and C4.5 (Quinlan 1993), as Weka's Id3 and J48 grow them."""

from pydantic import Field

from plaintree.learners.c45.induction import Inducer, InductionParams
from plaintree.learners.common import base
from plaintree.learners.common.base import low_weight_warnings
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset


class Id3Settings(base.TreeSettings):
    max_depth: base.MaxDepth = base.MAX_DEPTH
    min_samples_leaf: base.MinSamplesLeaf = 1


class C45Settings(base.TreeSettings):
    max_depth: base.MaxDepth = base.MAX_DEPTH
    min_samples_leaf: base.MinSamplesLeaf = 2
    prune: bool = Field(default=True, description="Prune by the errors to be expected on new rows.")
    confidence: float = Field(
        default=0.25, gt=0, le=0.5, description="How likely a leaf's error is to exceed its estimate. Less prunes more."
    )
    subtree_raising: bool = Field(default=True, description="Let pruning replace a split by its largest branch.")

    def check(self, dataset: Dataset) -> None:
        if not self.prune:
            self.refuse_changed(["confidence", "subtree_raising"], "the tree is not pruned")

    def induction_params(self) -> InductionParams:
        confidence = self.confidence if self.prune else 0.0
        limits = self.min_samples_leaf, self.max_depth
        return InductionParams(*limits, confidence=confidence, subtree_raising=self.subtree_raising)


def fit_id3(dataset: Dataset, settings: Id3Settings, run: base.Run) -> Model:
    return _fit(dataset, InductionParams(settings.min_samples_leaf, settings.max_depth, plain_gain=True), run)


def fit_c45(dataset: Dataset, settings: C45Settings, run: base.Run) -> Model:
    return _fit(dataset, settings.induction_params(), run)


def _fit(dataset: Dataset, params: InductionParams, run: base.Run) -> Model:
    run.progress(0, "growing the tree")
    tree = Inducer(dataset, params, run).tree(dataset.weights)
    return Model(dataset.schema, [tree], costs=dataset.costs, warnings=low_weight_warnings(dataset))


ID3 = base.Learner(
    name="id3",
    summary="A branch for every label, chosen by information gain and never pruned. As Weka's Id3.",
    settings=Id3Settings,
    fit=fit_id3,
    targets=("classes",),
    provenance="checked",
    forest_defaults={"min_samples_leaf": 1},
)
C45 = base.Learner(
    name="c45",
    summary="A branch for every label, chosen by gain ratio; missing values take all branches. As Weka's J48.",
    settings=C45Settings,
    fit=fit_c45,
    targets=("classes",),
    provenance="checked",
    forest_defaults={"prune": False, "min_samples_leaf": 1},
)
