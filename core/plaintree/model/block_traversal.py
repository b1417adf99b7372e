"""Routing of many rows at once, without branches in the code, so that the rows' memory loads overlap.

`descend_numeric` takes only numeric splits and no gaps, sixteen rows at a time. Tuples keep the node ids in registers,
and any other node points at itself (`layout.STEP`), so the loop ends when no id changes. `descend_by_table` also takes
labels and gaps, for a few more instructions a step. Unsigned indices spare Numba's check for negative ones.
"""

from typing import Any, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import inlined, inner, int64, uint32

FourNodes: TypeAlias = tuple[int, int, int, int]

JUNCTION = np.dtype([("threshold", "f8"), ("last_code", "f8"), ("feature", "u4"), ("first_exit", "u4")], align=True)
"""A node for `descend_by_table`. Its exits are for a missing value, and then for each side or each label's code.

An exit is the next node or, if the descent ends there, that node's complement.
"""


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


@inlined
def take_exit(junction: Any, exits: Ints, x: Floats, row: int) -> int:
    value = x[row, junction["feature"]]
    code = int64(min(junction["last_code"], value if value > 0 else 0.0))
    return int64(exits[uint32(junction["first_exit"] + code + (value > junction["threshold"]) + (value == value))])


@inner
def descend_by_table(junctions: Records, exits: Ints, x: Floats, nodes: Ints, moving: Ints) -> None:
    """Take all rows down a level at a time, until each is at an end. `moving` is scratch space."""
    count = len(x)
    for row in range(count):
        nodes[row], moving[row] = 0, row
    while count:
        n_moving, count = count, 0
        for at in range(n_moving):
            row = uint32(moving[uint32(at)])
            nodes[row] = node = take_exit(junctions[uint32(nodes[row])], exits, x, row)
            moving[uint32(count)] = row
            count += node >= 0
    for row in range(len(x)):
        nodes[row] = ~nodes[row]


@inner
def flag_nan_rows(x: Floats, has_nan: Flags) -> bool:
    """Flag the rows with a missing value, and return whether any has. This also brings the rows into the cache."""
    any_nan = False
    for index in range(x.size):
        any_nan |= np.isnan(x.flat[uint32(index)])
    for row in range(len(x)):
        has_nan[row] = False
    for row in range(len(x) * any_nan):
        for column in range(x.shape[1]):
            has_nan[row] |= np.isnan(x[row, column])
    return any_nan
