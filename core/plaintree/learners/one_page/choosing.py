"""Entering the methods that suit a table, and finishing the winner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from statistics import median_high
from typing import Any

import numpy as np

from plaintree.learners.base import Run
from plaintree.learners.forest import ForestSettings, fit_forest
from plaintree.learners.one_page.contest import Budget, Contest, Entry, Path, Sketch, winner
from plaintree.learners.one_page.formula_trees import formula_path
from plaintree.learners.one_page.lessons import Lesson, Predict, affordable_rows, sampled
from plaintree.learners.one_page.rule_trees import cart_path
from plaintree.learners.stepwise.draft import Style
from plaintree.model.model import Model
from plaintree.parallel import in_threads
from plaintree.progress import Progress, portion
from plaintree.table.dataset import Dataset

TAUGHT_ROWS = range(30, 2500)
"""A larger table pins a small model down by itself."""
TEACHER_TREES = 40
YARDSTICK_TREES = 100
FOREST_CELLS = 100_000
"""Rows times outputs, beyond which a forest's leaves grow so that it stays in memory."""

CAUTIOUS = Style(ridge=0.3, knot_price=5, depth_price=5)
TAUGHT = Style()


class Choice:
    """One fit's contest. Call any of the `try_` methods, then `model`."""

    def __init__(self, dataset: Dataset, budget: Budget, run: Run) -> None:
        self._dataset, self._budget, self._run = dataset, budget, run
        self._sample = sampled(dataset, affordable_rows(dataset), run.seed)
        self._contest = Contest(self._sample, run.seed)
        self._final_paths: dict[Entry, Callable[[], Path]] = {}

    def try_cart(self) -> None:
        paths = [cart_path(training, self._budget) for training in self._contest.trainings]
        entry = self._contest.enter("cart", paths, self._budget, self._stretch(0, 0.05))
        self._final_paths[entry] = partial(cart_path, self._sample, self._budget)

    def try_formulas(self) -> None:
        self._final_paths[self._plain_formulas] = lambda: formula_path(Lesson.of(self._sample), self._budget, CAUTIOUS)
        if self._can_teach:
            paths = [formula_path(lesson, self._budget, TAUGHT) for lesson in self._taught_lessons]
            entry = self._contest.enter("taught model_tree", paths, self._budget, self._stretch(0.4, 0.7))
            self._final_paths[entry] = lambda: formula_path(self._final_taught_lesson(), self._budget, TAUGHT)

    def model(self) -> Model:
        entries = [entry for entry in self._final_paths if entry.sketches]
        if not entries:  # With nothing to hold out there is no evidence for any rule.
            return next(cart_path(self._sample, Budget(1, 0))).finish(self._dataset)
        entry, at = winner(entries)
        self._run.progress(0.7, "fitting the chosen size")
        sketches = list(islice(self._final_paths[entry](), at + 1))
        model = sketches[-1].finish(self._dataset)
        if not self._run.reporting:
            return model
        self._run.progress(0.85, "growing a forest to compare with")
        tried = {of.name: round(float(of.skills.max()), 4) for of in entries}
        details = {"method": entry.name, "tried": tried, "skill_by_size": self._skill_by_size(entry, sketches, model)}
        return replace(model, details=details)

    def _stretch(self, start: float, end: float) -> Progress:
        return portion(self._run.progress, start, end)

    @cached_property
    def _lessons(self) -> list[Lesson]:
        return [Lesson.of(training) for training in self._contest.trainings]

    @cached_property
    def _plain_formulas(self) -> Entry:
        paths = [formula_path(lesson, self._budget, CAUTIOUS) for lesson in self._lessons]
        return self._contest.enter("model_tree", paths, self._budget, self._stretch(0.05, 0.4))

    @property
    def _can_teach(self) -> bool:
        return self._dataset.n_rows in TAUGHT_ROWS and bool(self._contest.trainings)

    @cached_property
    def _teachers(self) -> list[list[tuple[float, Predict]]]:
        """For each fold, its best formulas and a forest, each with its say."""
        entry = self._plain_formulas
        formulas = [sketch.predict for sketch in entry.sketches[int(np.argmax(entry.steady_skills))]]
        forests = self._forests(TEACHER_TREES)
        say = self._contest.best_share(formulas, forests)
        return [[(say, one), (1 - say, other)] for one, other in zip(formulas, forests, strict=True)]

    @cached_property
    def _taught_lessons(self) -> list[Lesson]:
        return [of.taught_by(own, self._run.seed) for of, own in zip(self._lessons, self._teachers, strict=True)]

    def _final_taught_lesson(self) -> Lesson:
        """No row is held out any more, so the teachers of all the folds may speak."""
        teachers = [(say / len(self._teachers), predict) for own in self._teachers for say, predict in own]
        return Lesson.of(self._sample).taught_by(teachers, self._run.seed)

    def _forests(self, n_trees: int) -> list[Predict]:
        cells = self._sample.n_rows * self._sample.schema.target.n_outputs
        params = {"n_trees": n_trees, "min_samples_leaf": 1 + cells // FOREST_CELLS}
        grow = partial(
            fit_forest, settings=ForestSettings.model_validate(params), run=Run(self._run.seed, reporting=False)
        )
        return [forest.outputs for forest in in_threads(grow, self._contest.trainings)]

    def _skill_by_size(self, entry: Entry, final: Sequence[Sketch], model: Model) -> dict[str, Any]:
        sizes = [(sketch.terms, sketch.leaves) for sketch in final[:-1]] + [(model.size.terms, model.size.leaves)]
        sizes += [
            (max(of.terms for of in folds), median_high(of.leaves for of in folds))
            for folds in entry.sketches[len(final) :]
        ]
        points = [
            {"terms": terms, "leaves": leaves, "skill": round(skill, 4)}
            for (terms, leaves), skill in zip(sizes, entry.skills.tolist(), strict=True)
        ]
        by_terms = {point["terms"]: point for point in [*points, points[len(final) - 1]]}
        forest = 1 - self._contest.losses(self._forests(YARDSTICK_TREES)).sum()
        return {
            "points": [by_terms[terms] for terms in sorted(by_terms)],
            "forest": round(float(forest), 4),
            "chosen_terms": model.size.terms,
        }
