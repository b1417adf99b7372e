"""Refit the amounts that a reviewer left alone, so that the page comes as near to its former answers as it can.

The former answers take the place of the targets. For a model fitted by maximum likelihood that gives the same amounts
as the targets would, and for any other it keeps the shrinkage and the calibration. It also learns nothing more about a
row's own target, which `edited_outputs` relies on. Knots, groups, level stretches and each slope's sign stay.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.explain.lines import PageView
from plaintree.learners.common.rounding import round_significant
from plaintree.model.page import Line, Page, as_scores, shown
from plaintree.resampling.losses import weighted_quantile
from plaintree.table.dataset import Dataset

MAX_ROWS = 30_000
RIDGE_ROWS = 2.0
"""So many rows' worth of pull towards no change, which settles the amounts that few rows have."""


def n_ordered(line: Line, dataset: Dataset) -> int:
    """How many of the first entries lie in an order, once the line is `in_order`."""
    feature = line.subject.feature
    is_directed = dataset.monotone is not None and dataset.monotone[feature]
    return len(line.knots) or len(line.groups) * bool(is_directed or dataset.schema.features[feature].kind == "ordinal")


def in_order(line: Line, dataset: Dataset) -> Line:
    """With a group for each ordered label, lowest first."""
    return line.ungrouped if n_ordered(line, dataset) else line


def crosses_zero(line: Line) -> bool:
    return not len(line.knots) or bool(((line.amounts.min(axis=0) <= 0) & (line.amounts.max(axis=0) >= 0)).all())


def rounded(view: PageView, scores: Floats, places: Iterable[int] | None = None) -> Floats:
    """(any, outputs), by default to the decimal places that the page's lines have."""
    amounts = shown(view.combine, scores)
    for k, decimals in zip(view.columns, places or view.decimals, strict=True):
        amounts[:, k] = (
            amounts[:, k].round(decimals).clip(min=10.0**-decimals if view.combine == "product" else -np.inf)
        )
    return as_scores(view.combine, amounts)


def centred(view: PageView, line: Line, dataset: Dataset) -> tuple[Line, Floats]:
    """The line made 0 at its typical value, as far as round amounts allow, and what the starts must take over."""
    shift = rounded(view, line.typical_scores(dataset.schema, dataset.x, dataset.weights)[None])[0]
    return line.with_entries(rounded(view, line.entries - shift)) if shift.any() else line, shift


def make_up(
    view: PageView, page: Page, dataset: Dataset, leaves: Ints, free_rules: Sequence[int], free_lines: Sequence[int]
) -> Page:
    """`view` is of the former model. `leaves` has each row's node in `page.starts`, as `free_rules` do."""
    rows = np.sort(np.random.default_rng(0).permutation(dataset.n_rows)[:MAX_ROWS])
    sample, leaves, lines, starts = dataset.subset(rows), leaves[rows], list(page.lines), page.starts.copy()
    in_rules = (leaves[:, None] == np.array(free_rules, np.int64)).astype(np.float64)

    def solve(design: Floats, slopes: Floats) -> Floats:
        scores = starts[leaves] + sum(line.scores(sample.schema, sample.x) for line in lines)
        return _changes(view, sample, scores, design, slopes)

    ordered = [in_order(lines[at], sample) for at in free_lines]
    moves = [_moves(line, sample) for line in ordered]
    designs = [
        line.basis.scores(sample.schema, sample.x) @ basis for line, (basis, _) in zip(ordered, moves, strict=True)
    ]
    unbounded = np.full((len(free_rules), starts.shape[1]), np.nan)
    changes = solve(np.hstack([*designs, in_rules]), np.vstack([*(slopes for _, slopes in moves), unbounded]))
    for at, line, (basis, _) in zip(free_lines, ordered, moves, strict=True):
        own, changes = np.split(changes, [basis.shape[1]])
        line = line.with_entries(rounded(view, line.entries + basis @ own))
        lines[at] = line if crosses_zero(line) else centred(view, line, sample)[0]
    # The starts come last, so that they also make up for the lines' rounding.
    starts[free_rules] += changes
    starts[free_rules] += solve(in_rules, unbounded)
    if level := sample.schema.target.level:
        scores = starts[leaves] + sum(line.scores(sample.schema, sample.x) for line in lines)
        for rule in free_rules:
            starts[rule] += _quantile_shift(
                view, sample.subset(np.flatnonzero(leaves == rule)), scores[leaves == rule], level
            )
    starts[free_rules] = rounded_starts(view, starts[free_rules])
    return replace(page, starts=starts, lines=lines)


def _quantile_shift(view: PageView, rows: Dataset, scores: Floats, level: float) -> float:
    """What keeps as many rows below a rule's answers as before. Their mean would not, since its errors have grown."""
    if not rows.n_rows:
        return 0.0
    actual = np.log(rows.y.clip(min=1e-300)) if view.model.link == "exp" else rows.y
    former = view.model.only_tree.outputs(rows.x)
    now, then = (weighted_quantile((actual - own)[:, 0], rows.weights, level) for own in (scores, former))
    return now - then


def rounded_starts(view: PageView, starts: Floats) -> Floats:
    if view.combine == "product":
        return np.asarray(np.log(np.vectorize(round_significant, otypes=[float])(np.exp(starts), 4)))
    return rounded(view, starts, map(max, view.decimals, view.start_decimals))


def _moves(line: Line, dataset: Dataset) -> tuple[Floats, Floats]:
    """The ways in which a line may change, as (entries, ways), each 0 at its typical value.

    Also, as (ways, outputs), the present rise of each way that is a slope, and else NaN.
    """
    entries, count, unit = line.entries, n_ordered(line, dataset), line.basis
    positions, rises = np.arange(len(entries)), np.diff(entries[:count], axis=0)
    steps = np.flatnonzero(rises.any(axis=1))
    ways = [(positions > step) & (positions < count) for step in steps] + [positions == at for at in positions[count:]]
    basis = np.array(ways, np.float64).T
    # A missing value that has no amount of its own goes on sharing a label's, or taking the average.
    if not len(line.knots) and len(twins := np.flatnonzero((entries[:-1] == entries[-1]).all(axis=1))):
        basis[-1] = basis[twins[0]]
    elif not line.lacks_value(dataset.schema, dataset.x).any():
        basis[-1] = np.average(line.basis.scores(dataset.schema, dataset.x), axis=0, weights=dataset.weights) @ basis
    slopes = np.vstack([rises[steps], np.full((len(ways) - len(steps), entries.shape[1]), np.nan)])
    return basis - unit.typical_scores(dataset.schema, dataset.x, dataset.weights) @ basis, slopes


def _changes(view: PageView, sample: Dataset, scores: Floats, design: Floats, slopes: Floats) -> Floats:
    """(ways, outputs): what to add to `scores` along `design` for the least deviance from the former model."""
    from scipy.optimize import Bounds, minimize  # Here, so that serving never imports SciPy.

    model, columns, changes = view.model, view.columns, np.zeros(slopes.shape)
    if not len(slopes):
        return changes
    former, weights = model.linked(model.only_tree.outputs(sample.x)), sample.weights / sample.weights.sum()
    # The problem is scaled so that every unknown has about the same curvature, whatever the target's unit.
    units = np.ones(former.shape[1])
    if model.link == "identity":
        units = np.abs(former - scores).max(axis=0) + 1e-300
    curvature = {"identity": 1.0, "exp": weights @ former, "softmax": weights @ (former * (1 - former)).mean(axis=1)}
    ridge = RIDGE_ROWS / sample.n_rows
    scales = units[columns] / np.sqrt(weights @ design**2 + ridge)[:, None]

    def loss(point: Floats) -> tuple[float, Floats]:
        changes[:, columns] = point.reshape(scales.shape) * scales
        moved = scores + design @ changes
        if model.link == "softmax":
            moved -= np.logaddexp.reduce(moved, axis=1, keepdims=True)
            losses, errors = -former * moved, np.exp(moved) - former
        elif model.link == "exp":
            losses, errors = (answers := np.exp(moved.clip(max=300))) - former * moved, answers - former
        else:
            losses, errors = ((moved - former) / units) ** 2 / 2, (moved - former) / units**2
        value = (weights @ losses / curvature[model.link]).sum() + ridge * ((changes / units) ** 2).sum() / 2
        gradient = design.T @ (weights[:, None] * errors) / curvature[model.link] + ridge * changes / units**2
        return float(value), (gradient[:, columns] * scales).ravel()

    rises = slopes[:, columns] / scales
    bounds = Bounds(np.where(rises >= 0, -rises, -np.inf).ravel(), np.where(rises <= 0, -rises, np.inf).ravel())
    loss(minimize(loss, np.zeros(scales.size), jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-12}).x)
    return changes
