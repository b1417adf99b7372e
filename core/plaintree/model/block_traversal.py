"""The fast path of routing: branch-free traversal of numeric splits, sixteen rows at a time.

Interleaving the rows overlaps their memory loads. Tuples keep the node ids in registers, and unsigned indices spare
Numba's check for negative ones. Any other node points at itself (`layout.STEP`), so the loop ends when no id changes.
"""

from typing import TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import inlined, inner, int64, uint32

FourNodes: TypeAlias = tuple[int, int, int, int]


@inlined
def step_down(steps: Records, x: Floats, row: int, node: int) -> int:
    step = steps[node]
    return uint32(uint32(step["lower"]) + uint32(x[row, uint32(step["feature"])] > step["threshold"]))


@inlined
def _step_four(steps: Records, x: Floats, row: int, nodes: FourNodes) -> FourNodes:
    return (
        step_down(steps, x, row, nodes[0]),
        step_down(steps, x, row + 1, nodes[1]),
        step_down(steps, x, row + 2, nodes[2]),
        step_down(steps, x, row + 3, nodes[3]),
    )


@inlined
def _total(nodes: FourNodes) -> int:
    return int64(nodes[0] + nodes[1] + nodes[2] + nodes[3])


@inner
def descend_numeric(steps: Records, x: Floats, nodes: Ints) -> None:
    """Descend as far as numeric splits go. The last `len(x) % 16` rows stay at the root. Wrong for rows with NaN."""
    n_blocked = len(x) // 16 * 16 if x.shape[1] else 0
    for start in range(0, n_blocked, 16):
        block, reached = x[start:], nodes[start:]
        a = b = c = d = (uint32(0), uint32(0), uint32(0), uint32(0))
        before, after = -1, 0
        while before != after:
            a, b = _step_four(steps, block, int64(0), a), _step_four(steps, block, int64(4), b)
            c, d = _step_four(steps, block, int64(8), c), _step_four(steps, block, int64(12), d)
            before, after = after, _total(a) + _total(b) + _total(c) + _total(d)
        reached[0], reached[1], reached[2], reached[3] = a
        reached[4], reached[5], reached[6], reached[7] = b
        reached[8], reached[9], reached[10], reached[11] = c
        reached[12], reached[13], reached[14], reached[15] = d
    for row in range(n_blocked, len(x)):
        nodes[row] = 0


@inner
def flag_nan_rows(x: Floats, has_nan: Flags) -> None:
    """Flag the rows with a missing value. Reading them in order also brings them into the cache."""
    any_nan = False
    for index in range(x.size):
        any_nan |= np.isnan(x.flat[uint32(index)])
    for row in range(len(x)):
        has_nan[row] = False
    for row in range(len(x) * any_nan):
        for column in range(x.shape[1]):
            has_nan[row] |= np.isnan(x[row, column])
