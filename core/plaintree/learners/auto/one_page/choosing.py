"""Entering the methods that suit a table, and finishing the winner."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from statistics import median_high
from typing import Any, TypeAlias

from plaintree.learners.auto.one_page import teachers
from plaintree.learners.auto.one_page.contest import Budget, Contest, Entry, Path, Sketch
from plaintree.learners.auto.one_page.formula_trees import formula_path
from plaintree.learners.auto.one_page.lessons import Lesson, affordable_rows, sampled
from plaintree.learners.auto.one_page.rule_trees import cart_path
from plaintree.learners.auto.one_page.summed_rules import summed_path
from plaintree.learners.auto.stepwise.draft import Style
from plaintree.learners.common.base import Run
from plaintree.model.model import Model
from plaintree.progress import portion
from plaintree.table.dataset import Dataset

TAUGHT_ROWS = range(30, 2000)
"""A larger table pins a small model down by itself."""
TEACHER_TREES = 30
TEACHER_OF_RULES = Budget(leaves=4, terms=9, depth=3)
"""Short formulas already know more than a page of constants can learn."""
CONTEST_SHARE = 0.7
"""Of a fit's work, for its progress."""

CAUTIOUS = Style(ridge=0.3, knot_price=5.0, depth_price=5.0)
SMOOTH = Style(ridge=0.003, knot_price=10.0, depth_price=10.0)
"""For a target that is nearly linear in features that are nearly alike."""
TAUGHT = Style(ridge=0.03, knot_price=2.5, depth_price=2.0)
OPENING_COSTS = (1.0, 3.0)
"""The first splits shape all that follows. So where the budget binds, the final search is also run with these."""

Method: TypeAlias = Callable[[Lesson], Path]


class Choice:
    """One fit's contest. Call any of the `try_` methods, then `model`."""

    def __init__(self, dataset: Dataset, budget: Budget, run: Run) -> None:
        self._dataset, self._budget, self._run = dataset, budget, run
        self._sample = sampled(dataset, affordable_rows(dataset), run.seed)
        self._contest = Contest(self._sample, run.seed)
        self._is_taught = self._sample.n_rows in TAUGHT_ROWS and bool(self._contest.trainings)
        self._final_paths: dict[Entry, Callable[[Dataset], Path]] = {}
        """From the whole sample. None may refer to `self`, or each fold's table would wait for the cycle collector."""
        self._done = 0.0

    def try_cart(self) -> None:
        paths = [cart_path(training, self._budget) for training in self._contest.trainings]
        self._final_paths[self._enter("cart", paths, self._budget, 0.05)] = partial(cart_path, budget=self._budget)

    def try_formulas(self) -> None:
        untaught = self._untaught_formulas(self._budget)
        for style, entry in untaught.items():
            rivals = [style._replace(opening_cost=cost) for cost in OPENING_COSTS if not self._is_taught]
            method = partial(formula_path, budget=self._budget, style=style, rivals=rivals)
            self._final_paths[entry] = partial(_untaught, method)
        if self._is_taught:
            self._try_taught("taught model_tree", partial(formula_path, budget=self._budget, style=TAUGHT), untaught)

    def try_summed_rules(self, longest: int) -> None:
        method = partial(summed_path, budget=self._budget, longest=longest)
        entry = self._enter("rules", [method(lesson) for lesson in self._lessons], self._budget, 0.2)
        self._final_paths[entry] = partial(_untaught, method)
        if self._is_taught:
            self._try_taught("taught rules", method, self._untaught_formulas(TEACHER_OF_RULES))

    def model(self) -> Model:
        if not self._contest.trainings:  # With nothing to hold out there is no evidence for any rule.
            return next(cart_path(self._sample, Budget(1, 0, 0))).finish(self._dataset)
        entry, at = self._contest.winner(list(self._final_paths))
        self._run.progress(CONTEST_SHARE, "fitting the chosen size")
        sketches = list(islice(self._final_paths[entry](self._sample), at + 1))
        model = sketches[-1].finish(self._dataset)
        if not self._run.reporting:
            return model
        self._run.progress(0.85, "growing a forest to compare with")
        tried = {of.name: round(float(of.skills.max()), 4) for of in self._final_paths}
        details = {"method": entry.name, "tried": tried, "skill_by_size": self._skill_by_size(entry, sketches, model)}
        return replace(model, details=details)

    def _enter(self, name: str, paths: Sequence[Path], budget: Budget, share: float) -> Entry:
        """`share` is about its part of the contest's work."""
        start, self._done = self._done, min(self._done + share * CONTEST_SHARE, CONTEST_SHARE)
        return self._contest.enter(name, paths, budget, portion(self._run.progress, start, self._done))

    def _try_taught(self, name: str, method: Method, formulas: dict[Style, Entry]) -> None:
        """Each fold's teacher is a blend of its best formulas and a forest."""
        contest, seed = self._contest, self._run.seed
        own = teachers.blended(contest, formulas[CAUTIOUS].best_models, formulas[SMOOTH].best_models)
        own = teachers.blended(contest, own, teachers.forests(contest, TEACHER_TREES, seed))
        paths = [method(lesson.taught_by(teacher, seed)) for lesson, teacher in zip(self._lessons, own, strict=True)]
        entry = self._enter(name, paths, self._budget, 0.4)
        # In the end no row is held out, so the teachers of all the folds may speak.
        self._final_paths[entry] = lambda sample: method(Lesson.of(sample).taught_by(teachers.averaged(own), seed))

    @cached_property
    def _lessons(self) -> list[Lesson]:
        return [Lesson.of(training) for training in self._contest.trainings]

    def _untaught_formulas(self, budget: Budget) -> dict[Style, Entry]:
        styles = {"model_tree": CAUTIOUS} | ({"smooth model_tree": SMOOTH} if self._is_taught else {})
        share = 0.25 if self._is_taught else 0.9
        return {
            style: self._enter(name, [formula_path(lesson, budget, style) for lesson in self._lessons], budget, share)
            for name, style in styles.items()
        }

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
        return {
            "points": [by_terms[terms] for terms in sorted(by_terms)],
            "forest": round(teachers.forest_skill(self._contest, self._run.seed), 4),
            "chosen_terms": model.size.terms,
        }


def _untaught(method: Method, sample: Dataset) -> Path:
    return method(Lesson.of(sample))
