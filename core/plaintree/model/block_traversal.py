"""The quick part of routing: sixteen rows at a time through plain thresholds, without a branch to mispredict.

The processor then waits for all their nodes at once. Tuples keep the nodes in registers, and unsigned positions spare
the test for counting from the end.
"""

from typing import TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import inlined, inner, int64, uint32

Four: TypeAlias = tuple[int, int, int, int]


@inlined
def step_down(steps: Records, x: Floats, row: int, node: int) -> int:
    step = steps[node]
    return uint32(uint32(step["lower"]) + uint32(x[row, uint32(step["feature"])] > step["threshold"]))


@inlined
def _step_four(steps: Records, x: Floats, row: int, nodes: Four) -> Four:
    return (
        step_down(steps, x, row, nodes[0]),
        step_down(steps, x, row + 1, nodes[1]),
        step_down(steps, x, row + 2, nodes[2]),
        step_down(steps, x, row + 3, nodes[3]),
    )


@inlined
def _total(nodes: Four) -> int:
    return int64(nodes[0] + nodes[1] + nodes[2] + nodes[3])


@inner
def descend_together(steps: Records, x: Floats, nodes: Ints) -> None:
    """Take rows as far as plain thresholds go, but leave the last few at the root. Not right for a row with a gap."""
    done = len(x) // 16 * 16 if x.shape[1] else 0
    for start in range(0, done, 16):
        block, found = x[start:], nodes[start:]
        a = b = c = d = (uint32(0), uint32(0), uint32(0), uint32(0))
        before, after = -1, 0
        while before != after:
            a, b = _step_four(steps, block, int64(0), a), _step_four(steps, block, int64(4), b)
            c, d = _step_four(steps, block, int64(8), c), _step_four(steps, block, int64(12), d)
            before, after = after, _total(a) + _total(b) + _total(c) + _total(d)
        found[0], found[1], found[2], found[3] = a
        found[4], found[5], found[6], found[7] = b
        found[8], found[9], found[10], found[11] = c
        found[12], found[13], found[14], found[15] = d
    for row in range(done, len(x)):
        nodes[row] = 0


@inner
def find_gaps(x: Floats, gaps: Flags) -> None:
    """Flag the rows with a missing value. Reading them in order also brings them into the cache."""
    found = False
    for index in range(x.size):
        found |= np.isnan(x.flat[uint32(index)])
    for row in range(len(x)):
        gaps[row] = False
    for row in range(len(x) * found):
        for column in range(x.shape[1]):
            gaps[row] |= np.isnan(x[row, column])
