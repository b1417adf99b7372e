"""How scores and amounts go together, which a policy needs to fill a capacity by costs. A model keeps a summary."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.model.assessment import AMOUNT_LEVELS, AmountTable, ScoreTable
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset

_ENDS = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7])
"""Shares of the rows, from the highest score down, at which a stretch ends."""
_LEAST_ROWS, _DRAWN_ROWS, _SCORED_ROWS = 30, 500, 20_000
_MOST_COLUMNS = 100
_EDGES = 1 - np.append(np.linspace(1, 0.1, 46)[:-1], np.append(np.geomspace(0.1, 0.001, 40), 0))
"""They divide the amounts of a stretch, most finely where those are large."""


class ExpectedRows(NamedTuple):
    """A weighted sample of the rows that a model will meet."""

    scores: Floats
    amounts: Floats
    shares: Floats
    ends: Floats
    """(rows, 2): the shares of all rows, from the highest score down, between which each one's score lies."""


def describe_amounts(model: Model, training: Dataset, positive: int) -> AmountTable | None:
    """Rounded quantiles of each number column, in each stretch of the scores."""
    features = training.schema.features
    numbers = [i for i, feature in enumerate(features) if feature.kind == "number" and not feature.special]
    if not numbers or training.n_rows < _LEAST_ROWS:
        return None
    used, sample = set(model.used_features), training.sample(_SCORED_ROWS)
    numbers = [index for index in numbers if not np.isnan(sample.x[:, index]).all()]
    numbers = sorted(numbers, key=lambda index: index not in used)[:_MOST_COLUMNS]
    order = np.argsort(-model.outputs(sample.x)[:, positive], kind="stable")
    shares = sample.weights[order].cumsum() / sample.weights.sum()
    ends, stretches = [*_ENDS[_ENDS * sample.n_rows >= _LEAST_ROWS].tolist(), 1.0], []
    for start, end in pairwise([0, *ends]):
        drawn = order[shares.searchsorted(start + (end - start) * (np.arange(_DRAWN_ROWS) + 0.5) / _DRAWN_ROWS)]
        values = np.sort(sample.x[np.ix_(drawn, numbers)], axis=0)
        places = np.outer(AMOUNT_LEVELS, np.count_nonzero(~np.isnan(values), axis=0)).astype(np.int64)
        stretches.append(np.nan_to_num(np.take_along_axis(values, places, axis=0)).clip(0, 1e100).T)
    columns = {
        features[index].name: [[float(f"{value:.2g}") for value in row] for row in rows]
        for index, rows in zip(numbers, np.stack(stretches, axis=1).tolist(), strict=True)
    }
    return AmountTable(ends=ends, columns=columns)


def expected_rows(table: ScoreTable, amount: str | None) -> ExpectedRows | None:
    """None if the table does not tell of this amount."""
    quantiles = table.amounts.columns.get(amount) if table.amounts and amount else None
    if not table.steps or (amount and not quantiles):
        return None
    scores, totals = np.array([(step.score, step.share) for step in table.steps]).T
    stretch_ends = np.array(table.amounts.ends if table.amounts and quantiles else [1.0])
    cuts = np.unique([0, *totals, *stretch_ends])
    ends, middles = np.column_stack([cuts[:-1], cuts[1:]]), (cuts[:-1] + cuts[1:]) / 2
    scores = scores[totals.searchsorted(middles).clip(max=len(totals) - 1)]
    if not quantiles:
        return ExpectedRows(scores, np.zeros(len(scores)), np.diff(cuts), ends)
    # On the scale of log-odds, the quantiles of skewed amounts lie near a straight line.
    levels, known = (np.log(level / (1 - level)) for level in ((_EDGES[:-1] + _EDGES[1:]) / 2, np.array(AMOUNT_LEVELS)))
    amounts = np.array([np.interp(levels, known, row) for row in quantiles])
    return ExpectedRows(
        scores.repeat(len(levels)),
        amounts[stretch_ends.searchsorted(middles).clip(max=len(amounts) - 1)].ravel(),
        np.outer(np.diff(cuts), np.diff(_EDGES)).ravel(),
        ends.repeat(len(levels), axis=0),
    )
