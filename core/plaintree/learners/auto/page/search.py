"""Search for the page whose deviance and penalties add up to least. `docs/auto.md` describes the steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.learners.auto.page import rules
from plaintree.learners.auto.page.cuts import greedy_proposals
from plaintree.learners.auto.page.lines import improve_lines, keep_directions, shorten_lines
from plaintree.learners.auto.page.loss import Loss
from plaintree.learners.auto.page.pairs import history_pairs, promising_pairs
from plaintree.learners.auto.page.penalties import FIRST_TERM, Penalties
from plaintree.learners.auto.page.state import Cut, Problem, State, fit_state, null_state
from plaintree.learners.auto.page.steps import with_steps
from plaintree.learners.auto.page.variables import Variables, make_variable, single_variables
from plaintree.learners.auto.training_rows import Budget, TrainingRows
from plaintree.model.model import Link
from plaintree.progress import Progress, silent
from plaintree.table.dataset import Dataset

N_OPENINGS = 6
OPENING_SHARES = 0.04, 0.3
"""The least share of the table on each side of a strong opening, and of a central one."""
TIME_BLOCKS = 40
WILD_ROWS = 4
FACTOR_TOLL = 0.01
"""Amounts are easier to add than factors to multiply. So factors must save this share of what is explained, or of what
is left if that is less."""
QUANTILE_ROUNDS = 3
CLOSE_TO_LINES = 0.9
"""Plain rules that explain this share of what lines do are tried with lines too."""


def search_page(rows: TrainingRows, budget: Budget, progress: Progress = silent) -> State:
    dataset, truth = rows.dataset, _winsorised(rows)
    errors = truth[:, -1] - truth[:, -1].mean()
    usual = [own for pair in history_pairs(rows) if (own := make_variable(dataset, pair, errors))]
    variables = Variables(single_variables(dataset, rows.features, errors) + usual, rows)
    has_odds = dataset.schema.target.kind == "classes" and truth.shape[1] > 1  # The estimators allow a single class.
    link: Link = "softmax" if has_odds else "exp" if dataset.schema.target.loss == "poisson" else "identity"
    loss = Loss.with_link(link, truth, rows.weights, dataset.schema.target.level)
    null = null_state(Problem(rows.x, variables, loss, budget, 0.0, _clusters(dataset)))
    if not len(variables) or not budget.terms or not np.ptp(truth, axis=0).any():
        return null
    progress(0.1, "choosing the lines")
    null, state = (_quantile_lines if loss.level else _best_lines)(null, rows, truth, errors)
    progress(0.4, "choosing the rules")
    state = within_budget(_with_best_rules(null, state))
    doubt = FIRST_TERM * state.penalties.noise * state.penalties.inflation[_features_of(state)].min(initial=1e9)
    if state.cost() + doubt >= null.cost(state.penalties):
        return null
    if np.array_equal(truth, rows.truth):
        return state
    problem = replace(state.problem, loss=state.problem.loss.of_rows(rows.truth, rows.weights))
    return keep_directions(replace(state, problem=problem).with_rules(state.rules, state.starts))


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


def _factor_toll(error: float, null: State) -> float:
    return FACTOR_TOLL * min(error, null.point.deviance - error)


def _best_lines(null: State, rows: TrainingRows, truth: Floats, errors: Floats) -> tuple[State, State]:
    """The constant and the lines, as factors if the target allows them and they predict better."""
    loss, first = null.problem.loss, improve_lines(null).repenalised()
    options = [(null, improve_lines(first).repenalised())]
    if loss.link == "identity" and rows.truth.min() >= 0 and truth.any(axis=0).all() and first.lines:
        constant = null_state(replace(null.problem, loss=Loss.with_link("exp", truth, loss.weights)))
        start = np.zeros(first.solution.coefficients.shape)
        factors = fit_state(constant.problem, constant.penalties, first.rules, first.lines, start).repenalised()
        options.append((constant, improve_lines(factors).repenalised()))

    def squared_error(option: tuple[State, State]) -> float:
        """With the penalties of amounts, so that the two links can be compared."""
        state, penalties = option[1], options[0][1].penalties
        squares = ((state.problem.loss.unscaled(state.point.outputs) - truth) / loss.scale) ** 2
        error = float(squares.sum(axis=1) @ loss.weights)
        return error + _factor_toll(error, null) * (state.problem.loss is not loss) + state.penalty(penalties)

    best = min(options, key=squared_error)
    refined = [own for option in options if (own := _with_pairs_and_steps(*option, rows, errors, option is best))]
    return min(refined, key=squared_error)


def _quantile_lines(null: State, rows: TrainingRows, truth: Floats, errors: Floats) -> tuple[State, State]:
    """As `_best_lines`. The errors shrink as lines are found, so each round rounds off less of the loss's corner."""
    nulls, options = [null], []
    if rows.truth.min() > 0:
        loss = null.problem.loss
        nulls.append(null_state(replace(null.problem, loss=Loss.with_link("exp", truth, loss.weights, loss.level))))
    for state in nulls:
        for _ in range(QUANTILE_ROUNDS):
            state = improve_lines(state)
            null = null_state(replace(state.problem, loss=state.problem.loss.around(state.point.outputs)))
            state = replace(state, problem=null.problem).with_rules(state.rules, state.starts).repenalised()
        options.append((null, state))

    def cost(option: tuple[State, State]) -> float:
        """With the loss and the penalties of amounts."""
        (null, amounts), state = options[0], option[1]
        loss = amounts.problem.loss
        error = loss.at((state.problem.loss.unscaled(state.point.outputs) - loss.centre).T / loss.scale).deviance
        return error + _factor_toll(error, null) * (state is not amounts) + state.penalty(amounts.penalties)

    refined = _with_pairs_and_steps(*min(options, key=cost), rows, errors, True)
    assert refined
    return refined


def _with_pairs_and_steps(
    null: State, state: State, rows: TrainingRows, errors: Floats, is_best: bool
) -> tuple[State, State] | None:
    """None for the link that is behind, unless it finds something new."""
    present = {variable.subject for variable in state.problem.variables.list}
    new = [pair for pair in promising_pairs(state, rows, is_best) if pair not in present]
    pairs = [own for pair in new if (own := make_variable(rows.dataset, pair, errors))]
    sharpened, lines = with_steps(state)
    if sharpened + pairs != state.problem.variables.list:
        problem = replace(state.problem, variables=Variables(sharpened + pairs, rows, state.problem.variables))
        null, state = replace(null, problem=problem), replace(state, problem=problem, lines=lines)
    elif not is_best:
        return None
    return null, improve_lines(state, exchange=True).repenalised()


def _with_best_rules(null: State, lines: State) -> State:
    """The best of lines alone, rules alone, rules grown beside the lines, and lines added to the rules."""
    openings, explained = _openings(null), null.point.deviance - lines.point.deviance
    plain = rules.grow(replace(null, penalties=lines.penalties._replace(ridge=null.penalties.ridge)), openings)
    starts = [rules.grow(lines, openings)]
    if plain.rules.cuts and null.point.deviance - plain.point.deviance > CLOSE_TO_LINES * explained:
        plain = rules.grow(plain.repenalised(), openings)
        starts.append(plain)
    found = [plain, lines]
    found += [rules.grow(improve_lines(start.repenalised()), openings) for start in starts if start.rules.cuts]
    judged = min(found, key=lambda state: state.cost(lines.penalties)).repenalised().penalties
    best = min(found, key=lambda state: state.cost(judged))
    if best.lines and plain.rules.cuts and _cost_as_plain_rules(plain, judged) <= best.cost(judged):
        return plain
    return rules.prune(improve_lines(best.repenalised())) if best.rules.cuts and best.lines else best


def _openings(null: State) -> list[Cut]:
    """The cuts that may open an interaction: those that gain most alone or, where they gain little, central ones."""
    strong, central = (
        greedy_proposals(null, count, int(share * len(null.problem.x)))
        for count, share in zip((N_OPENINGS, 2 * N_OPENINGS), OPENING_SHARES, strict=True)
    )
    cuts = [cut for value, _, cut in strong if value > null.penalties.of_split]
    features = {cut.feature for cut in cuts}
    return [*cuts, *(cut for _, _, cut in central if cut.feature not in features)][: 2 * N_OPENINGS - len(cuts)]


def _cost_as_plain_rules(state: State, judged: Penalties) -> float:
    """They end in their rows' averages, so no ridge holds them back. And they win a tie with a line, so their first
    split pays no more than an amount."""
    free = replace(state, penalties=judged._replace(ridge=judged.ridge / 100))
    free = free.with_rules(state.rules, state.starts)
    return free.cost() - judged.of_split + judged.amount * judged.noise


def _shorter(state: State, factor: float) -> State:
    """The page that remains when reading costs this many times more."""
    state = replace(state, penalties=state.penalties.scaled(1, factor))
    return rules.prune(shorten_lines(state) if state.lines else state)


def within_budget(state: State) -> State:
    max_terms, short = state.problem.budget.terms, state
    while short.n_terms > max_terms:
        short = _shorter(short, max(1.3, (short.n_terms / max_terms) ** 1.5))
    if short is not state and short.n_terms < max_terms:
        short = replace(short, penalties=state.penalties)
        options = improve_lines(short, max_terms=max_terms), rules.grow(short, max_terms=max_terms)
        short = min(options, key=State.cost)
    return keep_directions(replace(short, penalties=state.penalties))


def shorter_pages(state: State) -> Iterator[State]:
    """Ever shorter ones, as the price of reading rises, until one has a single term or none."""
    while (n_terms := state.n_terms) > 1:
        if (state := _shorter(state, 3 if n_terms > 8 else 2)).n_terms < n_terms:
            yield state


def on_rows(state: State, rows: TrainingRows, kept: Sequence[int]) -> State:
    """The same page refitted to other rows. Of the variables, only those that are `kept` remain."""
    old = state.problem
    variables = Variables([old.variables.list[at] for at in kept], rows)
    problem = Problem(
        rows.x, variables, old.loss.of_rows(rows.truth, rows.weights), old.budget, old.null_deviance, None
    )
    routed = replace(state.rules, positions=state.rules.route(rows.x, np.arange(len(rows.x))))
    lines = {kept.index(at): shape for at, shape in state.lines.items()}
    return fit_state(problem, state.penalties, routed, lines, state.solution.coefficients)
