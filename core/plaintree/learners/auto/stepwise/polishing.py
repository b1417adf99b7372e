"""Second thoughts about the pieces of a draft, now that the later ones are there."""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.stepwise import pieces as shapes
from plaintree.learners.auto.stepwise.draft import Draft
from plaintree.learners.auto.stepwise.pieces import GAP, LABELS, STEP, Piece
from plaintree.learners.auto.stepwise.solver import Objective

WEAK_SHARE = 0.1
"""The terms of least worth, which a split must outdo."""
WORTH_A_REFIT = 3e-4
"""Of the loss."""
WORTH_A_CHANGE = 1.0
"""In units of the noise."""


def weakest(draft: Draft) -> tuple[int, float]:
    """The piece that is least worth its price, of those on which no other hangs, and its net worth."""
    bearing = {piece.node // 2 for piece in draft.pieces}
    worths = [
        np.inf if piece.splits and piece.node in bearing else worth - piece.price * draft.tariff.noise
        for piece, worth in zip(draft.pieces, draft.solution.worth[1:].tolist(), strict=True)
    ]
    return int(np.argmin(worths)), min(worths)


def polished(draft: Draft) -> Draft:
    """Move each piece's knots, threshold or labels to where they now do best."""
    for index in range(len(draft.pieces)):
        noise = draft.tariff.noise
        better = (_moved_split if draft.pieces[index].splits else _moved_term)(draft, index)
        if better:
            trial = draft.replacing(index, better)
            if trial.cost(noise) < draft.cost(noise) and (trial.rows is draft.rows or _has_room(trial)):
                draft = trial
    return draft


def _has_room(draft: Draft) -> bool:
    return all(np.searchsorted(draft.rows[leaf], draft.tariff.n_real) >= draft.tariff.min_rows for leaf in draft.leaves)


def without_idle_splits(draft: Draft) -> Draft:
    """Undo each split that, with all on its lighter side, earns less for each piece than the weakest pieces do."""
    if not draft.pieces:
        return draft
    noise = draft.tariff.noise
    prices = np.array([piece.price for piece in draft.pieces]) * noise
    nets = draft.solution.worth[1:] - prices
    terms = [net for net, piece in zip(nets, draft.pieces, strict=True) if not piece.splits] or [0.0]
    going_rate = max(float(np.quantile(terms, WEAK_SHARE)), 0.0)
    for node in sorted((piece.node for piece in draft.pieces if piece.splits), reverse=True):
        index = next(at for at, piece in enumerate(draft.pieces) if piece.splits and piece.node == node)
        side = int(len(draft.rows[2 * node + 1]) > len(draft.rows[2 * node]))
        if sum(shapes.is_below(piece.node, 2 * node + 1 - side) for piece in draft.pieces) <= 3:
            trial = draft.collapsing(index, side)
            if trial.cost(noise) - draft.cost(noise) < going_rate * (len(draft.pieces) - len(trial.pieces)):
                draft = trial
    return draft


def _moved_term(draft: Draft, index: int) -> Piece | None:
    """The same feature with other knots or labels, here or one node up or down."""
    piece, noise = draft.pieces[index], draft.tariff.noise
    near = np.flatnonzero([piece.node in (node, node // 2) or node == piece.node // 2 for node in draft.nodes])
    nets, found = draft.scan(near, np.full(len(near), piece.feature), without=index)
    best = np.argmax(nets)
    bar = draft.solution.worth[index + 1] + (WORTH_A_CHANGE - piece.price) * noise + WORTH_A_REFIT * draft.solution.loss
    return draft.piece(draft.nodes[near[best]], piece.feature, found[best]) if nets[best] > bar else None


def _moved_split(draft: Draft, index: int) -> Piece | None:
    """Send each row to the side whose formulas suit it better, as far as the split's feature can tell them apart."""
    split = draft.pieces[index]
    if split.kind == GAP:
        return None
    values = draft.problem.x[split.feature, draft.rows[split.node]]
    savings, known = _savings_of_upper_side(draft, index), ~np.isnan(values)
    distinct, codes = np.unique(values[known], return_inverse=True)
    by_value, bar = np.bincount(codes, savings[known]), WORTH_A_CHANGE * draft.tariff.noise
    if split.kind == LABELS:
        listed = np.isin(distinct, split.labels)
        wanted = np.where(np.abs(by_value) > 2 * bar, by_value > 0, listed)
        changes = (wanted != listed).any() and wanted.any()
        return replace(split, labels=tuple(distinct[wanted].tolist())) if changes else None
    assert split.kind == STEP
    if len(distinct) < 2:
        return None
    lost = by_value.cumsum()[:-1]
    best = int(np.argmin(lost))
    if by_value[distinct <= split.low].sum() - lost[best] <= bar:
        return None
    return replace(split, low=float(distinct[best]))


def _savings_of_upper_side(draft: Draft, index: int) -> Floats:
    """For each of the node's rows, its loss on the split's lower side less that on the upper."""
    split, whole, coefficients = draft.pieces[index], draft.problem.objective, draft.solution.coefficients
    rows = draft.rows[split.node]
    below = [at for at, of in enumerate(draft.pieces) if of.node != split.node and shapes.is_below(of.node, split.node)]
    features = sorted({draft.pieces[at].feature for at in below})
    pieces = [replace(draft.pieces[at], feature=features.index(draft.pieces[at].feature)) for at in below]
    x, own = draft.problem.x[features][:, rows], [at + 1 for at in below]
    others = coefficients.copy()
    others[[index + 1, *own]] = 0
    shared = (others.T @ draft.columns)[:, rows]
    objective = Objective(whole.truth[:, rows], whole.weights[rows], whole.is_classes)
    losses = []
    for side in (0, 1):
        columns = shapes.design(pieces, x, shapes.rows_of_nodes(pieces, x, 2 * split.node + side))
        columns[0] = side - split.centre
        losses.append(objective.at(shared + coefficients[[index + 1, *own]].T @ columns).losses)
    return np.asarray(losses[0] - losses[1])
