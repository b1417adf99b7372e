"""What a node's rows are like, in a tree whose values are only the constants of its formulas."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.model.model import Model

AVERAGE = "average {}"
"""The node statistic that holds the training mean of the output at this position."""


def average_names(model: Model) -> list[str]:
    return [AVERAGE.format(k) for k in range(model.schema.target.n_outputs)]


def typical_outputs(model: Model) -> Floats:
    """(nodes, outputs): each node's answer or, with formulas, the mean outcome of its training rows."""
    tree = model.only_tree
    if tree.has_formulas:
        absent = np.full(len(tree.nodes), np.nan)
        averages = np.column_stack([tree.statistics.get(name, absent) for name in average_names(model)])
        if np.isfinite(averages).all():
            return averages
    return model.linked(tree.values)
