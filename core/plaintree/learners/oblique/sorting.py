"""Sorting inside a kernel, without allocating."""

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.columns import ROW_MASK

FEW = 48
STEPS = 2.0**31 - 2


@kernel
def sort_entries(values: Floats, entries: Ints, spare: Ints) -> None:
    """Fill `entries` with a key in the upper half and a position in the lower, in rising order of the values.

    The key is the value's place in their range, so values that differ only by rounding error nearly always tie.
    """
    n, low, high = len(values), values[0], values[0]
    for i in range(n):
        low, high = min(low, values[i]), max(high, values[i])
    scale = STEPS / (high - low) if 1e-290 < high - low < np.inf else 0.0
    for i in range(n):
        entries[i] = (int64((values[i] - low) * scale + 0.5) if scale else 0) << 32 | i
    if n <= FEW:
        for i in range(1, n):
            entry, at = entries[i], i
            while at and entries[at - 1] > entry:
                entries[at] = entries[at - 1]
                at -= 1
            entries[at] = entry
        return
    starts = np.empty(257, np.int64)
    for shift in range(32, 64, 16):
        _radix_pass(entries[:n], spare, shift, starts)
        _radix_pass(spare[:n], entries, shift + 8, starts)


@inner
def _radix_pass(source: Ints, target: Ints, shift: int, starts: Ints) -> None:
    for digit in range(len(starts)):
        starts[digit] = 0
    for i in range(len(source)):
        starts[(source[i] >> shift & 255) + 1] += 1
    for digit in range(256):
        starts[digit + 1] += starts[digit]
    for i in range(len(source)):
        digit = source[i] >> shift & 255
        target[np.uint64(starts[digit])] = source[i]
        starts[digit] += 1


@inner
def standard_ranks(values: Floats, weights: Floats, entries: Ints, spare: Ints, ranks: Floats) -> None:
    """Centred ranks whose weighted squares sum to 1. Tied values share the middle of their weight."""
    n, start, below, squares = len(values), 0, 0.0, 0.0
    sort_entries(values, entries, spare)
    while start < n:
        end, weight = start, 0.0
        while end < n and entries[end] >> 32 == entries[start] >> 32:
            weight += weights[entries[end] & ROW_MASK]
            end += 1
        rank = below + (weight - n) / 2
        for at in range(start, end):
            ranks[entries[at] & ROW_MASK] = rank
        start, below, squares = end, below + weight, squares + weight * rank * rank
    for i in range(n):
        ranks[i] /= np.sqrt(squares)
