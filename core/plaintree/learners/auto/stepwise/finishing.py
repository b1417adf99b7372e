"""From pieces to a tree in the user's units, in which every number is one that a person can copy."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.learners.auto.stepwise.pieces import GAP, LABELS, RAMP, ROOT, STEP, Piece, design, rows_of_nodes
from plaintree.learners.auto.stepwise.solver import Objective, Solution, solve
from plaintree.learners.common import rounding
from plaintree.learners.common.rounding import roundest
from plaintree.model.model import AVERAGE
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, Split, Term, build_tree
from plaintree.model.tree import Tree
from plaintree.resampling.losses import average_outputs
from plaintree.table.dataset import Dataset

TRIMMED = 0.005
"""The most of a ramp's length, and of its rows, that is given up for a rounder end."""
COEFFICIENT_SLACK = 0.1
"""In standard errors."""
CONSTANT_SLACK = 0.01
"""In standard deviations of the noise."""


def finished_tree(
    dataset: Dataset,
    pieces: Sequence[Piece],
    x: Floats,
    objective: Objective,
    ridge: float,
    start: Floats,
    centre: Floats,
    scale: Floats,
) -> Tree:
    """The dataset gives the ranges and the counts. The coefficients are refitted to `x` and the objective."""
    rows = rows_of_nodes(pieces, dataset.x.T)
    tidied = [_tidied(piece, dataset, rows[piece.node]) for piece in pieces]
    # The ridge penalty is lighter on two halves of a coefficient, so a search with room to spare repeats a term.
    forms = [piece and replace(piece, missing=0.0, centre=0.0, price=0.0) for piece in tidied]
    kept = [bool(form) and form not in forms[:at] for at, form in enumerate(forms)]
    pieces = [piece for piece, keep in zip(tidied, kept, strict=True) if piece and keep]
    start = start[[True, *kept]]
    solution = solve(objective, design(pieces, x, rows_of_nodes(pieces, x)), ridge, start, thorough=True)
    to_outputs, noise = objective.contrasts * scale[:, None], np.ones(len(scale))
    if objective.is_classes:  # One class gets no points: the first of two, or else the commonest.
        to_outputs -= to_outputs[np.argmax(objective.truth @ objective.weights) if len(scale) > 2 else 0]
    else:
        errors = objective.truth - solution.point.outputs
        noise = scale * np.maximum(np.sqrt(np.average(errors**2, axis=1, weights=objective.weights)), 1e-4)
        noise *= objective.truth.any(axis=1)
    heights = _rounded_heights(pieces, solution, solution.coefficients @ to_outputs.T, noise)
    gains = (np.linalg.solve(solution.whitening.T, solution.coefficients) ** 2).sum(axis=1)[1:]
    assembly = _Assembly(dataset, rows, list(zip(pieces, heights[1:], gains.tolist(), strict=True)), noise)
    return build_tree(assembly.node(ROOT, centre + heights[0]))


def _tidied(piece: Piece, dataset: Dataset, rows: Ints) -> Piece | None:
    """With the roundest threshold, or with round ends inside the node's own range. None if nothing of it is left."""
    values = dataset.x[rows, piece.feature]
    values, has_gaps = values[~np.isnan(values)], np.isnan(values).any()
    if piece.kind == STEP:
        below, above = values[values <= piece.low], values[values > piece.low]
        if not len(below) or not len(above):
            return piece
        return replace(piece, low=rounding.roundest_threshold(below.max(), above.min()))
    if piece.kind != RAMP:
        return piece
    low, high = max(piece.low, values.min(initial=np.inf)), min(piece.high, values.max(initial=-np.inf))
    if low >= high:
        return None
    first, last = np.quantile(values.clip(low, high), [TRIMMED, 1 - TRIMMED], method="nearest")
    slack = TRIMMED * (high - low)
    low, high = roundest(low, min(low + slack, first)), roundest(max(high - slack, last), high)
    typical = float(np.average(values.clip(low, high)))
    slack = float(values.clip(low, high).std()) * (0.05 if has_gaps else 0.25)
    typical = roundest(max(low, typical - slack), min(high, max(low, typical + slack)))
    share = (typical - low) / (high - low)
    return replace(piece, low=low, high=high, missing=share, centre=share)


def _length(piece: Piece) -> float:
    return piece.high - piece.low if piece.kind == RAMP else 1.0


def _rounded_heights(pieces: Sequence[Piece], solution: Solution, heights: Floats, noise: Floats) -> Floats:
    """Round the terms' coefficients one at a time, largest first, and let the others make up for each rounding."""
    ties = solution.whitening.T @ solution.whitening
    terms = [at for at, piece in enumerate(pieces, 1) if not piece.splits]
    for at in sorted(terms, key=lambda at: -np.abs(heights[at] / (noise + 1e-300)).max()):
        length, variance = _length(pieces[at - 1]), max(ties[at, at], 1e-300)
        slacks = np.minimum(COEFFICIENT_SLACK * math.sqrt(variance) * noise, 0.05 * np.abs(heights[at]).max()) / length
        rounded = [_coefficient(*pair) * length for pair in zip(heights[at] / length, slacks, strict=True)]
        pull = ties[:, at] / variance
        heights = heights + np.outer(pull, rounded - heights[at])
        heights[at] = rounded
        ties = ties - np.outer(pull, ties[at])
        ties[at] = ties[:, at] = 0
    return heights


def _coefficient(number: float, slack: float) -> float:
    return rounding.round_significant(rounding.round_within(number, slack))


class _Assembly:
    def __init__(
        self, dataset: Dataset, rows: dict[int, Ints], fitted: Sequence[tuple[Piece, Floats, float]], noise: Floats
    ) -> None:
        """`fitted` holds each piece with its height in each output, and its gain."""
        self._dataset, self._rows, self._fitted, self._noise = dataset, rows, fitted, noise
        self._has_formulas = not all(piece.splits for piece, _, _ in fitted)

    def node(self, number: int, constant: Floats) -> Node:
        rows, terms = self._rows[number], []
        own = [(piece, heights, gain) for piece, heights, gain in self._fitted if piece.node == number]
        for piece, heights, gain in sorted(own, key=lambda of: (of[0].feature, of[0].kind, of[0].low)):
            constant = constant - heights * (piece.centre + (piece.low / _length(piece) if piece.kind == RAMP else 0))
            if not piece.splits:
                terms.append(self._term(piece, heights, gain))
        rounded = [rounding.round_within(*pair) for pair in zip(constant, CONSTANT_SLACK * self._noise, strict=True)]
        node = Node(np.array(rounded), len(rows), float(self._dataset.weights[rows].sum()), terms=terms)
        if self._has_formulas:
            averages = average_outputs(self._dataset.subset(rows, features=False))
            node.statistics = {AVERAGE.format(k): average for k, average in enumerate(averages.tolist())}
        for piece, heights, gain in own:
            if piece.splits:
                node.tests, node.missing = [self._test(piece, gain)], int(piece.missing)
                node.n_missing = int(np.isnan(self._dataset.x[rows, piece.feature]).sum())
                node.children = [self.node(2 * number + side, constant + side * heights) for side in (0, 1)]
        return node

    def _test(self, piece: Piece, gain: float) -> Split:
        if piece.kind == STEP:
            return NumericSplit(piece.feature, piece.low, gain=gain)
        if piece.kind == GAP:
            return MissingSplit(piece.feature, gain)
        codes = range(len(self._dataset.schema.features[piece.feature].levels))
        return CategoricalSplit(piece.feature, {code: int(code in piece.labels) for code in codes}, gain)

    def _term(self, piece: Piece, heights: Floats, gain: float) -> Term:
        rows, length = self._rows[piece.node], _length(piece)
        mean = float(np.average(piece.shape(self._dataset.x[rows, piece.feature]), weights=self._dataset.weights[rows]))
        coefficients = [rounding.round_significant(height / length) + 0.0 for height in heights]
        term = Term(piece.feature, coefficients, missing=piece.missing, centre=mean, gain=gain)
        if piece.kind == LABELS:
            return replace(term, labels=[int(code) for code in piece.labels])
        if piece.kind == GAP:
            return replace(term, low=0.0, high=0.0)
        typical = piece.low + piece.missing * length
        missing = roundest(typical - 1e-9 * length, typical + 1e-9 * length)
        return replace(term, low=piece.low, high=piece.high, missing=missing, centre=piece.low + mean * length)
