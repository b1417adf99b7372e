"""What each line of a page gives each row. These amounts are the row's reasons, and add up to its score."""

from collections.abc import Sequence

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.model.layout import FRACTIONAL, TreeArrays
from plaintree.model.model import Model
from plaintree.model.page import Subject, term_subjects
from plaintree.model.routing import term_value
from plaintree.predict.contributions import N_TOP, keep_largest
from plaintree.predict.engine import Predictions

_NUMBERS, _SEVERAL_CLASSES = -2, -1
"""In place of the positive one of two classes."""


class Tally:
    def __init__(self, model: Model, lines: Sequence[Subject]) -> None:
        self._tree = tree = model.only_tree
        terms = tree.arrays.terms[: tree.nodes["n_terms"][0]]
        self._lines = np.array([lines.index(subject) for subject in term_subjects(model.schema, terms)], np.int64)
        self._features = np.array([subject.feature for subject in lines], np.int64)
        others = _NUMBERS if model.schema.target.kind == "numbers" else _SEVERAL_CLASSES
        self._arguments = tree.arrays, self._lines, self._features, others if model.positive is None else model.positive

    def largest(self, predictions: Predictions) -> Floats:
        """(rows, targets, N_TOP, 5): as `Contributions.top`, then the rival class's own score and its position.

        For classes, a size is the lead of the positive class, or of the predicted one, over that rival.
        """
        return _largest(predictions.encoded.x, predictions.outputs, predictions.predicted, *self._arguments)

    def whole(self, predictions: Predictions) -> tuple[Floats, Floats]:
        """As scores: each row's start (rows, outputs), and its amounts (rows, lines, outputs)."""
        assert predictions.leaves is not None
        x, starts = predictions.encoded.x, self._tree.values[predictions.leaves]
        amounts = _amounts(x, self._tree.arrays, self._lines, len(self._features))
        if (shared := predictions.leaves == FRACTIONAL).any():
            starts[shared] = self._tree.outputs(x[shared]) - amounts[shared].sum(axis=1)
        return starts, amounts


@inner
def _fill_amounts(tree: TreeArrays, lines: Ints, row: Floats, amounts: Floats) -> None:
    for line in range(len(amounts)):
        for k in range(amounts.shape[1]):
            amounts[line, k] = 0.0
    for term, line in enumerate(lines):
        value = term_value(tree, term, row)
        for k in range(amounts.shape[1]):
            amounts[line, k] += value * tree.coefficients[term, k]


@kernel
def _amounts(x: Floats, tree: TreeArrays, lines: Ints, n_lines: int) -> Floats:
    amounts = np.empty((len(x), n_lines, tree.values.shape[1]))
    for i in range(len(x)):
        _fill_amounts(tree, lines, x[i], amounts[i])
    return amounts


@kernel
def _largest(
    x: Floats, outputs: Floats, predicted: Floats, tree: TreeArrays, lines: Ints, features: Ints, positive: int
) -> Floats:
    top = np.zeros((len(x), predicted.shape[1], N_TOP, 5))
    amounts, leads = np.empty((len(features), outputs.shape[1])), np.empty(len(features))
    for i in range(len(x)):
        _fill_amounts(tree, lines, x[i], amounts)
        for j in range(predicted.shape[1]):
            own = j if positive == _NUMBERS else int64(predicted[i, 0]) if positive == _SEVERAL_CLASSES else positive
            rival = -1
            for k in range(outputs.shape[1] * (positive != _NUMBERS)):
                if k != own and (rival < 0 or outputs[i, k] > outputs[i, rival]):
                    rival = k
            for line in range(len(leads)):
                leads[line] = amounts[line, own] - (amounts[line, rival] if rival >= 0 else 0.0)
            keep_largest(x[i], features, leads, top[i, j])
            for entry in top[i, j]:
                entry[3], entry[4] = amounts[int64(entry[0]), rival] if rival >= 0 else 0.0, max(rival, 0)
    return top
