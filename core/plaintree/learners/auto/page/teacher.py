"""Steady a small table's page by distillation, from a blend of itself, an additive model of all features, and a forest.

Selection on few rows is noisy: it gives one of several like features all the credit. The teacher spreads it.
"""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto import distillation
from plaintree.learners.auto.page import rules
from plaintree.learners.auto.page.cuts import greedy_proposals
from plaintree.learners.auto.page.lines import improve_lines
from plaintree.learners.auto.page.loss import Design, Gram, Point, minimise
from plaintree.learners.auto.page.search import on_rows, within_budget
from plaintree.learners.auto.page.state import Shape, State, null_state
from plaintree.learners.auto.page.sums import SLOTS
from plaintree.learners.auto.page.variables import Variables
from plaintree.learners.auto.training_rows import TrainingRows

DISTILLED_NOISE, DISTILLED_RIDGE = 0.1, 0.1
"""Synthetic rows have no noise, so only these shares of the penalties remain."""
MAX_RIDGE_SHARE = 0.7
GAIN_OVER_RULES = 0.005
"""Plain rules stand unless a blend gains this much skill, even with their optimism."""
SEARCHED_FREEDOM = 3.0
"""The degrees of freedom that one amount of the page uses up, its selection included."""
MAX_RIDGE_AMOUNTS = 1000


def distil(state: State, rows: TrainingRows, seed: int) -> State | None:
    """A new line must be of a feature that clearly says something on its own, or noise would earn some."""
    teacher = make_teacher(state, rows, seed)
    if not teacher:
        return None
    null, variables = null_state(state.problem), state.problem.variables
    proposals = greedy_proposals(null, len(variables))
    telling = [cut.feature for value, _, cut in proposals if value > null.penalties.of_split]
    kept = sorted({*state.lines, *np.flatnonzero(np.isin(variables.features, telling) & ~variables.is_pair).tolist()})
    lower = state.penalties.scaled(DISTILLED_NOISE, 1)._replace(ridge=state.penalties.ridge * DISTILLED_RIDGE)
    lower = lower._replace(bends=1 / DISTILLED_NOISE)  # A turn must still be earned as on real rows.
    state = on_rows(replace(state, penalties=lower), distillation.augment(rows, teacher, seed), kept)
    return within_budget(rules.prune(improve_lines(improve_lines(state), exchange=True)))


def make_teacher(state: State, rows: TrainingRows, seed: int) -> distillation.Predict | None:
    """None if neither the additive model nor a forest adds anything to the page."""
    n_amounts, least_gain = (len(state.solution.coefficients), 0.0) if state.lines else (0, GAIN_OVER_RULES)
    dataset, blend = rows.dataset, None
    if fitted := _ridge_model(state):
        (ridge, freedom), unscaled = fitted, state.problem.loss.unscaled
        own, other = unscaled(state.point.outputs), unscaled(ridge.point.outputs)
        share = distillation.best_share(dataset, own, other, SEARCHED_FREEDOM * n_amounts - freedom, least_gain)
        blend = distillation.blended(state.predict, [ridge.predict], min(share, MAX_RIDGE_SHARE))
    return distillation.blend_with_forest(dataset, blend or state.predict, n_amounts, least_gain, seed) or blend


def _ridge_model(state: State) -> tuple[State, float] | None:
    """The page's rules with a smooth line for every variable, and its degrees of freedom. None if that is too large.

    The ridge is set by MacKay's evidence updates.
    """
    variables, loss, penalties = state.problem.variables, state.problem.loss, state.penalties
    lines = {at: Shape(_smooth_basis(variables, at), 0, 0, 0, 0) for at in range(len(variables))}
    if sum(shape.basis.shape[1] for shape in lines.values()) * loss.n_dimensions > MAX_RIDGE_AMOUNTS:
        return None
    columns, n_starts = variables.columns({at: shape.basis for at, shape in lines.items()}), len(state.rules.leaves)
    design, ridge = Design(state.rules.positions, n_starts, columns), penalties.ridge * len(variables)
    coefficients = np.zeros((n_starts + columns.shape[1], loss.n_dimensions))
    known: tuple[Gram | None, Point | None] = None, None
    for _ in range(3):
        penalty = np.diag([penalties.ridge / 100] * n_starts + [ridge] * columns.shape[1])
        solution = minimise(loss, design, penalty, coefficients, 2 * penalties.noise, *known)
        known = solution.gram, solution.point
        coefficients, freedom = solution.coefficients, (1 - ridge * solution.covariance.diagonal()[n_starts:]).sum()
        ridge = penalties.noise * max(freedom, 0.1) * loss.n_dimensions / ((coefficients[n_starts:] ** 2).sum() + 1e-9)
    return replace(state, lines=lines, columns=columns, solution=solution), float(freedom + n_starts)


def _smooth_basis(variables: Variables, at: int) -> Floats:
    """(slots, columns): for a number its value, its rank and one bend, in falling weight; else one for each slot."""
    variable, shares = variables.list[at], variables.shares[at]
    if (count := len(variable.knots)) < 3:
        return np.eye(SLOTS)[:, : variable.missing_slot + 1] * 1.5
    shares, positions = shares[:count] / shares[:count].sum(), variables.facts["position"][at, :count]
    ranks = shares.cumsum() - shares / 2
    curves = np.column_stack([positions.clip(*np.interp([0.01, 0.99], ranks, positions)), ranks, np.abs(ranks - 0.5)])
    curves -= shares @ curves
    basis = np.zeros((SLOTS, 3))
    basis[:count] = curves / (np.sqrt(shares @ curves**2) + 1e-9) * [1, 0.7, 0.4]
    return np.hstack([basis, np.eye(SLOTS)[:, count:][:, variables.facts["labels"][at, count:] > 0] * 1.5])
