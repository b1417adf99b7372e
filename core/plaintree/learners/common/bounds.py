"""The range within which a model holds its numbers."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.common.rounding import roundest
from plaintree.table.dataset import Dataset

SLACK = 0.002
"""The most that an end moves inward, as a share of the range."""
END_ROWS = 5
"""An end never moves past so many rows. So a common value stays exact, and a long tail does not shift the other end."""


def target_bounds(dataset: Dataset) -> Floats:
    """(targets, 2): the range of the training targets, rounded inward so that it prints well."""
    bounds = []
    for values in np.sort(dataset.y, axis=0).T:
        slack, last = SLACK * (values[-1] - values[0]), min(END_ROWS, len(values)) - 1
        low = roundest(values[0], min(values[0] + slack, values[last]))
        bounds.append((low, roundest(max(values[-1] - slack, values[-1 - last]), values[-1])))
    return np.array(bounds)
