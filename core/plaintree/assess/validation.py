"""Held-out predictions of a whole fitting procedure, and the options with which they are scored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from plaintree.arrays import Floats, Ints
from plaintree.assess.ranking import Ranking, rank
from plaintree.errors import InputError
from plaintree.model.model import Model
from plaintree.parallel import parallel_map
from plaintree.progress import Progress, tracked
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import average_outputs, best_constant
from plaintree.table.cells import listed, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.labels import LabelReader, read_flag
from plaintree.table.schema import Label, Target, label_text

HELD_OUT_ROWS = "held-out rows"
"""What warnings call the rows that a fit was validated on."""
BALANCED_SHARE = 0.4
"""If the rarer of two classes has at least this share, its rarity does not mark it as the positive one."""
FitModel: TypeAlias = Callable[[Dataset], Model]


@dataclass(frozen=True)
class ScoringOptions:
    """The index of the positive class, and the cut-off for precision and recall at k."""

    positive: int | None = None
    top_k: float | None = None
    """A number of rows or, below 1, a share of them."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Predictions for rows that the model was not trained on."""

    truth: Dataset
    """Those rows, without their features."""
    folds: Ints
    outputs: Floats
    decisions: Floats
    scoring: ScoringOptions
    _rankings: dict[tuple[int, int], Ranking | None] = field(default_factory=dict, init=False)

    def probabilities(self, index: int) -> Floats:
        if self.truth.schema.target.kind == "classes":
            return self.outputs
        return np.column_stack([1 - self.outputs[:, index], self.outputs[:, index]])

    def ranking(self, index: int, label: int) -> Ranking | None:
        if (index, label) not in self._rankings:
            scores = self.probabilities(index)[:, label]
            self._rankings[index, label] = rank(self.truth.y[:, index] == label, scores, self.truth.weights)
        return self._rankings[index, label]

    @property
    def positive(self) -> int | None:
        return 1 if self.truth.schema.target.kind == "flags" else self.scoring.positive

    def top_k_rows(self, top_k: float) -> int:
        return min(self.truth.n_rows, max(1, round(top_k * self.truth.n_rows if top_k < 1 else top_k)))


class ScoringSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    positive: Label | None = Field(
        default=None,
        description="The class to be found, such as fraud. Of two classes, by default the one that means yes, or "
        "else the rarer.",
    )
    top_k: float | None = Field(
        default=None,
        gt=0,
        le=1e12,
        description="How many of the scored rows can be reviewed or, below 1, what share of them.",
    )

    @field_validator("top_k")
    @classmethod
    def _count_or_share(cls, top_k: float | None) -> float | None:
        if top_k and top_k > 1 and top_k % 1:
            raise ValueError("give a whole number of rows, or a share below 1")
        return top_k

    def scoring_options(self, dataset: Dataset, fallback: Label | None = None) -> ScoringOptions:
        target, label = dataset.schema.target, fallback if self.positive is None else self.positive
        positive = _default_positive(dataset) if label is None else positive_index(label, target)
        if self.top_k and positive is None and target.kind != "flags":
            raise InputError.about("top_k", "`top_k` needs a target of classes, and the `positive` one among them.")
        return ScoringOptions(positive, self.top_k)

    def positive_is_ambiguous(self, dataset: Dataset) -> bool:
        """Whether the default positive class is only a guess: none is named or means yes, and they are balanced."""
        unnamed = self.positive is None and yes_index(dataset.schema.target) is None
        return unnamed and bool(average_outputs(dataset).min() >= BALANCED_SHARE)


def positive_index(positive: Label, target: Target) -> int:
    if target.kind != "classes":
        raise InputError.about("positive", "`positive` applies only to one target of classes. Remove it.")
    labels = [label_text(label) for label in target.classes[0]]
    try:
        return int(LabelReader(labels).read(positive))
    except ValueError:
        detail = f"`positive` is {quoted(label_text(positive))}, but the classes are {listed(labels)}."
        raise InputError.about("positive", detail) from None


def _default_positive(dataset: Dataset) -> int | None:
    target = dataset.schema.target
    if target.kind != "classes" or target.n_outputs != 2:
        return None
    if (yes := yes_index(target)) is not None:
        return yes
    first, second = average_outputs(dataset)
    return int(second <= first)


def yes_index(target: Target) -> int | None:
    with suppress(ValueError):
        if sorted(flags := [read_flag(label) for label in target.classes[0]]) == [0, 1]:
            return flags.index(1)
    return None


def tested_rows(folds: Sequence[Fold]) -> Ints:
    return np.concatenate([fold.test for fold in folds])


def out_of_fold(dataset: Dataset, fit: FitModel, folds: Sequence[Fold], progress: Progress) -> Floats:
    """The outputs for `tested_rows`, each from a model that had not seen it."""
    results = parallel_map(partial(_predict_fold, dataset, fit), folds, dataset.x.size)
    return np.concatenate(list(tracked(results, len(folds), progress, "validating")))


def with_baseline(
    model: Model, dataset: Dataset, folds: Sequence[Fold], outputs: Floats, scoring: ScoringOptions
) -> tuple[HeldOut, HeldOut]:
    """Pair the outputs for `tested_rows` with a baseline that always predicts its fold's best constant."""
    dataset = dataset.judged_as(model.schema.target)
    truth = dataset.subset(tested_rows(folds), features=False)
    fold_ids = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    averages = np.array([best_constant(dataset.subset(fold.train, features=False)) for fold in folds])[fold_ids]
    held = HeldOut(truth, fold_ids, outputs, model.decide(outputs), scoring)
    return held, HeldOut(truth, fold_ids, averages, model.decide(averages), scoring)


def with_own_baseline(
    model: Model, dataset: Dataset, outputs: Floats, scoring: ScoringOptions
) -> tuple[HeldOut, HeldOut]:
    """Pair the outputs for all the rows with a baseline that always predicts those rows' best constant."""
    rows = np.arange(dataset.n_rows)
    return with_baseline(model, dataset, [Fold(rows, rows)], outputs, scoring)


def _predict_fold(dataset: Dataset, fit: FitModel, fold: Fold) -> Floats:
    return fit(dataset.subset(fold.train)).outputs(dataset.x[fold.test])
