"""All the numbers that go into an answer's outcome and reason, as one row of an array.

For a single row, each call of a kernel and each array that comes back costs more than the work itself.
"""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, kernel
from plaintree.explain.contributions import of_one_class, score_contributions
from plaintree.model.layout import TreeArrays
from plaintree.model.links import IDENTITY, choose_classes, link_rows
from plaintree.model.routing import add_outputs

MAIN_EFFECTS = 3
SLOT, VALUE, SIZE = range(3)
"""An effect's feature among the used ones, the row's value of it, and its contribution: 0 in an empty place."""
EFFECT = 3
PER_TARGET = EFFECT * MAIN_EFFECTS


@kernel
def digest(x: Floats, used: Ints, outputs: Floats, decisions: Floats, parts: Floats) -> Floats:
    """Each row's outputs, its decisions, and each target's largest effects. `parts` is (rows, targets, used)."""
    n_outputs, n_targets = outputs.shape[1], decisions.shape[1]
    digests = np.zeros((len(x), n_outputs + n_targets * (1 + PER_TARGET)))
    for row, own in enumerate(digests):
        for k in range(n_outputs):
            own[k] = outputs[row, k]
        for target in range(n_targets):
            own[n_outputs + target] = decisions[row, target]
            _rank_effects(x[row], used, parts[row, target], own[n_outputs + n_targets + target * PER_TARGET :])
    return digests


@inner
def _rank_effects(row: Floats, used: Ints, parts: Floats, effects: Floats) -> None:
    for slot, size in enumerate(parts):
        for at in range(PER_TARGET - EFFECT, -1, -EFFECT):
            if abs(size) > abs(effects[at + SIZE]):
                for field in range(EFFECT * (at + EFFECT < PER_TARGET)):
                    effects[at + EFFECT + field] = effects[at + field]
                effects[at + SLOT], effects[at + VALUE], effects[at + SIZE] = slot, row[used[slot]], size
    for at in range(EFFECT, PER_TARGET, EFFECT):
        effects[at + SIZE] *= abs(effects[at + SIZE]) > 1e-9 * abs(effects[SIZE])  # Less is rounding error.


@kernel
def predict_and_digest(
    x: Floats,
    trees: TreeArrays,
    bounds: Ints,
    expected: Floats,
    slots: Ints,
    n_used: int,
    most_nodes: int,
    is_simple: bool,
    weights: Floats,
    used: Ints,
    costs: Floats,
    link: int,
    has_formulas: bool,
    has_classes: bool,
) -> Floats:
    """For a sum of trees that predicts numbers or one class."""
    outputs = np.zeros((len(x), expected.shape[1]))
    add_outputs(trees, bounds, weights.reshape(-1), has_formulas, x, outputs)
    baselines, parts = score_contributions(trees, bounds, expected, slots, n_used, most_nodes, is_simple, weights, x)
    if not has_classes:
        return digest(x, used, outputs, outputs, parts.transpose(0, 2, 1).copy())
    if link != IDENTITY:
        link_rows(link, outputs)
    classes = choose_classes(outputs, costs)
    return digest(x, used, outputs, classes, of_one_class(link, baselines, parts, classes)[1])
