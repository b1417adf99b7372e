"""Choosing a method and a size on held-out rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.one_page.lessons import Predict
from plaintree.model.model import Model
from plaintree.parallel import in_threads
from plaintree.progress import Progress
from plaintree.resampling.folds import make_folds
from plaintree.resampling.losses import average_outputs, squared_errors, target_scales
from plaintree.table.dataset import Dataset

FOLDS = 5
HELD_OUT_ROWS = 2000
"""Folds are added, up to all of them, until so many rows decide."""
PATIENCE = 3
"""A method leaves the contest after so many sizes in a row that bring nothing."""
NEGLIGIBLE = 0.001
"""A difference in skill that is not worth reading a longer model for."""
DOUBT = 0.25
"""Nor is one of this many standard errors."""


class Budget(NamedTuple):
    leaves: int
    terms: int

    @property
    def sizes(self) -> list[int]:
        """The numbers of terms that are tried."""
        sizes = [0]
        while sizes[-1] < self.terms:
            following = sizes[-1] + 1 + round(sizes[-1] * 0.27)
            sizes.append(following if following < 0.9 * self.terms else self.terms)
        return sizes


class Sketch(NamedTuple):
    """A model of one size, before its numbers are rounded."""

    terms: int
    leaves: int
    predict: Predict
    finish: Callable[[Dataset], Model]
    """Given the whole table, of which the sketch may have seen a sample."""


Path: TypeAlias = Iterator[Sketch]
"""A sketch for each of a budget's sizes. It may end early, once no larger one would differ."""


@dataclass(frozen=True, eq=False)
class Entry:
    """How one method did."""

    name: str
    sketches: list[list[Sketch]]
    """For each size, each fold's."""
    losses: Floats
    """(sizes, held-out rows), as shares of the total loss of always predicting the average."""

    @property
    def skills(self) -> Floats:
        return np.asarray(1 - self.losses.sum(axis=1))

    @property
    def steady_skills(self) -> Floats:
        """A size that did better than both of its neighbours was partly lucky."""
        padded = np.pad(self.skills, 1, mode="edge")
        return np.asarray((self.skills + np.minimum(self.skills, np.maximum(padded[:-2], padded[2:]))) / 2)


class Contest:
    def __init__(self, dataset: Dataset, seed: int) -> None:
        # The last folds, which in time have the most to train on.
        folds = make_folds(dataset, FOLDS, seed)[-math.ceil(FOLDS * HELD_OUT_ROWS / dataset.n_rows) :]
        self.trainings = [dataset.subset(fold.train) for fold in folds]
        self._tests = [dataset.subset(fold.test) for fold in folds]
        self._scales, self._total = target_scales(dataset) ** 2, 1.0
        self._unit = dataset.weights.max()
        self._total = sum(self._losses(fold, average_outputs(of)).sum() for fold, of in enumerate(self.trainings)) or 1

    def _losses(self, fold: int, outputs: Floats) -> Floats:
        test = self._tests[fold]
        return np.asarray(squared_errors(test, outputs) @ self._scales * (test.weights / self._unit) / self._total)

    def losses(self, models: Sequence[Predict]) -> Floats:
        """Of one model for each fold, on every held-out row."""
        return np.concatenate([self._losses(fold, of(self._tests[fold].x)) for fold, of in enumerate(models)])

    def best_share(self, first: Sequence[Predict], second: Sequence[Predict]) -> float:
        """The share of the first in the blend that does best."""
        blends = [lambda x, a=a, b=b: (a(x) + b(x)) / 2 for a, b in zip(first, second, strict=True)]
        one, half, none = (self.losses(models).sum() for models in (first, blends, second))
        bend = 2 * (one + none - 2 * half)
        return float(np.clip(0.5 + (none - one) / (2 * bend), 0, 1)) if bend > 1e-12 else 0.5

    def enter(self, name: str, paths: Sequence[Path], budget: Budget, progress: Progress) -> Entry:
        """Follow each fold's path until larger sizes have stopped helping."""
        sketches: list[list[Sketch]] = []
        losses: list[Floats] = []
        for size in budget.sizes:
            progress(size / max(budget.terms, 1), f"trying {name}")
            found = in_threads(lambda path: next(path, None), paths)
            if not any(found):
                break
            sketches.append([sketch or sketches[-1][fold] for fold, sketch in enumerate(found)])
            losses.append(self.losses([sketch.predict for sketch in sketches[-1]]))
            totals = np.sum(losses, axis=1)
            if size >= 10 and totals[-PATIENCE:].min() > totals[:-PATIENCE].min() - NEGLIGIBLE / 2:
                break
        return Entry(name, sketches, np.array(losses))


def winner(entries: Sequence[Entry]) -> tuple[Entry, int]:
    """The smallest size that cannot be told from the best; at one size, the earlier entry."""
    leader = max(entries, key=lambda entry: entry.steady_skills.max())
    at = int(np.argmax(leader.steady_skills))

    def is_as_good(entry: Entry, size: int) -> bool:
        differences = entry.losses[size] - leader.losses[at]
        standard_error = differences.std() * math.sqrt(len(differences))
        # Of many sizes one beats the average by luck, so having any rule at all takes firmer evidence.
        allowance = DOUBT * standard_error if size else standard_error
        best = leader.steady_skills[at]
        return bool(
            best - entry.steady_skills[size] <= max(allowance, NEGLIGIBLE * min(1, 10 * abs(best), 10 * (1 - best)))
        )

    return next(
        (entry, size)
        for size in range(at + 1)
        for entry in entries
        if size < len(entry.losses) and is_as_good(entry, size)
    )
