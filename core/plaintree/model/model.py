"""A fitted model: a schema, one or more trees, and how their outputs combine into a prediction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.errors import InputError, Notice
from plaintree.model import routing
from plaintree.model.assessment import Assessment, Metrics, Training
from plaintree.model.layout import TreeArrays
from plaintree.model.links import LINKS, choose_classes, hold_within, link_rows
from plaintree.model.tree import Tree, join_trees
from plaintree.model.uncertainty import Uncertainty
from plaintree.parallel import in_threads
from plaintree.table.directions import Direction
from plaintree.table.schema import Label, Schema, label_text

Combine: TypeAlias = Literal["sum", "median", "minimum", "maximum", "selection"]
Link: TypeAlias = Literal["identity", "normalize", "softmax", "exp"]

Join: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]

SELECTION_LOSS = "out_of_sample_loss"
"""The node statistic by which `selection` picks a tree."""
AVERAGE = "average {}"
"""The node statistic that holds the training mean of the output at this position, in a tree with formulas."""

ROWS_PER_TASK = 2**15
ROWS_PER_ENSEMBLE_TASK = 2**13
"""Few enough to stay in the processor's cache from one tree to the next."""


class Size(BaseModel):
    trees: int
    leaves: int = Field(description="Over all trees, without branches that no training row took.")
    depth: int
    terms: int = Field(description="One for each feature named in a split or surrogate, and each term of a formula.")
    lines: int | None = Field(
        default=None, exclude_if=lambda lines: not lines, description="Those of its page; absent if none."
    )


class HeldOutOutputs(NamedTuple):
    """What a fit's validation predicted for each row that it held out."""

    rows: Ints
    """Positions in the fit's `Dataset`."""
    outputs: Floats
    checksum: int
    """Of that dataset."""


@dataclass(frozen=True, eq=False)
class Model:
    """Predicts `link(combine(the trees' outputs))`, held within `bounds`."""

    schema: Schema
    trees: Sequence[Tree]
    tree_weights: Sequence[float] = (1.0,)
    """Used by `sum`, which thereby covers means, votes and boosting."""
    combine: Combine = "sum"
    link: Link = "identity"
    bounds: Floats | None = None
    """(outputs, 2): the least and the greatest number that is predicted."""
    is_page: bool = False
    """Whether the root's terms were made by `page.page_model`, so that each line is 0 at its typical value."""
    joins: Sequence[Join] = ()
    """For nested dichotomies: the two sets of classes that each tree chooses between."""
    costs: Floats | None = None
    uncertainty: Uncertainty | None = None
    algorithm: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    monotone: Mapping[str, Direction] = field(default_factory=dict)
    """As the fit stated it. The trees' values keep it, so prediction does not look at it."""
    edits: Sequence[str] = ()
    """What was changed by hand since the fit, in sentences."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The learner's own diagnostics as JSON, such as a pruning table or an out-of-bag error."""
    metrics: Metrics | None = None
    assessment: Assessment = field(default_factory=Assessment)
    warnings: Sequence[Notice] = ()
    training: Training = field(default_factory=Training)
    held_out: HeldOutOutputs | None = None
    """Only a fit gives it. It concerns single rows, so it is no part of the document."""
    from_format_1: bool = False
    """Such a model may hold training rows' targets, which format 2 promises not to. So it is saved as it came."""

    @property
    def size(self) -> Size:
        return Size(
            trees=len(self.trees),
            leaves=sum(tree.n_leaves for tree in self.trees),
            depth=max(tree.depth for tree in self.trees),
            terms=sum(map(self._count_terms, self.trees)),
            lines=self._count_lines() if self.has_lines else None,
        )

    def _count_lines(self) -> int:
        terms = self.only_tree.arrays.terms[: self.only_tree.nodes["n_terms"][0]]
        subjects = terms[["feature", "operator", "second"]].tolist()
        return len({(self.schema.owners[feature], *others) for feature, *others in subjects})

    def _count_terms(self, tree: Tree) -> int:
        """Every line of a page has an amount for a missing value, which is no term unless it is the whole line."""
        terms = tree.arrays.terms
        if not self.is_page:
            return len(tree.named_features)
        subject, is_sloped = ["feature", "operator", "second"], terms["low"] < terms["high"]
        slopes = set(terms[is_sloped & (terms["n_labels"] == 0)][[*subject, "low"]].tolist())
        only_missing = set(terms[subject].tolist()) - set(terms[is_sloped][subject].tolist())
        return len(tree.arrays.tests) + len(slopes) + int(np.count_nonzero(terms["n_labels"])) + len(only_missing)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for tree in self.trees for array in tree.arrays)

    @cached_property
    def used_features(self) -> list[int]:
        counts = np.zeros(len(self.schema.features), np.int64)
        for tree in self.trees:
            counts += np.bincount(tree.named_features, minlength=len(counts))
        return np.flatnonzero(counts).tolist()

    @property
    def interval_features(self) -> list[int]:
        """The features that prediction intervals need, which may be more than the prediction needs."""
        return sorted({*self.used_features, *(self.uncertainty.features(self.schema) if self.uncertainty else ())})

    @property
    def used_columns(self) -> list[str]:
        return [column.name for column in self.schema.inputs(self.used_features)]

    @property
    def interval_columns(self) -> list[str] | None:
        return [column.name for column in self.schema.inputs(self.interval_features)] if self.uncertainty else None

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

    @property
    def has_lines(self) -> bool:
        return self.is_page and self.has_formulas

    @property
    def positive(self) -> int | None:
        """Of two classes, or of a flag's no and yes, the position of the one that pages and reasons speak of."""
        target = self.schema.target
        if target.kind == "numbers" or len(target.classes[0]) != 2:
            return None
        return int(target.kind == "flags" or self.assessment.positive != target.classes[0][0])

    @property
    def settled_positive(self) -> Label | None:
        """None if the positive class is a mere guess, for which a fit keeps no scores."""
        return self.assessment.positive if self.assessment.scores else None

    @cached_property
    def joined(self) -> tuple[TreeArrays, Ints]:
        arrays, bounds = join_trees(self.trees)
        if len(self.trees) == 1:
            return arrays, bounds
        views = [
            replace(tree, arrays=TreeArrays(*(array[a:b] for array, a, b in zip(arrays, starts, ends, strict=True))))
            for tree, starts, ends in zip(self.trees, bounds, bounds[1:], strict=False)
        ]
        object.__setattr__(self, "trees", views)  # Views, so that no array is held twice.
        return arrays, bounds

    @cached_property
    def label_texts(self) -> list[list[str]]:
        return [[label_text(label) for label in labels] for labels in self.schema.target.classes]

    @cached_property
    def weight_array(self) -> Floats:
        return np.array(self.tree_weights, np.float64)

    @cached_property
    def cost_array(self) -> Floats:
        """Empty if there are no costs."""
        return np.empty((0, 0)) if self.costs is None else for_kernel(self.costs)

    @cached_property
    def bound_array(self) -> Floats:
        """Empty if there are no bounds."""
        return np.empty((0, 2)) if self.bounds is None else for_kernel(self.bounds)

    def outputs(self, x: Floats, checked: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """(rows, outputs): class probabilities, predicted numbers, or each flag's probability of yes.

        Each slice passes through `checked` just before its turn, so that it is read from memory once.
        """
        outputs = np.zeros((len(x), self.joined[0].values.shape[1]))
        step = ROWS_PER_TASK if len(self.trees) == 1 else ROWS_PER_ENSEMBLE_TASK
        if self.combine != "sum":
            step = max(1, 2**22 // (len(self.trees) * outputs.shape[1]))
        if len(x) <= step:
            self._compute_outputs(checked(x), outputs)
        else:
            in_threads(
                lambda start: self._compute_outputs(checked(x[start : start + step]), outputs[start : start + step]),
                range(0, len(x), step),
            )
        return outputs

    def _compute_outputs(self, x: Floats, totals: Floats) -> None:
        x = for_kernel(x)
        if self.combine == "sum":
            routing.add_outputs(*self.joined, self.weight_array, self.has_formulas, x, totals)
        else:
            members = np.stack([tree.outputs(x) for tree in self.trees])
            for outputs, weights in zip(members, self.member_weights(x, members), strict=True):
                totals += outputs * weights
        self.into_outputs(totals)

    def into_outputs(self, scores: Floats) -> Floats:
        """Apply the link and the bounds, in place, to what the trees combine to."""
        if self.link != "identity":
            link_rows(LINKS[self.link], scores)
        hold_within(self.bound_array, scores)
        return scores

    def member_weights(self, x: Floats, members: Floats) -> Floats:
        """Each tree's weight in the result, for a `combine` other than `sum`. Shapes are (trees, rows, outputs)."""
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
        linked = np.array(scores, np.float64, order="C")
        link_rows(LINKS[self.link], linked.reshape(-1, linked.shape[-1]))
        return linked

    def decide(self, outputs: Floats) -> Floats:
        """Predictions in the form of `Dataset.y`. Ties go to the first class."""
        match self.schema.target.kind:
            case "numbers":
                return outputs
            case "flags":
                return (outputs > 0.5).astype(np.float64)
        return choose_classes(for_kernel(outputs), self.cost_array)


def average_names(model: Model) -> list[str]:
    return [AVERAGE.format(k) for k in range(model.schema.target.n_outputs)]


def typical_outputs(model: Model) -> Floats:
    """(nodes, outputs): each node's prediction or, with formulas, the mean outcome of its training rows."""
    tree = model.only_tree
    if tree.has_formulas:
        absent = np.full(len(tree.nodes), np.nan)
        averages = np.column_stack([tree.statistics.get(name, absent) for name in average_names(model)])
        if np.isfinite(averages).all():
            return averages
    outputs = model.linked(tree.values)
    return outputs if model.bounds is None else outputs.clip(*model.bounds.T)
