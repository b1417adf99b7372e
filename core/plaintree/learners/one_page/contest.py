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
HELD_OUT_ROWS = 1500
"""Folds are added, up to all of them, until so many rows decide."""
WORTH_THREADS = 2000
"""With fewer rows the time goes to Python, which runs one thread at a time."""
PATIENCE = 3
"""A method leaves the contest after so many sizes in a row that bring nothing."""
NEGLIGIBLE = 0.0005
WORTH_OF_A_TERM = 0.0002
"""The least skill that a term must add to be worth reading."""
DOUBT = 0.2
"""A lead of so many standard errors does not make up for a longer model."""


class Budget(NamedTuple):
    leaves: int
    terms: int
    depth: int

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

    @property
    def best_models(self) -> list[Predict]:
        """Each fold's, at the best size."""
        return [sketch.predict for sketch in self.sketches[int(np.argmax(self.steady_skills))]]


class Contest:
    def __init__(self, dataset: Dataset, seed: int) -> None:
        # The last folds, which in time have the most to train on.
        folds = make_folds(dataset, FOLDS, seed)[-math.ceil(FOLDS * HELD_OUT_ROWS / dataset.n_rows) :]
        self.trainings = [dataset.subset(fold.train) for fold in folds]
        self._tests = [dataset.subset(fold.test) for fold in folds]
        self._scales, self._total = target_scales(dataset) ** 2, 1.0
        self._is_worth_threads = dataset.n_rows >= WORTH_THREADS
        self._unit = dataset.weights.max()
        self._total = sum(self._losses(fold, average_outputs(of)).sum() for fold, of in enumerate(self.trainings)) or 1

    def _losses(self, fold: int, outputs: Floats) -> Floats:
        test = self._tests[fold]
        return np.asarray(squared_errors(test, outputs) @ self._scales * (test.weights / self._unit) / self._total)

    def losses(self, models: Sequence[Predict]) -> Floats:
        """Of one model for each fold, on every held-out row."""
        return np.concatenate([self._losses(fold, of(self._tests[fold].x)) for fold, of in enumerate(models)])

    def enter(self, name: str, paths: Sequence[Path], budget: Budget, progress: Progress) -> Entry:
        """Follow each fold's path until larger sizes have stopped helping."""
        sketches: list[list[Sketch]] = []
        losses: list[Floats] = []
        for size in budget.sizes:
            progress(size / max(budget.terms, 1), f"trying {name}")
            found = in_threads(_advance, paths) if self._is_worth_threads else list(map(_advance, paths))
            if not any(found):
                break
            sketches.append([sketch or sketches[-1][fold] for fold, sketch in enumerate(found)])
            losses.append(self.losses([sketch.predict for sketch in sketches[-1]]))
            totals = np.sum(losses, axis=1)
            if len(totals) > PATIENCE + 1 and totals[-PATIENCE:].min() > totals[:-PATIENCE].min() - NEGLIGIBLE * min(
                1, 10 * totals.min()
            ):
                break
        return Entry(name, sketches, np.array(losses))


def _advance(path: Path) -> Sketch | None:
    return next(path, None)


def winner(entries: Sequence[Entry]) -> tuple[Entry, int]:
    """The smallest size that cannot be told from the best, and at that size the earliest such entry."""
    leader = max(entries, key=lambda entry: entry.steady_skills.max())
    at, best = int(np.argmax(leader.steady_skills)), leader.steady_skills.max()
    # Near 0, as with a rare class, and near 1, a small difference is much of what there is to gain.
    worth_of_a_term = WORTH_OF_A_TERM * min(1, 10 * abs(best), 10 * (1 - best))

    def is_as_good(entry: Entry, size: int) -> bool:
        differences = entry.losses[size] - leader.losses[at]
        standard_error = differences.std() * math.sqrt(len(differences))
        # Of many sizes one beats the average by luck, so having any rule at all takes firmer evidence.
        doubt = DOUBT * standard_error if size else standard_error
        saved = leader.sketches[at][0].terms - entry.sketches[size][0].terms
        return bool(best - entry.steady_skills[size] <= max(doubt, saved * worth_of_a_term) + 1e-12)

    contenders = ((entry, size) for size in range(at + 1) for entry in entries if size < len(entry.losses))
    return next(pair for pair in contenders if is_as_good(*pair))
