"""Search for the page whose deviance and penalties add up to least. `docs/auto.md` describes the steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.learners.auto import distillation
from plaintree.learners.auto.page import penalties, rules
from plaintree.learners.auto.page.cuts import greedy_proposals
from plaintree.learners.auto.page.lines import improve_lines, keep_directions, shorten_lines
from plaintree.learners.auto.page.loss import Loss
from plaintree.learners.auto.page.pairs import promising_pairs
from plaintree.learners.auto.page.state import Problem, State, fit_state, null_state
from plaintree.learners.auto.page.variables import Variables, make_variable, single_variables
from plaintree.learners.auto.training_rows import Budget, TrainingRows
from plaintree.progress import Progress, silent
from plaintree.table.dataset import Dataset

N_OPENINGS, OPENING_SHARE = 6, 0.04
"""The cuts that may open an interaction: the best of the whole table that leave this share of it on each side."""
TIME_BLOCKS = 40
WILD_ROWS = 4
FACTOR_TOLL = 1.01
"""Amounts are easier to add than factors to multiply, so factors must have this much less squared error."""
CLOSE_TO_LINES = 0.9
"""Plain rules that explain this share of what lines do are tried with lines too."""
DISTILLED_NOISE, DISTILLED_RIDGE = 0.15, 0.3
"""Synthetic rows have no noise, so these shares of the penalties remain."""


def search_page(rows: TrainingRows, budget: Budget, progress: Progress = silent) -> State:
    dataset, truth = rows.dataset, _winsorised(rows)
    errors = truth[:, -1] - truth[:, -1].mean()
    variables = Variables(single_variables(dataset, rows.features, errors), rows.x, rows.weights)
    loss = Loss.with_link("softmax" if dataset.schema.target.kind == "classes" else "identity", truth, rows.weights)
    null = null_state(Problem(rows.x, variables, loss, budget, 0.0, _clusters(dataset)))
    if not len(variables) or not budget.terms or not np.ptp(truth, axis=0).any():
        return null
    progress(0.1, "choosing the lines")
    null, state = _with_best_link(null, improve_lines(null).repenalised(), truth)
    if pairs := [own for pair in promising_pairs(state, rows) if (own := make_variable(dataset, pair, errors))]:
        problem = replace(state.problem, variables=Variables(variables.list + pairs, rows.x, rows.weights))
        null, state = replace(null, problem=problem), replace(state, problem=problem)
    state = improve_lines(state, exchange=True).repenalised()
    progress(0.4, "choosing the rules")
    state = _within_budget(_with_best_rules(null, state))
    doubt = (
        penalties.FIRST_TERM * state.penalties.noise * state.penalties.inflation[_features_of(state)].min(initial=1e9)
    )
    return state if state.cost() + doubt < null.cost(state.penalties) else null


def _features_of(state: State) -> list[int]:
    return [*state.problem.variables.features[list(state.lines)], *(cut.feature for cut in state.rules.cuts.values())]


def _winsorised(rows: TrainingRows) -> Floats:
    """A number's few wildest values count as less, so that none of them alone can earn a rule or a knot."""
    if rows.dataset.schema.target.kind != "numbers" or len(rows.truth) < 10 * WILD_ROWS:
        return rows.truth
    low, high = np.sort(rows.truth, axis=0)[[WILD_ROWS, -1 - WILD_ROWS]]
    return np.where(high > low, rows.truth.clip(low - (high - low) / 4, high + (high - low) / 4), rows.truth)


def _clusters(dataset: Dataset) -> Ints | None:
    """The validation's groups or, in time, stretches of rows, which share whatever happened then."""
    if dataset.groups is not None or dataset.times is None:
        return dataset.groups
    return np.searchsorted(np.quantile(dataset.times, np.arange(1, TIME_BLOCKS) / TIME_BLOCKS), dataset.times)


def _with_best_link(null: State, state: State, truth: Floats) -> tuple[State, State]:
    """The constant and the lines, as factors if the target allows them and they predict better."""
    options, loss = [(null, improve_lines(state).repenalised())], null.problem.loss
    if loss.link == "identity" and truth.min() >= 0 and truth.any(axis=0).all() and state.lines:
        constant = null_state(replace(null.problem, loss=Loss.with_link("exp", truth, loss.weights)))
        start = np.zeros(state.solution.coefficients.shape)
        factors = fit_state(constant.problem, constant.penalties, state.rules, state.lines, start).repenalised()
        options.append((constant, improve_lines(factors).repenalised()))

    def squared_error(option: tuple[State, State]) -> float:
        own, solution = option[1].problem.loss, option[1].solution
        errors = ((own.unscaled(solution.point.outputs) - truth) / loss.scale) ** 2
        optimism = 1 + 3 * len(solution.coefficients) / loss.weights.sum()
        return float(errors.sum(axis=1) @ loss.weights * optimism * (FACTOR_TOLL if own.link == "exp" else 1))

    return min(options, key=squared_error)


def _with_best_rules(null: State, lines: State) -> State:
    """The best of lines alone, rules alone, rules grown beside the lines, and lines added to the rules."""
    openings = [cut for _, _, cut in greedy_proposals(null, N_OPENINGS, int(OPENING_SHARE * len(null.problem.x)))]
    plain = rules.grow(replace(null, penalties=lines.penalties._replace(ridge=null.penalties.ridge)))
    starts = [rules.grow(lines, openings)]
    if plain.rules.cuts and null.point.deviance - plain.point.deviance > CLOSE_TO_LINES * (
        null.point.deviance - lines.point.deviance
    ):
        plain = rules.grow(plain.repenalised())
        starts.append(plain)
    found = [plain, lines]
    found += [rules.grow(improve_lines(start.repenalised()), openings) for start in starts if start.rules.cuts]
    judged = min(found, key=lambda state: state.cost(lines.penalties)).repenalised().penalties
    best = min(found, key=lambda state: state.cost(judged))
    return rules.prune(improve_lines(best.repenalised())) if best.rules.cuts and best.lines else best


def _shorter(state: State, factor: float) -> State:
    """The page that remains when reading costs this many times more."""
    state = replace(state, penalties=state.penalties.scaled(1, factor))
    return rules.prune(shorten_lines(state) if state.lines else state)


def _within_budget(state: State) -> State:
    max_terms, short = state.problem.budget.terms, state
    while short.n_terms > max_terms:
        short = _shorter(short, max(1.3, (short.n_terms / max_terms) ** 1.5))
    if short is not state and short.n_terms < max_terms:
        short = replace(short, penalties=state.penalties)
        options = improve_lines(short, max_terms=max_terms), rules.grow(short, max_terms=max_terms)
        short = min(options, key=State.cost)
    return keep_directions(replace(short, penalties=state.penalties))


def shorter_pages(state: State) -> Iterator[State]:
    """Ever shorter ones, each for a price of reading three times the last, until one has a single term or none."""
    while state.n_terms > 1:
        yield (state := _shorter(state, 3))


def on_rows(state: State, rows: TrainingRows, kept: Sequence[int]) -> State:
    """The same page refitted to other rows. Of the variables, only those that are `kept` remain."""
    old = state.problem
    variables = Variables([old.variables.list[at] for at in kept], rows.x, rows.weights)
    problem = replace(old, x=rows.x, variables=variables, loss=old.loss.of_rows(rows.truth, rows.weights), groups=None)
    routed = replace(state.rules, positions=state.rules.route(rows.x, np.arange(len(rows.x))))
    lines = {kept.index(at): shape for at, shape in state.lines.items()}
    return fit_state(problem, state.penalties, routed, lines, state.solution.coefficients)


def distil(state: State, rows: TrainingRows, seed: int) -> State | None:
    """The lines chosen again with synthetic rows, from a blend of the page and a forest. None if that is no better.

    A new line must be of a feature that clearly says something on its own, or the forest's noise would earn some.
    """
    n_amounts = len(state.solution.coefficients)
    teacher = distillation.blend_with_forest(rows.dataset, state.predict, n_amounts, seed)
    if not teacher:
        return None
    null, variables = null_state(state.problem), state.problem.variables
    proposals = greedy_proposals(null, len(variables))
    telling = [cut.feature for value, _, cut in proposals if value > null.penalties.of_split]
    kept = sorted({*state.lines, *np.flatnonzero(np.isin(variables.features, telling) & ~variables.is_pair).tolist()})
    lower = state.penalties.scaled(DISTILLED_NOISE, 1)._replace(ridge=state.penalties.ridge * DISTILLED_RIDGE)
    state = on_rows(replace(state, penalties=lower), distillation.augment(rows, teacher, seed), kept)
    return _within_budget(rules.prune(improve_lines(improve_lines(state), exchange=True)))
