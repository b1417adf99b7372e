"""The best cut of a sorted column.

Each scan starts from `scratch.first` (the missing rows, if they are to go with the low values) within `scratch.whole`.
It returns the best gain above `to_beat` and how many entries lie below that cut, or 0 entries if there is none.
"""

from plaintree.arrays import Ints
from plaintree.compiled import inner, int64
from plaintree.learners.common.greedy.criteria import purity, share_of, split_purity, tally_purity
from plaintree.learners.common.greedy.state import (
    COUNT,
    ENTROPY,
    GINI,
    ROW_MASK,
    SQUARED_ERROR,
    SUMS,
    WEIGHT,
    Problem,
    Scratch,
    add_row,
)


@inner
def best_cut(
    problem: Problem, scratch: Scratch, known: Ints, min_leaf: int, to_beat: float, tie: float
) -> tuple[float, int]:
    ahead = int64(scratch.first[COUNT])
    fewest = max(1, min_leaf - ahead)
    most = min(len(known) - 1, int64(scratch.whole[COUNT]) - ahead - min_leaf)
    if most < fewest or known[0] >> 32 == known[len(known) - 1] >> 32:
        return to_beat, 0
    if problem.criterion == SQUARED_ERROR and problem.width == 1:
        return _scan_one_target(problem, scratch, known[: most + 1], fewest, to_beat, tie)
    if problem.criterion in (GINI, ENTROPY):
        return _scan_classes(problem, scratch, known[: most + 1], fewest, to_beat, tie)
    return _scan_any(problem, scratch, known[: most + 1], fewest, to_beat, tie)


@inner
def _scan_one_target(
    problem: Problem, scratch: Scratch, entries: Ints, fewest: int, best: float, tie: float
) -> tuple[float, int]:
    """The gain is `excess² × total / (weight × rest)`, compared without dividing."""
    total, scale = scratch.whole[WEIGHT], problem.scales[0]
    offset = scratch.whole[SUMS] / total
    mean = scratch.centre[0] + offset / scale
    weight = scratch.first[WEIGHT]
    excess = (scratch.first[SUMS] - weight * offset) / scale
    factor = total * scale * scale
    bar, position = (best + tie) / factor, 0
    y, weights, least = problem.y.reshape(-1), problem.weights, 1e-14 * total
    for i in range(len(entries) - 1):
        row = entries[i] & ROW_MASK
        own = 1.0 if problem.unit_weights else weights[row]
        weight += own
        excess += own * (y[row] - mean)
        balance = weight * (total - weight)
        is_better = (excess * excess > bar * balance) & (entries[i] >> 32 != entries[i + 1] >> 32)
        if is_better and i + 1 >= fewest and least < weight < total - least:
            best, position = excess * excess * factor / balance, i + 1
            bar = (best + tie) / factor
    return best, position


@inner
def _scan_classes(
    problem: Problem, scratch: Scratch, entries: Ints, fewest: int, best: float, tie: float
) -> tuple[float, int]:
    """A row changes one class's part only, so the cost does not grow with the number of classes."""
    criterion, first, whole = problem.criterion, scratch.first, scratch.whole
    first_parts = second_parts = 0.0
    for k in range(SUMS, len(whole)):
        first_parts += share_of(criterion, first[k])
        second_parts += share_of(criterion, whole[k] - first[k])
    before, weight, total, position = tally_purity(criterion, whole), first[WEIGHT], whole[WEIGHT], 0
    for i in range(len(entries) - 1):
        row = entries[i] & ROW_MASK
        k, own = SUMS + int64(problem.y[row, 0]), problem.weights[row]
        held = first[k]
        first_parts += share_of(criterion, held + own) - share_of(criterion, held)
        second_parts += share_of(criterion, whole[k] - held - own) - share_of(criterion, whole[k] - held)
        first[k] = held + own
        weight += own
        if entries[i] >> 32 != entries[i + 1] >> 32 and i + 1 >= fewest:
            gain = purity(criterion, first_parts, weight) + purity(criterion, second_parts, total - weight) - before
            if gain > best + tie and min(weight, total - weight) > 1e-14 * total:
                best, position = gain, i + 1
    return best, position


@inner
def _scan_any(
    problem: Problem, scratch: Scratch, entries: Ints, fewest: int, best: float, tie: float
) -> tuple[float, int]:
    before, position = tally_purity(problem.criterion, scratch.whole), 0
    for i in range(len(entries) - 1):
        add_row(scratch.first, problem, scratch.centre, entries[i] & ROW_MASK)
        if entries[i] >> 32 != entries[i + 1] >> 32 and i + 1 >= fewest:
            gain = split_purity(problem.criterion, scratch.first, scratch.whole, int64(1)) - before
            if gain > best + tie:
                best, position = gain, i + 1
    return best, position
