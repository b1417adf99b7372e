"""The parameters and working arrays that the kernels of oblique growth share."""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.learners.common.greedy.splitting import SplitBuffer
from plaintree.learners.common.greedy.state import GrowthParams, Scratch, TrainingData


class ObliqueParams(NamedTuple):
    """How splits are scored and rounded, whichever method finds their directions."""

    single_features: bool
    """Whether an oblique split has to beat the best axis-parallel one."""
    term_penalty: float = 0.0
    """Taken from a split's gain for each term after the first, in the cursor's `penalty_unit`."""
    search_penalty: float = 0.0
    """Likewise for a searched threshold, since the best of many cuts gains something by chance."""
    min_deviance: float = 0.0
    """A split that leaves less impurity than this is refused."""
    max_dummies: int = 0
    """The most one-label indicators that a category gives. With 0 it gives one, for its best group of labels."""
    penalise_small_leaves: bool = False
    """Whether the impurity of n rows counts `(n / (n - ln n))²` times, as in ODT."""
    rounding: float = 0.2
    """Rounding may move a projection by this many of its standard deviations, over the root of the node's rows."""
    max_digits: int = 0
    """The most significant digits in a coefficient; 0 for as many as `rounding` needs."""
    max_leaves: int = 0
    """If given, nodes that best-first growth to so many leaves cannot reach are not searched."""


class ImputedFeatures(NamedTuple):
    x: Floats
    """(features, rows). A missing number is its fill value, and a missing label has the code `n_levels`."""
    fill_values: Floats
    kinds: Ints
    n_levels: Ints
    has_missing: bool


class DesignMatrix(NamedTuple):
    """A node's variables (numbers, and indicators of labels) and response. Only the node's count of rows is in use."""

    values: Floats
    """(variables, rows), standardised."""
    features: Ints
    labels: Flags
    """(variables, codes): for an indicator, the labels that count 1."""
    means: Floats
    stds: Floats
    correlations: Floats
    response: Floats
    """Standardised."""
    weights: Floats
    """With a mean of 1."""
    feature_order: Ints
    """The node may use the first `n_drawn` of these features."""
    label_stats: Floats
    """(3, codes): each label's weight, and the sum and the mean of its response."""
    label_work: Ints
    """(3, codes), for sorting the labels."""
    class_stats: Floats
    """(2, classes): each one's weight and score. A numeric target has none."""


class Projection(NamedTuple):
    """The linear combination of variables that is being tried as a split."""

    variables: Ints
    plane: Floats
    """Their standardised coefficients, then any intercept."""
    terms: Ints
    """The positions in `variables` that survive rounding, the leading one first."""
    coefficients: Floats
    """For each term, in the user's units."""
    sums: Floats
    """The combination's value for each of the node's rows."""
    order: Ints
    """The sums sorted by `sort_entries`."""


CURSOR = np.dtype(
    [(name, "f8") for name in ("impurity", "penalty_unit", "gain", "score")]
    + [(name, "i8") for name in ("node", "start", "end", "n_nodes", "n_pending", "n_terms", "n_drawn")]
    + [(name, "i8") for name in ("feature", "position", "missing_side", "is_projection", "n_labels")]
    + [("random_state", "u8")]
)
"""The scalars that kernels change: the counts of records in use, the current node, and its best split so far.

That split is on `feature` or, if `is_projection`, in the buffer's next free record. Its `score` is its gain less its
penalties. `open_node` sets `penalty_unit` to the impurity per row that the best single feature leaves.
"""


class ObliqueState(NamedTuple):
    data: TrainingData
    params: GrowthParams
    oblique: ObliqueParams
    features: ImputedFeatures
    scratch: Scratch
    design: DesignMatrix
    projection: Projection
    cursor: Records
    """One record of `CURSOR`."""
    columns: Ints
    """The sorted columns. The last lists each node's rows, in the table's order."""
    sides: Ints
    pending: Ints
    """A stack of the nodes that wait to be split."""
    nodes: Records
    spans: Ints
    oblique_ancestor: Ints
    """For each node, the nearest one above it whose split is a sum, or -1."""
    priorities: Floats
    """For each node, the least gain on the path to it. Best-first growth splits nodes in falling order of that."""
    top_priorities: Floats
    """The highest of the splits so far, counting their own gain: one for each split that `max_leaves` allows."""
    buffer: SplitBuffer
    terms: Records
    coefficients: Floats
