"""Refit a page of a quantile to the pinball loss itself, whose corner the search had rounded off.

Where many rows share one value, the rounded loss also rewards a term that only changes how many do. The quantile stays
on that value, so such a term is dropped.
"""

from dataclasses import replace

import numpy as np

from plaintree.learners.auto.page import rules
from plaintree.learners.auto.page.lines import keep_directions
from plaintree.learners.auto.page.state import State, fit_state, spans

NARROWING, ROUGH_STEPS, FINE_STEPS = 4, 2, 3


def exact_quantiles(state: State) -> State:
    penalties = state.penalties
    for _ in range(ROUGH_STEPS):
        state = _narrowed(state)
    for at in reversed(list(state.lines)):
        state = min(state, _without_line(state, at), key=lambda own: own.cost(penalties))
    state = rules.prune(replace(state, penalties=penalties))
    for _ in range(FINE_STEPS):
        state = _narrowed(state)
    return keep_directions(state)


def _narrowed(state: State) -> State:
    """Less noise makes the fit go on for longer."""
    problem = replace(state.problem, loss=replace(state.problem.loss, width=state.problem.loss.width / NARROWING))
    state = replace(state, problem=problem, penalties=state.penalties.scaled(1 / NARROWING, 1))
    return state.with_rules(state.rules, state.starts)


def _without_line(state: State, at: int) -> State:
    lines = {other: shape for other, shape in state.lines.items() if other != at}
    span = spans(state.lines, 0)[at]
    starts = state.starts + state.columns[:, span].mean(axis=0) @ state.slopes[span]
    start = np.concatenate([starts, np.delete(state.slopes, span, axis=0)])
    return fit_state(state.problem, state.penalties, state.rules, lines, start)
