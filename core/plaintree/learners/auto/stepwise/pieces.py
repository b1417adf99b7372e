"""What a model tree is made of while it is searched for: a list of pieces, each with one column of the design."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from plaintree.arrays import Flags, Floats, Ints

RAMP, STEP, LABELS, GAP = range(4)

ROOT = 1
"""Nodes are numbered as in a heap: the children of `n` are `2n` and `2n + 1`."""


@dataclass(frozen=True)
class Piece:
    """A function of one feature that runs from 0 to 1, for the rows of one node.

    A RAMP rises from `low` to `high`. The others are 1 above `low` (STEP), for the `labels` (LABELS) or for a missing
    value (GAP).
    """

    node: int
    feature: int
    kind: int
    low: float = 0.0
    high: float = 0.0
    labels: tuple[float, ...] = ()
    missing: float = 0.0
    """The function's value where the feature is missing."""
    centre: float = 0.0
    """Taken off the function, so that shrinking its coefficient leaves the node's level alone."""
    splits: bool = False
    """Whether the rows with 0 and those with 1 become the node's children."""
    price: float = 0.0
    """The gain, in units of the noise, that choosing its knots or labels would bring by chance."""

    def shape(self, values: Floats) -> Floats:
        known: Floats | Flags
        if self.kind == RAMP:
            known = (np.minimum(np.maximum(values, self.low), self.high) - self.low) / (self.high - self.low)
        elif self.kind == STEP:
            known = values > self.low
        else:
            known = np.isin(values, self.labels) if len(self.labels) != 1 else values == self.labels[0]
        return np.where(np.isnan(values), self.missing, known)


def is_below(node: int, ancestor: int) -> bool:
    """Every node is below itself."""
    levels = node.bit_length() - ancestor.bit_length()
    return levels >= 0 and node >> levels == ancestor


def divide(rows: dict[int, Ints], split: Piece, x: Floats) -> None:
    """Enter the rows of the split's children."""
    own = rows[split.node]
    upper = split.shape(x[split.feature, own]) > 0
    rows[2 * split.node], rows[2 * split.node + 1] = own[~upper], own[upper]


def rows_of_nodes(pieces: Sequence[Piece], x: Floats, top: int = ROOT) -> dict[int, Ints]:
    """`x` is (features, rows), and all its rows start at `top`."""
    rows: dict[int, Ints] = {top: np.arange(x.shape[1])}
    for split in sorted((of for of in pieces if of.splits and is_below(of.node, top)), key=lambda of: of.node):
        divide(rows, split, x)
    return rows


def column(piece: Piece, x: Floats, rows: Ints) -> Floats:
    if len(rows) == x.shape[1]:
        return piece.shape(x[piece.feature]) - piece.centre
    values = np.zeros(x.shape[1])
    values[rows] = piece.shape(x[piece.feature, rows]) - piece.centre
    return values


def design(pieces: Sequence[Piece], x: Floats, rows: dict[int, Ints]) -> Floats:
    """(1 + pieces, rows): the constant comes first. A piece of a node that `rows` lacks is all 0."""
    columns = np.zeros((1 + len(pieces), x.shape[1]))
    columns[0] = 1
    for index, piece in enumerate(pieces, 1):
        if piece.node in rows:
            columns[index] = column(piece, x, rows[piece.node])
    return columns
