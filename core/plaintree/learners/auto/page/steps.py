"""Give a line the knots for a sharp step, such as a tariff's, which lies between two of its round knots."""

import math
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.page.state import Shape, State, spans
from plaintree.learners.auto.page.sums import SLOTS
from plaintree.learners.auto.page.variables import Variable
from plaintree.learners.common.rounding import roundest, roundest_threshold

STEP_GAIN = 6.0
"""In units of noise."""
MAX_CELLS = 3
"""A slope over no more than this many neighbouring pairs of knots may really be a step."""


def with_steps(state: State) -> tuple[list[Variable], dict[int, Shape]]:
    """The variables, with two more knots for each step that clearly beats its slope, and the same lines on them."""
    variables, lines = list(state.problem.variables.list), dict(state.lines)
    for at, span in spans(state.lines, 0).items():
        old, basis = variables[at], state.lines[at].basis
        count, knots = len(old.knots), old.knots
        for column, own in enumerate(basis[:count].T, span.start):
            cells = np.flatnonzero(np.diff(own))
            if 0 < len(cells) <= MAX_CELLS and old.missing_slot + len(knots) - count + 2 < SLOTS - 1:
                values, ends = old.subject.values(state.problem.x), [cells[0], cells[-1] + 1]
                knots = np.union1d(knots, _step(state, column, values, old.knots[ends], own[ends]))
        if added := len(knots) - count:
            variables[at] = replace(old, knots=knots, label_slots=old.label_slots + added * (old.label_slots >= 0))
            between = np.column_stack([np.interp(knots, old.knots, own) for own in basis[:count].T])
            lines[at] = lines[at]._replace(basis=np.vstack([between, basis[count:-added]]))
    return variables, lines


def _step(state: State, column: int, values: Floats, ends: Floats, heights: Floats) -> list[float]:
    """The knots on each side of the best step to take the place of one slope, or none."""
    rows = np.flatnonzero((values >= ends[0]) & (values <= ends[1]))
    rows, loss = rows[values[rows].argsort()], state.problem.loss
    values, slopes, places = values[rows], state.slopes[column][:, None], state.columns[rows, column]
    sloped, low, high = (
        loss.outputs_and_losses(state.point.scores[:, rows] + slopes * (height - places), loss.truth[:, rows])[1]
        * loss.weights[rows]
        for height in (places, *heights)
    )
    totals = np.where(values[1:] > values[:-1], (low - high).cumsum()[:-1] + high.sum(), math.inf)
    if sloped.sum() - totals.min(initial=math.inf) < STEP_GAIN * state.penalties.noise + state.penalties.entry:
        return []
    below, above = values[totals.argmin() + np.arange(2)]
    threshold = roundest_threshold(below, above)
    return [threshold, roundest(math.nextafter(threshold, math.inf), above)]
