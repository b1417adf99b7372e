"""A model tree in the making: its pieces, their columns, and the coefficients that suit them best."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.learners.auto.stepwise import pieces as shapes
from plaintree.learners.auto.stepwise import scans
from plaintree.learners.auto.stepwise.grid import Bins, Grid
from plaintree.learners.auto.stepwise.pieces import GAP, LABELS, RAMP, ROOT, STEP, Piece
from plaintree.learners.auto.stepwise.solver import Objective, Solution, solve

MIN_ROWS = 5
"""On each side of a term's rise; a split needs more."""
MOST_DIRECTIONS = 6
"""With more scores than this, candidates are judged by the residuals' leading principal components."""


class Style(NamedTuple):
    """How cautious a search is. The penalty and the prices are in units of the noise."""

    ridge: float
    """On the square of a piece's whole rise."""
    knot_price: float
    """For each end of a ramp that is not the end of the data."""
    depth_price: float
    """For a piece below the root, where there are so many candidates that the best gains more by chance."""
    opening_cost: float = 1.7
    """How many terms a split counts for that is made for the sake of the term that will follow it."""


@dataclass(frozen=True, eq=False)
class Problem:
    x: Floats
    """(features, rows)"""
    grid: Grid
    bins: Bins
    objective: Objective
    style: Style
    n_real: int
    """Any further rows are made up."""
    max_leaves: int
    max_depth: int


class Candidate(NamedTuple):
    net: float
    piece: Piece


@dataclass(frozen=True, eq=False)
class Draft:
    problem: Problem
    pieces: tuple[Piece, ...]
    rows: dict[int, Ints]
    columns: Floats
    solution: Solution

    @classmethod
    def empty(cls, problem: Problem) -> Self:
        objective, count = problem.objective, problem.x.shape[1]
        columns, start = np.ones((1, count)), np.zeros((1, objective.contrasts.shape[1]))
        if objective.is_classes:
            start[0] = np.log(objective.truth @ objective.weights + 1e-2) @ objective.contrasts
        return cls(problem, (), {ROOT: np.arange(count)}, columns, solve(objective, columns, 1e-3, start))

    def _solved(self, pieces: Sequence[Piece], rows: dict[int, Ints], columns: Floats, start: Floats) -> Self:
        solution = solve(self.problem.objective, columns, self.tariff.ridge, start)
        return type(self)(self.problem, tuple(pieces), rows, columns, solution)

    def adding(self, piece: Piece) -> Self:
        x, rows, coefficients = self.problem.x, dict(self.rows), self.solution.coefficients
        if piece.splits:
            shapes.divide(rows, piece, x)
        columns = np.vstack([self.columns, shapes.column(piece, x, rows[piece.node])])
        return self._solved([*self.pieces, piece], rows, columns, np.vstack([coefficients, 0 * coefficients[0]]))

    def dropping(self, index: int) -> Self:
        gone, solution = self.pieces[index], self.solution
        rows = {node: own for node, own in self.rows.items() if not (gone.splits and node // 2 == gone.node)}
        ties = solution.whitening.T @ solution.whitening[:, index + 1]
        start = solution.coefficients - np.outer(ties / ties[index + 1], solution.coefficients[index + 1])
        pieces = self.pieces[:index] + self.pieces[index + 1 :]
        return self._solved(pieces, rows, np.delete(self.columns, index + 1, 0), np.delete(start, index + 1, 0))

    def replacing(self, index: int, piece: Piece) -> Self:
        x, rows, pieces = self.problem.x, self.rows, [*self.pieces[:index], piece, *self.pieces[index + 1 :]]
        if piece.splits:
            rows = shapes.rows_of_nodes(pieces, x)
        columns = self.columns.copy()
        for at, other in enumerate(pieces):
            if at == index or (piece.splits and other.node != piece.node and shapes.is_below(other.node, piece.node)):
                columns[at + 1] = shapes.column(other, x, rows[other.node])
        start = self.solution.coefficients.copy()
        if not piece.splits:
            start[index + 1] *= columns[index + 1] @ self.columns[index + 1] / (columns[index + 1] ** 2).sum()
        return self._solved(pieces, rows, columns, start)

    def collapsing(self, index: int, side: int) -> Self:
        """Undo a split: what is on this side of it then holds for the other side's rows too."""
        node, pieces, kept = self.pieces[index].node, [], [0]
        for at, piece in enumerate(self.pieces):
            if at != index and not shapes.is_below(piece.node, 2 * node + 1 - side):
                levels = piece.node.bit_length() - node.bit_length() - 1
                is_lifted = shapes.is_below(piece.node, 2 * node + side)
                pieces.append(replace(piece, node=node << levels | piece.node % 2**levels) if is_lifted else piece)
                kept.append(at + 1)
        rows, columns = shapes.rows_of_nodes(pieces, self.problem.x), self.columns[kept]
        for at, piece in enumerate(pieces):
            if shapes.is_below(piece.node, node):
                columns[at + 1] = shapes.column(piece, self.problem.x, rows[piece.node])
        return self._solved(pieces, rows, columns, self.solution.coefficients[kept])

    @cached_property
    def leaves(self) -> list[int]:
        return sorted(node for node in self.rows if 2 * node not in self.rows)

    @cached_property
    def open_leaves(self) -> list[int]:
        """Those that may be split."""
        has_room = len(self.leaves) < self.problem.max_leaves
        return [leaf for leaf in self.leaves if has_room and leaf.bit_length() <= self.problem.max_depth]

    @cached_property
    def tariff(self) -> scans.Tariff:
        """The noise of numbers is their residual variance, and the ridge penalty goes with it."""
        objective, style, noise = self.problem.objective, self.problem.style, 1.0
        if not objective.is_classes:
            free = max(objective.weights.sum() - 2 * len(self.pieces), objective.weights.sum() / 2)
            noise = max(self.solution.point.losses.sum() / free / len(objective.truth), 1e-6)
        min_rows = float(np.clip(self.problem.n_real / 10, 1, MIN_ROWS))
        return scans.Tariff(style.ridge * noise, noise, style.knot_price, min_rows, self.problem.n_real)

    def cost(self, noise: float) -> float:
        return self.solution.loss + noise * sum(piece.price for piece in self.pieces)

    @cached_property
    def directions(self) -> Floats:
        """(scores, directions)"""
        descent = self.solution.point.descent
        if len(descent) == 1:
            return np.ones((1, 1))
        return np.asarray(np.linalg.eigh(descent @ descent.T)[1][:, ::-1][:, :MOST_DIRECTIONS])

    @cached_property
    def descent(self) -> Floats:
        return np.ascontiguousarray(np.dot(self.directions.T, self.solution.point.descent))

    @cached_property
    def _profiles(self) -> Floats:
        count = len(self.columns)
        profiles = np.empty((self.columns.shape[1], count + len(self.descent)))
        np.matmul((self.columns * self.solution.curvature).T, self.solution.whitening.T, out=profiles[:, :count])
        profiles[:, count:] = self.descent.T
        return profiles

    @cached_property
    def nodes(self) -> list[int]:
        return sorted(self.rows)

    @cached_property
    def _members(self) -> tuple[Ints, Ints]:
        """All the nodes' rows, end to end, and each node's start, end and whether it may be split."""
        sizes = np.array([len(self.rows[node]) for node in self.nodes])
        places = np.column_stack(
            [sizes.cumsum() - sizes, sizes.cumsum(), [of in self.open_leaves for of in self.nodes]]
        )
        return np.concatenate([self.rows[node] for node in self.nodes]), places

    def scan(self, at: Ints, features: Ints, without: int | None = None) -> tuple[Floats, Records]:
        """For pairs of a position in `nodes` and a feature, the best piece's net gain and its record.

        `without` a piece, the gain is over having neither, and only terms are looked for.
        """
        freed, found, solution = np.empty(0), np.zeros(len(at), scans.FOUND), self.solution
        if without is not None:
            own = solution.whitening[:, without + 1]
            freed = np.concatenate([own, -solution.coefficients[without + 1] @ self.directions]) / np.linalg.norm(own)
        members, places = self._members
        asked = np.column_stack([features, places[at] * [1, 1, without is None]])
        residuals = scans.Residuals(solution.curvature, self._profiles, len(self.columns), freed)
        scans.scan(self.problem.bins, members, asked, residuals, self.tariff, found)
        return found["net"] - (at > 0) * self.problem.style.depth_price * self.tariff.noise, found

    def piece(self, node: int, feature: int, found: Any) -> Piece:
        """From a scan's record."""
        knots, centre, kind = self.problem.grid.knots[feature], float(found["centre"]), int(found["kind"])
        price = found["price"] + self.problem.style.depth_price * (node != ROOT)
        piece = Piece(node, feature, kind, centre=centre, price=price)
        if kind == RAMP:
            return replace(piece, low=float(knots[found["low"]]), high=float(knots[found["high"]]), missing=centre)
        chosen, takes_missing = found["chosen"][: len(knots)] > 0, bool(found["chosen"][len(knots)])
        if kind == STEP and chosen.any():
            low = float(knots[chosen].max())
            upper = not takes_missing if self._has_gaps(node, feature) else centre < 0.5
            return replace(piece, low=low, missing=float(upper), centre=1 - centre, splits=True)
        present = np.bincount(self.problem.bins.codes[feature, self.rows[node]], minlength=len(knots) + 1) > 0
        if kind != LABELS or not chosen.any() or (chosen >= present[:-1]).all():
            return replace(piece, kind=GAP, missing=1.0, centre=centre if takes_missing else 1 - centre)
        # Labels that the node has not seen go with the missing values, or else with the heavier side.
        if takes_missing if present[-1] else centre > 0.5:
            chosen, centre = present[:-1] & ~chosen, 1 - centre
        return replace(piece, labels=tuple(knots[chosen].tolist()), centre=centre)

    def _has_gaps(self, node: int, feature: int) -> bool:
        return bool(np.isnan(self.problem.x[feature, self.rows[node]]).any())
