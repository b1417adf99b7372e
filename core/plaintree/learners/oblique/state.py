"""What the kernels of oblique growth share."""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.learners.common.greedy.splitting import SplitBuffer
from plaintree.learners.common.greedy.state import GrowthParams, Scratch, TrainingData


class Style(NamedTuple):
    """What holds for all of a tree's splits, whichever method finds their directions."""

    single_features: bool
    """Whether a combination has to beat the best split on one feature."""
    term_price: float = 0.0
    """What each term after the first takes from a split's score, in units of the node's noise."""
    search_price: float = 0.0
    """What a searched threshold does, since the best of many cuts gains something by chance."""
    min_deviance: float = 0.0
    """A split that leaves less impurity than this is refused."""
    dummies: int = 0
    """How many of a category's labels are offered one by one; with 0, it offers its best group of labels."""
    wary_of_small_leaves: bool = False
    """Whether the impurity of n rows counts `(n / (n - ln n))²` times."""
    rounding: float = 0.2
    """Rounding may move a combination by this many of its standard deviations, over the root of the node's rows."""


class Features(NamedTuple):
    x: Floats
    """(features, rows), where a missing number is its fill and a missing label has the code `n_levels`."""
    fills: Floats
    kinds: Ints
    n_levels: Ints
    has_gaps: bool


class Candidates(NamedTuple):
    """The variables that a node can combine. The node's rows come first in each array that has rows."""

    values: Floats
    """(candidates, rows), standardised."""
    features: Ints
    labels: Flags
    """(candidates, codes): for a category, the labels that count 1."""
    means: Floats
    spreads: Floats
    correlations: Floats
    response: Floats
    """Standardised."""
    weights: Floats
    """With a mean of 1."""
    drawn: Ints
    """The features, those that the node may use first."""
    tallies: Floats
    """(3, codes): each label's weight, sum and score."""
    label_room: Ints
    """(3, codes), for sorting them."""
    classes: Floats
    """(2, classes): each one's weight and score. A numeric target has none."""


class Combination(NamedTuple):
    """The one in hand."""

    chosen: Ints
    """Candidates."""
    plane: Floats
    """Their standardised coefficients, then any intercept."""
    terms: Ints
    """The positions in `chosen` that survive rounding, the leading one first."""
    coefficients: Floats
    """For each term, in the user's units."""
    sums: Floats
    """Its value for each of the node's rows."""
    order: Ints
    """Sorted entries, as in `greedy`, whose lower halves are positions among the node's rows."""


CURSOR = np.dtype(
    [(name, "f8") for name in ("impurity", "noise", "gain", "score")]
    + [(name, "i8") for name in ("node", "start", "end", "n_nodes", "n_pending", "n_terms", "n_drawn")]
    + [(name, "i8") for name in ("feature", "position", "missing_side", "combined", "n_labels")]
    + [("random", "u8")]
)
"""The node in hand and its best split so far: the greedy search's or, if `combined`, one ahead in the ledger.

`noise` is the impurity per row that the best single feature leaves. A split's `score` is its gain less its prices.
"""


class Growth(NamedTuple):
    problem: TrainingData
    rules: GrowthParams
    style: Style
    features: Features
    scratch: Scratch
    candidates: Candidates
    combination: Combination
    cursor: Records
    columns: Ints
    """As in `greedy`. The last lists the rows, and every node's are in order of their targets."""
    sides: Ints
    pending: Ints
    nodes: Records
    spans: Ints
    inherited: Ints
    """For each node, the nearest linear test above it, or -1."""
    ledger: SplitBuffer
    terms: Records
    coefficients: Floats
