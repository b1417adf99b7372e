"""A model: a schema, one or more trees, and the way from their outputs to a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.errors import InputError, Notice
from plaintree.model import routing
from plaintree.model.assessment import Assessment
from plaintree.model.layout import Parts
from plaintree.model.metrics import Metrics
from plaintree.model.training import Training
from plaintree.model.tree import Tree
from plaintree.model.uncertainty import Uncertainty
from plaintree.parallel import in_threads
from plaintree.table.schema import Schema

Combine: TypeAlias = Literal["sum", "median", "minimum", "maximum", "selection"]
Link: TypeAlias = Literal["identity", "normalize", "softmax"]

Join: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]

SELECTION_LOSS = "out_of_sample_loss"
"""The node statistic by which `selection` picks a tree."""

TIE = 1e-12
"""Classes whose losses differ by no more than this share are equally good."""

ROWS_PER_TASK = 2**15
ROWS_PER_ENSEMBLE_TASK = 2**12
"""Few enough to stay in the processor's cache from one tree to the next."""


class Size(BaseModel):
    trees: int
    leaves: int = Field(description="Over all trees, without branches that no training row took.")
    depth: int
    terms: int = Field(description="One for each feature named in a split or surrogate, and each term of a formula.")


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts `link(combine(the trees' outputs))`."""

    schema: Schema
    trees: Sequence[Tree]
    tree_weights: Sequence[float] = (1.0,)
    """Used by `sum`, which thereby covers means, votes and boosting."""
    combine: Combine = "sum"
    link: Link = "identity"
    joins: Sequence[Join] = ()
    """If the trees narrow the classes down step by step: for each tree, the two sets that it chooses between."""
    costs: Floats | None = None
    uncertainty: Uncertainty | None = None
    algorithm: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the learner found on the way, as JSON: a pruning table, an out-of-bag error."""
    metrics: Metrics | None = None
    assessment: Assessment = field(default_factory=Assessment)
    warnings: Sequence[Notice] = ()
    training: Training = field(default_factory=Training)

    @property
    def size(self) -> Size:
        return Size(
            trees=len(self.trees),
            leaves=sum(tree.n_leaves for tree in self.trees),
            depth=max(tree.depth for tree in self.trees),
            terms=sum(len(tree.named_features) for tree in self.trees),
        )

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for tree in self.trees for part in tree.parts)

    @cached_property
    def used_features(self) -> list[int]:
        counts = np.zeros(len(self.schema.features), np.int64)
        for tree in self.trees:
            counts += np.bincount(tree.named_features, minlength=len(counts))
        return np.flatnonzero(counts).tolist()

    @property
    def interval_features(self) -> list[int]:
        """The size of the error may depend on features that the prediction does not."""
        return sorted({*self.used_features, *(self.uncertainty.features(self.schema) if self.uncertainty else ())})

    @property
    def used_columns(self) -> list[str]:
        return [column.name for column in self.schema.inputs(self.used_features)]

    @property
    def only_tree(self) -> Tree:
        if len(self.trees) > 1:
            raise InputError(
                f"This model combines {len(self.trees)} trees, so it has no single set of rules. "
                "Read its importance or a prediction's contributions, or fit a single tree."
            )
        return self.trees[0]

    @cached_property
    def has_formulas(self) -> bool:
        return any(tree.has_formulas for tree in self.trees)

    @cached_property
    def joined(self) -> tuple[Parts, Ints]:
        """All the trees' arrays end to end, for `routing.member`, so that one call serves a whole ensemble."""
        bounds = np.cumsum([[0] * len(Parts._fields), *([len(part) for part in tree.parts] for tree in self.trees)], 0)
        if len(self.trees) == 1:
            return self.trees[0].parts, bounds
        parts = Parts(*map(np.concatenate, zip(*(tree.parts for tree in self.trees), strict=True)))
        views = [
            replace(tree, parts=Parts(*(part[a:b] for part, a, b in zip(parts, starts, ends, strict=True))))
            for tree, starts, ends in zip(self.trees, bounds, bounds[1:], strict=False)
        ]
        object.__setattr__(self, "trees", views)  # The same trees, without holding every array twice.
        return parts, bounds

    def outputs(self, x: Floats) -> Floats:
        """(rows, outputs): class probabilities, predicted numbers, or each flag's probability of yes."""
        (parts, bounds), weights = self.joined, np.asarray(self.tree_weights, np.float64)
        scores = np.zeros((len(x), self.schema.target.n_outputs))
        step = ROWS_PER_TASK if len(weights) == 1 else ROWS_PER_ENSEMBLE_TASK
        if self.combine != "sum":
            step = max(1, 2**22 // (len(weights) * scores.shape[1]))

        def fill(start: int) -> None:
            rows, totals = for_kernel(x[start : start + step]), scores[start : start + step]
            if self.combine == "sum":
                routing.add_outputs(parts, bounds, weights, self.has_formulas, rows, totals)
            else:
                members = np.stack([tree.outputs(rows) for tree in self.trees])
                for outputs, say in zip(members, self.member_weights(rows, members), strict=True):
                    totals += outputs * say

        in_threads(fill, range(0, len(x), step))
        return self.linked(scores)

    def member_weights(self, x: Floats, members: Floats) -> Floats:
        """For the rules that pick among `members` (trees, rows, outputs): each one's share in the result."""
        count = len(self.trees)
        if self.combine == "selection":
            losses = [tree.with_values(tree.statistics[SELECTION_LOSS][:, None]).outputs(x) for tree in self.trees]
            members = np.broadcast_to(np.stack(losses), members.shape)
        ranks = {"median": [(count - 1) // 2, count // 2], "maximum": [count - 1]}.get(self.combine, [0])
        order, weights = np.argsort(members, axis=0, kind="stable"), np.zeros(members.shape)
        np.put_along_axis(weights, order[ranks], 1 / len(set(ranks)), axis=0)
        return weights

    def linked(self, scores: Floats) -> Floats:
        if self.link == "identity":
            return scores
        if self.link == "softmax":
            scores = np.exp(scores - scores.max(axis=-1, keepdims=True))
        totals = scores.sum(axis=-1, keepdims=True)
        return np.asarray(np.divide(scores, totals, out=np.full(scores.shape, 1 / scores.shape[-1]), where=totals > 0))

    def decide(self, outputs: Floats) -> Floats:
        """Predictions in the form of `Dataset.y`. Of two equally good classes, the first wins."""
        match self.schema.target.kind:
            case "numbers":
                return outputs
            case "flags":
                return (outputs > 0.5).astype(np.float64)
        # Not a matrix product, whose rounding depends on how many rows come together.
        losses = -outputs if self.costs is None else np.stack([(outputs * of).sum(axis=1) for of in self.costs.T], 1)
        best = losses.min(axis=1, keepdims=True)
        return np.asarray(np.argmax(losses <= best + TIE * np.abs(best), axis=1)[:, None], np.float64)
