"""Choose the knots or the groups of labels of one line, given a quadratic loss in its slots' amounts.

A line is spanned by *picked atoms*. A number's atom k is `min(value, knot k)`, so the difference of two picked
neighbours is one slope. For labels, atom k is a step after the k-th in their order. The remaining atoms each set one
slot apart: a special value, or the missing ones. A slot that is not set apart takes the line's average.
"""

import math
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import inner, kernel
from plaintree.learners.auto.page.variables import LABELS, NUMBER, SLOTS

MAX_ENTRIES = 6
MAX_COLUMNS = MAX_ENTRIES + 1
MIN_RUN = 1 / 7
"""The least share of the knots that a line must run on each side of a turn. A narrower zigzag is noise."""
ZERO = SLOTS - 1
"""The atom that is 0 in every slot."""


class LinePenalties(NamedTuple):
    noise: float
    """The deviance that one free amount gains by chance."""
    entry: float
    """The deviance that is worth reading one entry."""
    amount: float
    """In units of noise: for each free amount."""
    knot: float
    """In units of noise: for each knot or cut beyond a straight line's."""
    remote: float
    """In units of noise: for a knot far out in a tail, where few rows can vouch for the slope."""
    turn: float
    """In units of noise: for a first change of direction. A second costs three times as much."""
    turn_entries: float
    """The same in entries."""


class _Work(NamedTuple):
    """One variable's problem in terms of atoms, with scratch space."""

    gram: Floats
    targets: Floats
    facts: Records
    cumulative: Floats
    """(2, atoms): the labels and the support of the slots up to each atom."""
    kind: int
    n_plain: int
    n_atoms: int
    direction: int
    max_turns: int
    room: int
    picks: Flags
    columns: Ints
    """(columns, 2): each is its first atom minus its second."""
    factor: Floats
    solved: Floats
    found: Floats
    """Of the picks last evaluated: the columns, terms and gain, the penalty in noise and in entries, and the turns."""


@kernel
def best_shapes(
    grams: Floats,
    targets: Floats,
    layouts: Ints,
    facts: Records,
    room: int,
    penalties: LinePenalties,
    inflation: Floats,
    floors: Floats,
) -> tuple[Floats, Floats]:
    """For each variable, the basis (slots, columns) of its best line of at most `room` terms, and `_Work.found`.

    `inflation` multiplies each variable's noise. A search is given up once it cannot be expected to reach its `floors`.
    """
    bases, found = np.zeros((len(grams), SLOTS, MAX_COLUMNS)), np.zeros((len(grams), 6))
    atoms, half, gram = np.empty((SLOTS, SLOTS)), np.empty((SLOTS, SLOTS)), np.empty((SLOTS, SLOTS))
    own, cumulative, keys = np.empty((SLOTS, targets.shape[2])), np.empty((2, SLOTS)), np.empty(SLOTS)
    picks, best, columns = np.empty(SLOTS, np.bool_), np.empty(SLOTS, np.bool_), np.empty((SLOTS, 2), np.int64)
    factor, solved = np.empty((SLOTS, SLOTS)), np.empty((SLOTS, targets.shape[2]))
    for at in range(len(grams)):
        kind, n_atoms = layouts[at, 0], layouts[at, 2] + 1
        n_plain = layouts[at, 1] if kind == NUMBER else n_atoms - 1
        _order_slots(kind, n_plain, grams[at], targets[at], keys)
        _fill_atoms(kind, n_plain, n_atoms, keys, facts[at], atoms, cumulative)
        _project(atoms, n_atoms, grams[at], half)
        _project(atoms, n_atoms, half.T, gram)
        _project(atoms, n_atoms, targets[at], own)
        line = kind, n_plain, n_atoms, layouts[at, 3], layouts[at, 4], room
        work = _Work(gram, own, facts[at], cumulative, *line, picks, columns, factor, solved, found[at])
        _search(work, LinePenalties(penalties.noise * inflation[at], *penalties[1:]), floors[at], best)
        for column in range(int(found[at, 0])):
            for slot in range(n_atoms):
                bases[at, slot, column] = atoms[columns[column, 0], slot] - atoms[columns[column, 1], slot]
    return bases, found


@inner
def _order_slots(kind: int, n_plain: int, gram: Floats, targets: Floats, keys: Floats) -> None:
    """Labels go by their own effects, along the direction of the label that matters most."""
    strongest, most = 0, 0.0
    for slot in range(n_plain):
        keys[slot], gain = slot, 0.0
        for k in range(targets.shape[1]):
            gain += targets[slot, k] ** 2 / (gram[slot, slot] + 1e-100)
        if gain > most:
            strongest, most = slot, gain
    for slot in range(n_plain if kind == LABELS else 0):
        keys[slot] = 0.0
        for k in range(targets.shape[1]):
            keys[slot] += targets[slot, k] * targets[strongest, k] / (gram[slot, slot] + 1e-100)


@inner
def _fill_atoms(
    kind: int, n_plain: int, n_atoms: int, keys: Floats, facts: Records, atoms: Floats, cumulative: Floats
) -> None:
    for atom in range(SLOTS):
        cumulative[0, atom] = cumulative[1, atom] = 0.0
        for slot in range(n_atoms):
            atoms[atom, slot] = atom == slot
    for slot in range(n_plain):
        rank = 0
        for other in range(n_plain):
            rank += keys[other] < keys[slot] or (keys[other] == keys[slot] and other < slot)
        for atom in range(n_plain):
            atoms[atom, slot] = min(facts[atom]["position"], facts[slot]["position"]) if kind == NUMBER else rank > atom
            cumulative[0, atom] += facts[slot]["labels"] * (rank <= atom)
            cumulative[1, atom] += facts[slot]["support"] * (rank <= atom)
    for atom in range(n_plain):
        total, known = 0.0, 1e-300
        for slot in range(n_plain):
            total, known = total + facts[slot]["share"] * atoms[atom, slot], known + facts[slot]["share"]
        for slot in range(n_plain, n_atoms):
            atoms[atom, slot] = total / known


@inner
def _project(atoms: Floats, n_atoms: int, matrix: Floats, result: Floats) -> None:
    for atom in range(SLOTS):
        for k in range(matrix.shape[1]):
            result[atom, k] = 0.0
        for slot in range(n_atoms if atom < n_atoms else 0):
            weight = atoms[atom, slot]
            for k in range(matrix.shape[1]):
                result[atom, k] += weight * matrix[slot, k]


@inner
def _search(work: _Work, penalties: LinePenalties, floor: float, best: Flags) -> None:
    """Forward selection, with each pick moved to its best place after each step. Leaves the best line evaluated."""
    picks, best_value, n_idle, n_knots = work.picks, 0.0, 0, 0
    for atom in range(SLOTS):
        picks[atom] = best[atom] = False
    while n_idle < 2:
        added, value = _best_pick(work, penalties, 0, work.n_atoms)
        partner = added
        for low in range(work.n_plain if work.kind == NUMBER and not n_knots else 0):
            picks[low] = True
            high, with_both = _best_pick(work, penalties, low + 1, work.n_plain)
            picks[low] = False
            if with_both > value:
                added, partner, value = low, high, with_both
        if added < 0:
            break
        picks[added] = picks[partner] = True
        n_knots += added < work.n_plain
        for atom in range(work.n_plain if n_knots > 1 else 0):
            if picks[atom]:
                picks[atom] = False
                moved, value = _best_pick(work, penalties, 0, work.n_plain)
                picks[moved if moved >= 0 else atom] = True
        n_idle += 1
        if value > best_value:
            best_value, n_idle = value, 0
            for atom in range(SLOTS):
                best[atom] = picks[atom]
        if _evaluate(work, penalties) + 3 * work.found[2] < floor:
            break
    for atom in range(SLOTS):
        picks[atom] = best[atom]
    _evaluate(work, penalties)


@inner
def _best_pick(work: _Work, penalties: LinePenalties, start: int, end: int) -> tuple[int, float]:
    best, best_value = -1, -np.inf
    for atom in range(start, end):
        if not work.picks[atom] and (atom < work.n_plain or work.facts[atom]["labels"] > 0):
            work.picks[atom] = True
            value = _evaluate(work, penalties)
            work.picks[atom] = False
            if value > best_value:
                best, best_value = atom, value
    return best, best_value


@inner
def _evaluate(work: _Work, penalties: LinePenalties) -> float:
    """The gain of the picks less their penalty, or minus infinity if they are no allowed line."""
    count, n_picked, previous, n_special, n_remote, is_supported = 0, 0, ZERO, 0, 0.0, True
    labels, support, last = work.cumulative[0], work.cumulative[1], work.n_plain - 1
    ways = 0.0
    for atom in range(work.n_atoms):
        if not work.picks[atom]:
            continue
        is_knot = work.kind == NUMBER and atom < work.n_plain
        work.columns[count, 0], work.columns[count, 1] = atom, previous if is_knot else ZERO
        count += not is_knot or previous != ZERO
        if atom >= work.n_plain:
            n_special += atom < work.n_atoms - 1
            continue
        if not is_knot:
            is_supported &= min(support[atom] - support[previous], support[last] - support[atom]) >= 1
        elif previous != ZERO:
            is_supported &= min(support[atom - 1], support[last] - support[previous]) >= 0.5
        if work.kind == LABELS:
            ways -= math.lgamma(labels[atom] - labels[previous] + 1)
        previous, n_picked, n_remote = atom, n_picked + 1, n_remote + work.facts[atom]["is_remote"]
    n_steps = max(n_picked - 1, 0) if work.kind == NUMBER else n_picked
    # Labels have one entry more, for those that training never saw, and special values one for those left over.
    n_terms = n_steps + (min(n_special + 1, work.n_atoms - 1 - work.n_plain) if work.kind == NUMBER else 1)
    n_terms, n_entries = max(n_terms, 1), 1 + n_terms
    work.found[0], work.found[1], work.found[2] = count, n_terms, 0.0
    if n_entries > MAX_ENTRIES or n_terms > work.room or not is_supported or (work.kind == NUMBER and n_picked == 1):
        return -np.inf
    gain, turns = _solve(work, count), 0
    for k in range(work.solved.shape[1]):
        own, run_start = 0, work.columns[0, 1]
        for column in range(n_steps):
            if column and work.solved[column, k] * work.solved[column - 1, k] < 0:
                turning = work.columns[column, 1]
                run = min(turning - run_start, previous - turning) if work.kind == NUMBER else work.n_plain
                gain = -np.inf if run < MIN_RUN * work.n_plain and work.solved.shape[1] == 1 else gain
                own, run_start = own + 1, turning
            gain = -np.inf if work.solved[column, k] * work.direction < 0 else gain
        turns = max(turns, own)
    if gain < 0 or (turns > work.max_turns and work.kind != LABELS):
        return -np.inf
    chance, reading = count * penalties.amount, 1.0 + n_steps + n_special if count else 0.0
    if work.kind == LABELS:  # The logarithm of the number of ways to make groups of these sizes.
        ways += math.lgamma(labels[last] + 1) - math.lgamma(labels[last] - labels[previous] + 1)
        chance += ways - math.lgamma(n_steps + 2.0)
    else:
        chance += penalties.turn * turns**2 + penalties.knot * max(n_steps - 1, 0) + penalties.remote * n_remote
        reading += penalties.turn_entries * turns**2 + n_remote
    work.found[2], work.found[3], work.found[4], work.found[5] = gain, chance, reading, turns
    return gain - chance * penalties.noise - reading * penalties.entry


@inner
def _solve(work: _Work, count: int) -> float:
    """Least squares for the columns, by Cholesky. Returns the gain, or minus infinity if they are dependent."""
    gram, factor, solved, gain = work.gram, work.factor, work.solved, 0.0
    for i in range(count):
        high, low = work.columns[i, 0], work.columns[i, 1]
        for j in range(i + 1):
            other_high, other_low = work.columns[j, 0], work.columns[j, 1]
            value = gram[high, other_high] - gram[high, other_low] - gram[low, other_high] + gram[low, other_low]
            for p in range(j):
                value -= factor[i, p] * factor[j, p]
            if j == i and not value > 1e-9 + 1e-12 * gram[high, high]:
                return -np.inf
            factor[i, j] = 1 / np.sqrt(value) if j == i else value * factor[j, j]
        for k in range(solved.shape[1]):
            value = work.targets[high, k] - work.targets[low, k]
            for p in range(i):
                value -= factor[i, p] * solved[p, k]
            solved[i, k] = value * factor[i, i]
            gain += solved[i, k] ** 2
    for i in range(count - 1, -1, -1):
        for k in range(solved.shape[1]):
            for p in range(i + 1, count):
                solved[i, k] -= factor[p, i] * solved[p, k]
            solved[i, k] *= factor[i, i]
    return gain
