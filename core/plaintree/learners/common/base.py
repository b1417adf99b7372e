"""The interface of a learner: typed settings, and a function from a dataset to a model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from plaintree.arrays import Floats
from plaintree.errors import InputError, Notice
from plaintree.learners.common.monotone import monotone_tree
from plaintree.learners.common.node_values import shrunk_tree
from plaintree.model.model import Model
from plaintree.model.node import Node
from plaintree.model.tree import Tree
from plaintree.progress import Progress, silent
from plaintree.table.dataset import Dataset
from plaintree.table.schema import LossName, TargetKind

MAX_DEPTH = 200
ALL_LOSSES: tuple[LossName, ...] = get_args(LossName)

# Settings that several learners have keep one name and one meaning.
MaxDepth: TypeAlias = Annotated[int, Field(ge=0, le=MAX_DEPTH, description="The most splits between root and leaf.")]
MaxLeaves: TypeAlias = Annotated[int | None, Field(ge=1, le=10**9, description="The most leaves in a tree.")]
MinSamplesSplit: TypeAlias = Annotated[
    int, Field(ge=2, le=10**9, description="The fewest rows that a node needs to be split.")
]
MinSamplesLeaf: TypeAlias = Annotated[int, Field(ge=1, le=10**9, description="The fewest rows in a leaf.")]
NTrees: TypeAlias = Annotated[int, Field(ge=1, le=10_000, description="How many trees; in boosting, the most.")]
FeaturesPerSplit: TypeAlias = Annotated[
    int | None, Field(ge=1, le=10**6, description="How many features each node draws at random to choose from.")
]
MinGain: TypeAlias = Annotated[
    float, Field(ge=0, le=1, description="The least fall in impurity for a split, as a share of the root's impurity.")
]


class LearnerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @property
    def shares_missing_labels(self) -> bool:
        """Whether a single tree is served with `share_missing_labels`, and not with its original's rule."""
        return False

    def check(self, dataset: Dataset) -> None:
        """Raise InputError if these settings make no sense for this table."""

    def refuse_changed(self, names: Iterable[str], because: str) -> None:
        """Raise InputError if one of these settings, which other settings have switched off, is not at its default."""
        for name in names:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise InputError.about(f"params.{name}", f"{name} would have no effect, since {because}. Leave it out.")


class TreeSettings(LearnerSettings):
    """The settings of every learner that gives one tree with a constant in each leaf."""

    shrinkage: float = Field(
        default=0.0,
        ge=0,
        description="Pull small nodes towards their parents: each step down is divided by 1 + shrinkage / the "
        "parent's rows. The rules stay as they are.",
    )

    def finished(self, tree: Tree, dataset: Dataset) -> Tree:
        """Turn the means of a tree's rows into the values that it serves."""
        return monotone_tree(shrunk_tree(tree, self.shrinkage) if self.shrinkage else tree, dataset)


class ShorterModel(NamedTuple):
    """What a learner would have given for a smaller budget, before its numbers are rounded."""

    terms: int
    leaves: int
    predict: Callable[[Floats], Floats]


@dataclass(frozen=True)
class Run:
    """The context of one fit: everything besides its data and settings."""

    seed: int = 0
    progress: Progress = silent
    reporting: bool = True
    """False where only the predictions are wanted, as in a fold, so that costly `details` can be skipped."""
    features_per_split: int = 0
    """In a forest, how many features each node draws at random to choose from; 0 for all."""
    shorter: list[ShorterModel] | None = None
    """If given, a learner that chooses a size adds the shorter models that it passed over, the longest first."""


@dataclass(frozen=True)
class Learner:
    name: str
    summary: str
    settings: type[LearnerSettings]
    fit: Callable[[Dataset, Any, Run], Model]
    targets: tuple[TargetKind, ...]
    provenance: Literal["checked", "described", "ours"]
    """Checked against the original program, built from its authors' description, or our own design."""
    several_targets: bool = False
    has_sizes: bool = False
    """Whether it fills `Run.shorter`."""
    monotone: bool = False
    """Whether its models keep the directions in `Dataset.monotone`."""
    losses: tuple[LossName, ...] = ("squared",)
    """Those of `Target.loss` that it minimises."""
    weights_are_counts: bool = False
    """Whether it reads a weight as so many rows, so that the weights' scale changes the tree."""
    forest_defaults: Mapping[str, Any] | None = None
    """The settings that grow a full tree, for a learner that can be a forest's member."""

    def train(self, dataset: Dataset, settings: LearnerSettings, run: Run) -> Model:
        model = self.fit(dataset, settings, run)
        if warnings := self.weight_warnings(dataset):
            model = replace(model, warnings=[*model.warnings, *warnings])
        # Scores under a softmax are not means of rows, so their learner shrinks its trees before they become scores.
        if isinstance(settings, TreeSettings) and model.link != "softmax":
            return replace(model, trees=[settings.finished(tree, dataset) for tree in model.trees])
        return model

    def weight_warnings(self, dataset: Dataset) -> list[Notice]:
        """Warn if it reads the weights as counts, and they add up to well below the number of rows."""
        if not self.weights_are_counts or (total := dataset.weights.sum()) >= 0.9 * dataset.n_rows:
            return []
        message = (
            f"This method counts a weight as so many rows, so it saw {total:.3g} rows in place of {dataset.n_rows:,} "
            "and split less. If the weights are only relative, scale them to a mean of 1."
        )
        return [Notice(code="light_weights", message=message)]

    def read_settings(self, params: Mapping[str, Any], dataset: Dataset) -> LearnerSettings:
        """Validate the settings against this table, raising InputError for a bad one."""
        try:
            settings = self.settings.model_validate(params)
        except ValidationError as error:
            problem = error.errors()[0]
            name, known = ".".join(map(str, problem["loc"][:1])), ", ".join(self.settings.model_fields)
            detail = f"The setting {name} does not suit {self.name}: {problem['msg']}."
            if problem["type"] == "extra_forbidden":
                detail = f"{self.name} has no setting {name}. Its settings are {known}."
            raise InputError.about(f"params.{name}", detail) from None
        settings.check(dataset)
        return settings

    def unsupported_target(self, dataset: Dataset) -> str | None:
        """What this learner cannot predict, in words that follow "cannot predict". None if it supports the target."""
        target = dataset.schema.target
        if target.kind not in self.targets:
            return {"flags": "several yes/no targets"}.get(target.kind, target.kind)
        if len(target.names) > 1 and not self.several_targets:
            return "several targets at once"
        return None if target.loss in self.losses else f"with the loss {target.loss}"


def squared_error_reduction(node: Node, scales: Floats | float = 1.0) -> float:
    """The gain of a node's split for feature importance, for learners that choose splits by another measure."""
    steps = (np.array([child.value for child in node.children]) - node.value) * scales
    return float((steps * steps).sum(axis=1) @ [child.weight for child in node.children])
