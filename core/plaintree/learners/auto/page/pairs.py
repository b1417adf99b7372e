"""Find ratios, differences and products of two columns that may deserve a line."""

from itertools import combinations

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.page.loss import inverse
from plaintree.learners.auto.page.state import State
from plaintree.learners.auto.page.variables import correlations
from plaintree.learners.auto.training_rows import TrainingRows
from plaintree.model.layout import DIFFERENCE, PRODUCT, RATIO
from plaintree.model.page import Subject

SCREENED_ROWS = 2000
N_WITH_A_LINE, N_ALIKE = 100, 20
"""The pairs that are screened: those with the columns of the strongest lines, and those of the most correlated."""
ALIKE = 0.5
"""A correlation. Without it, two columns are hardly the same kind of quantity, and their difference means nothing."""
N_KEPT, N_OF_HISTORY = 8, 20
MIN_GAIN = 6.0
"""In units of noise."""
LARGE_SHARE = 0.1
"""Of the squared residuals."""
MIN_VALUES = 5


def history_pairs(rows: TrainingRows) -> list[Subject]:
    """An amount, or its highest or last, over its entity's average. A rare class would not show in a screening."""
    schema, directions = rows.dataset.schema, rows.dataset.monotone
    amounts: list[tuple[int, str, str | None]] = []
    averages: list[tuple[int, str, str | None]] = []
    for feature in rows.features.tolist() if schema.histories() else ():
        column, is_free = schema.origins[feature][0], directions is None or not directions[feature]
        if column.type != "number" or column.special or not is_free or (rows.x[:, feature] < 0).any():
            continue
        if (history := column.history) is None:
            amounts.append((feature, column.name, None))
        elif history.take in ("mean", "max", "last") and history.equals is None and history.of:
            (averages if history.take == "mean" else amounts).append((feature, history.of.name, history.by))
    return [
        Subject(feature, RATIO, average)
        for average, of, entity in averages
        for feature, name, by in amounts
        if name == of and by in (None, entity) and of not in schema.target.names
    ][:N_OF_HISTORY]


def promising_pairs(state: State, rows: TrainingRows, is_best: bool) -> list[Subject]:
    """By what a line of two slopes would gain beside the page, on a sample of the rows.

    A page that is not the best so far needs a pair that changes much.
    """
    sample = np.arange(0, len(rows.x), -(-len(rows.x) // SCREENED_ROWS))
    x = np.asfortranarray(rows.x[sample])
    subjects = _sensible_subjects(x, _candidate_pairs(state, rows, x))
    # A column that repeats another has no variable. Only their difference can say something new.
    distinct = set(state.problem.variables.features.tolist())
    subjects = [own for own in subjects if own.operator == DIFFERENCE or {own.feature, own.second} <= distinct]
    if not subjects:
        return []
    values = np.array([subject.values(x) for subject in subjects])
    values[~(np.abs(values) < 1e150)] = np.nan
    low, middle, high = _quantiles(values[:, :: 1 + len(x) // 250], 0.01, 0.5, 0.99)[:, :, None]
    values, roots = np.where(np.isnan(values), middle, values), np.sqrt(state.point.curvature[sample]) + 1e-150
    design, ridge = state.design.dense(sample) * roots, state.penalties.ridge / 4
    projection = inverse(design @ design.T + ridge * np.eye(len(design))) @ design
    slopes = [(values.clip(a, b) - a) / (b - a + 1e-300) * roots for a, b in ((low, middle), (middle, high))]
    u, v, residuals = (own - own @ design.T @ projection for own in (*slopes, state.residuals[:, sample] / roots))
    uu, vv, uv = (u * u).sum(axis=1) + ridge, (v * v).sum(axis=1) + ridge, (u * v).sum(axis=1)
    ur, vr = u @ residuals.T, v @ residuals.T
    gains = (vv * (ur**2).sum(axis=1) - 2 * uv * (ur * vr).sum(axis=1) + uu * (vr**2).sum(axis=1)) / (uu * vv - uv**2)
    best = np.argsort(-gains, kind="stable")[:N_KEPT]
    least = max(MIN_GAIN * state.penalties.noise, 0 if is_best else LARGE_SHARE * float((residuals**2).sum()))
    return [subjects[at] for at in best if gains[at] > least]


def _quantiles(values: Floats, *levels: float) -> Floats:
    """(levels, series), from (series, rows) with missing values; 0 for a series that has no others."""
    ordered, known = np.sort(values, axis=1), np.count_nonzero(~np.isnan(values), axis=1)
    return np.nan_to_num([ordered[np.arange(len(ordered)), (known * level).astype(np.int64)] for level in levels])


def _candidate_pairs(state: State, rows: TrainingRows, x: Floats) -> list[tuple[int, int]]:
    """Of plain numbers. A column with a direction is left out, since the other column could turn it."""
    schema, directions, variables = rows.dataset.schema, rows.dataset.monotone, state.problem.variables
    plain = [
        feature
        for feature in rows.features.tolist()
        if schema.features[feature].kind == "number"
        and not schema.code_feature(feature)
        and (directions is None or not directions[feature])
        and np.count_nonzero(np.diff(np.sort(x[:, feature])) > 0) + 1 >= MIN_VALUES
    ]
    if len(plain) < 2:
        return []
    strengths = np.zeros(x.shape[1])
    for at, amounts in state.amounts.items():
        shares = variables.shares[at]
        strengths[variables.features[at]] = np.sqrt(shares @ ((amounts - shares @ amounts) ** 2).sum(axis=1))
    pairs, (first, second) = np.array(list(combinations(plain, 2))), np.triu_indices(len(plain), 1)
    likeness, own = correlations(x, plain)[first, second], strengths[pairs]
    promise = own.max(axis=1) * (own.min(axis=1) + 0.05 * strengths.max())
    with_a_line, alike = (
        np.argsort(-promise, kind="stable")[:N_WITH_A_LINE],
        np.argsort(-likeness, kind="stable")[:N_ALIKE],
    )
    chosen = np.union1d(with_a_line[promise[with_a_line] > 0], alike[likeness[alike] > ALIKE])
    return [(a, b) for a, b in pairs[chosen].tolist()]


def _sensible_subjects(x: Floats, pairs: list[tuple[int, int]]) -> list[Subject]:
    """Ratios and products are of amounts that are never negative, and differences of columns that are alike."""
    (low, middle, high), subjects = _quantiles(x.T / 4, 0.02, 0.5, 0.98).tolist(), []
    for first, second in pairs:
        if min(low[first], low[second]) >= 0:
            subjects.append(Subject(first, PRODUCT, second))
            # The divisor is never 0, and else the larger, so that the ratio reads as a share.
            turned = low[second] <= 0 or (low[first] > 0 and middle[first] > 1.5 * middle[second])
            if max(low[first], low[second]) > 0:
                subjects.append(Subject(second, RATIO, first) if turned else Subject(first, RATIO, second))
        widths = sorted(high[feature] - low[feature] for feature in (first, second))
        overlap = max(low[first], low[second]) < min(high[first], high[second])
        if widths[1] < 3 * widths[0] and overlap and correlations(x, [first, second])[0, 1] > ALIKE:
            turned = np.count_nonzero(x[:, first] > x[:, second]) > 2 * np.count_nonzero(x[:, first] < x[:, second])
            subjects.append(Subject(first, DIFFERENCE, second) if turned else Subject(second, DIFFERENCE, first))
    return subjects
