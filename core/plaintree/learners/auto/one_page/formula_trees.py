"""Trees whose nodes hold formulas, at each size."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.one_page.contest import Budget, Path, Sketch
from plaintree.learners.auto.one_page.lessons import Lesson, affordable_rows, sampled
from plaintree.learners.auto.stepwise.draft import Draft, Problem, Style
from plaintree.learners.auto.stepwise.finishing import finished_tree
from plaintree.learners.auto.stepwise.grid import Grid
from plaintree.learners.auto.stepwise.pieces import Piece, design, rows_of_nodes
from plaintree.learners.auto.stepwise.search import Search
from plaintree.learners.auto.stepwise.solver import Objective
from plaintree.model.model import Model
from plaintree.parallel import in_threads
from plaintree.resampling.losses import average_outputs
from plaintree.table.dataset import Dataset

REFITTED_ROWS = 6
"""The final coefficients are fitted to up to this many times the rows that the search could afford."""


def formula_path(lesson: Lesson, budget: Budget, style: Style, rivals: Sequence[Style] = ()) -> Path:
    """At the budget's full size, searches in the rival styles compete by their fit to the lesson."""
    x, dataset = np.ascontiguousarray(lesson.x.T[lesson.features]), lesson.dataset
    grid, units = Grid(x[:, : dataset.n_rows], lesson.is_category), _Units.of(dataset)
    problem = Problem(
        x, grid, grid.bins(x), units.objective(lesson), style, dataset.n_rows, budget.leaves, budget.depth
    )

    def last_draft(style: Style) -> Draft:
        return deque(Search(replace(problem, style=style)).path(budget.sizes), maxlen=1)[0]

    for size, draft in zip(budget.sizes, Search(problem).path(budget.sizes), strict=True):
        if size == budget.terms:
            draft = min([draft, *in_threads(last_draft, rivals)], key=partial(Draft.cost, noise=draft.tariff.noise))
        pieces = [replace(piece, feature=int(lesson.features[piece.feature])) for piece in draft.pieces]
        formula = _Formula(lesson, units, problem.objective, pieces, draft.solution.coefficients, draft.tariff.ridge)
        yield Sketch(len(pieces), len(draft.leaves), formula.predict, formula.finish)


@dataclass(frozen=True, eq=False)
class _Units:
    """Numbers are searched for in standard deviations from their mean."""

    centre: Floats
    scale: Floats

    @staticmethod
    def of(dataset: Dataset) -> "_Units":
        centre = average_outputs(dataset)
        if dataset.schema.target.kind == "classes":
            return _Units(np.zeros(len(centre)), np.ones(len(centre)))
        spread = np.sqrt(np.average((dataset.y - centre) ** 2, axis=0, weights=dataset.weights))
        return _Units(centre, np.where(spread > 0, spread, 1))

    def objective(self, lesson: Lesson) -> Objective:
        truth = np.ascontiguousarray(((lesson.truth - self.centre) / self.scale).T)
        return Objective(truth, lesson.weights, lesson.dataset.schema.target.kind == "classes")


@dataclass(frozen=True, eq=False)
class _Formula:
    lesson: Lesson
    units: _Units
    objective: Objective
    pieces: Sequence[Piece]
    coefficients: Floats
    ridge: float

    def predict(self, x: Floats) -> Floats:
        scores = self.coefficients.T @ design(self.pieces, x.T, rows_of_nodes(self.pieces, x.T))
        return np.asarray(self.objective.outputs(scores).T * self.units.scale + self.units.centre)

    def finish(self, dataset: Dataset) -> Model:
        lesson = self.lesson
        if dataset is not lesson.dataset:
            rows = REFITTED_ROWS * affordable_rows(dataset)
            lesson = Lesson.of(sampled(dataset, rows, seed=0))
        objective, units = self.units.objective(lesson), (self.units.centre, self.units.scale)
        tree = finished_tree(dataset, self.pieces, lesson.x.T, objective, self.ridge, self.coefficients, *units)
        model = Model(
            dataset.schema, [tree], link="softmax" if objective.is_classes else "identity", costs=dataset.costs
        )
        if tree.has_formulas:
            return model
        return replace(model, trees=[tree.with_values(model.linked(tree.values))], link="identity")
