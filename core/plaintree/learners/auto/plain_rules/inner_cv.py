"""Choose a method and a size on held-out rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.distillation import Predict
from plaintree.learners.auto.training_rows import Budget
from plaintree.model.model import Model
from plaintree.parallel import in_threads
from plaintree.progress import Progress
from plaintree.resampling.folds import enough_folds
from plaintree.resampling.losses import best_constant, row_losses, select_size, standard_error, target_scales
from plaintree.table.dataset import Dataset

FOLDS = 5
HELD_OUT_ROWS = 1500
"""Folds are added, up to all of them, until so many rows decide."""
WORTH_THREADS = 2000
"""With fewer rows the time goes to Python, which runs one thread at a time."""
PATIENCE = 3
"""A method is given up after so many sizes in a row that bring nothing."""
NEGLIGIBLE = 0.0005
WORTH_OF_A_TERM = 0.00015
"""The least skill that a term must add to be worth reading."""
WILD = 9
"""Times the typical loss: an error of three standard deviations."""
DOUBT = 0.15
"""A lead of so many standard errors does not make up for a longer model."""


def sizes_within(budget: Budget) -> list[int]:
    """The numbers of terms that are tried."""
    sizes = [0]
    while sizes[-1] < budget.terms:
        following = sizes[-1] + 1 + round(sizes[-1] * 0.27)
        sizes.append(following if following < 0.9 * budget.terms else budget.terms)
    return sizes


class Candidate(NamedTuple):
    """A model of one size, before its numbers are rounded."""

    terms: int
    leaves: int
    predict: Predict
    finish: Callable[[Dataset], Model]
    """Given the whole table, of which the candidate may have seen a sample."""


Path: TypeAlias = Iterator[Candidate]
"""A candidate for each of a budget's sizes. It may end early, once no larger one would differ."""


@dataclass(frozen=True, eq=False)
class CVResult:
    """How one method did."""

    name: str
    candidates: list[list[Candidate]]
    """For each size, each fold's."""
    losses: Floats
    """(sizes, held-out rows), as shares of the total loss of the best constant."""

    @property
    def skills(self) -> Floats:
        return np.asarray(1 - self.losses.sum(axis=1))


class InnerCV:
    def __init__(self, dataset: Dataset, seed: int) -> None:
        folds = enough_folds(dataset, FOLDS, seed, HELD_OUT_ROWS)
        self.trainings = [dataset.subset(fold.train) for fold in folds]
        self._tests = [dataset.subset(fold.test) for fold in folds]
        groups = [test.groups for test in self._tests if test.groups is not None]
        self._groups = np.concatenate(groups) if groups else None
        self._scales, self._total = target_scales(dataset) ** 2, 1.0
        self._is_worth_threads = dataset.n_rows >= WORTH_THREADS
        self._is_numbers = dataset.schema.target.kind == "numbers"
        self._unit = dataset.weights.max()
        self._total = sum(self._losses(fold, best_constant(own)).sum() for fold, own in enumerate(self.trainings)) or 1

    def _losses(self, fold: int, outputs: Floats) -> Floats:
        test = self._tests[fold]
        return np.asarray(row_losses(test, outputs) @ self._scales * (test.weights / self._unit) / self._total)

    def losses(self, models: Sequence[Predict]) -> Floats:
        """Of one model for each fold, on every held-out row."""
        return np.concatenate([self._losses(fold, model(self._tests[fold].x)) for fold, model in enumerate(models)])

    def score(self, name: str, paths: Sequence[Path], budget: Budget, progress: Progress) -> CVResult:
        """Follow each fold's path until larger sizes have stopped helping."""
        candidates: list[list[Candidate]] = []
        losses: list[Floats] = []
        for size in sizes_within(budget):
            progress(size / max(budget.terms, 1), f"trying {name}")
            found = in_threads(_advance, paths) if self._is_worth_threads else list(map(_advance, paths))
            if not any(found):
                break
            candidates.append([candidate or candidates[-1][fold] for fold, candidate in enumerate(found)])
            losses.append(self.losses([candidate.predict for candidate in candidates[-1]]))
            totals = self._tempered(np.array(losses), np.mean(losses, axis=1).min()).sum(axis=1)
            if len(totals) > PATIENCE + 1 and totals[-PATIENCE:].min() > totals[:-PATIENCE].min() - NEGLIGIBLE * min(
                1, 10 * totals.min()
            ):
                break
        return CVResult(name, candidates, np.array(losses))

    def winner(self, results: Sequence[CVResult]) -> tuple[CVResult, int]:
        """The smallest size that cannot be told from the best, and at that size the earliest such result."""
        typical = min(result.losses.mean(axis=1).min() for result in results)
        losses = {result: self._tempered(result.losses, typical) for result in results}
        totals = {result: _steadied(own) for result, own in losses.items()}
        leader = min(results, key=lambda result: totals[result].min())
        at, least = int(np.argmin(totals[leader])), totals[leader].min()
        # Near a skill of 0, as with a rare class, and near 1, a small difference is much of what there is to gain.
        worth_of_a_term = WORTH_OF_A_TERM * min(1, 10 * least, 10 * (totals[leader][0] - least))

        def tolerance(result: CVResult, size: int) -> float:
            excess = losses[result][size] - losses[leader][at]
            error = standard_error(excess - excess.mean(), self._groups)
            error = error if math.isfinite(error) else 0.0
            # Of many sizes one beats the average by luck, so having any rule at all takes firmer evidence.
            doubt = DOUBT * error if size else error
            saved = leader.candidates[at][0].terms - result.candidates[size][0].terms
            return float(max(doubt, saved * worth_of_a_term) + 1e-12)

        contenders = [(result, size) for size in range(at + 1) for result in results if size < len(result.losses)]
        tolerances = np.array([tolerance(*pair) for pair in contenders])
        return contenders[select_size(np.array([totals[result][size] for result, size in contenders]), tolerances)]

    def _tempered(self, losses: Floats, typical: float) -> Floats:
        """A number's loss has no bound, so a few wild rows would choose the size. Theirs count by their logarithm."""
        if not self._is_numbers:
            return losses
        limit = WILD * max(typical, 1e-3 / losses.shape[1])
        return np.asarray(np.minimum(losses, limit) + limit * np.log(np.maximum(losses / limit, 1)))


def _advance(path: Path) -> Candidate | None:
    return next(path, None)


def _steadied(losses: Floats) -> Floats:
    """Each size's total. One that did better than both of its neighbours was partly lucky."""
    totals = losses.sum(axis=1)
    padded = np.pad(totals, 1, mode="edge")
    return np.asarray((totals + np.maximum(totals, np.minimum(padded[:-2], padded[2:]))) / 2)
