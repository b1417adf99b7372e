"""Choose the knots or the groups of labels of one line, given a quadratic loss in its slots' amounts.

A line is spanned by *picked atoms*. A number's atom k is `min(value, knot k)`, so the difference of two picked
neighbours is one slope. For labels, atom k is a step after the k-th in their order. The remaining atoms each set one
slot apart: a special value, or the missing ones. A slot that is not set apart takes the line's average.
"""

import math
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.learners.auto.page.sums import SLOTS
from plaintree.learners.auto.page.variables import LABELS, NUMBER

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
    picks: Ints
    """For each atom, 1 if it is picked."""
    bounds: Floats
    """For each atom, what the line would gain with it."""
    columns: Ints
    """(columns, 2): each is its first atom minus its second."""
    factor: Floats
    solved: Floats
    found: Floats
    """Of the picks last evaluated: the columns, terms and gain, the penalty in noise and in entries, and the turns."""


@kernel
def best_shape(
    grams: Floats,
    targets: Floats,
    among: Ints,
    layouts: Ints,
    facts: Records,
    room: int,
    penalties: LinePenalties,
    inflation: Floats,
    choices: Floats,
    floor: float,
    basis: Floats,
) -> tuple[int, int, int, int, float, float]:
    """The best line of at most `room` terms for one of the variables `among`, whose `grams` and `targets` are given.

    Returns its variable (-1 if none passes the `floor`), its columns, terms and turns, and its penalty in noise and in
    entries. Fills in its `basis` (slots, columns). By variable, `inflation` multiplies the noise, and `choices` is what
    having a line costs.
    """
    atoms, half, gram = np.zeros((SLOTS, SLOTS)), np.zeros((SLOTS, SLOTS)), np.zeros((SLOTS, SLOTS))
    factor, cumulative, vectors = np.zeros((SLOTS, SLOTS)), np.zeros((2, SLOTS)), np.zeros((3, SLOTS))
    own, solved = np.zeros((SLOTS, targets.shape[2])), np.zeros((SLOTS, targets.shape[2]))
    picks, columns = np.zeros((2, SLOTS), np.int64), np.zeros((SLOTS, 2), np.int64)
    keys, bounds, found = vectors[0], vectors[1], vectors[2]
    best, best_value = (-1, 0, 0, 0, 0.0, 0.0), floor + 1e-6 * penalties.noise
    for i in range(len(among)):
        at = among[i]
        kind, n_atoms = layouts[at, 0], layouts[at, 2] + 1
        n_plain = layouts[at, 1] if kind == NUMBER else n_atoms - 1
        _order_slots(kind, n_plain, grams[i], targets[i], keys)
        _fill_atoms(kind, n_plain, n_atoms, keys, facts[at], atoms, cumulative)
        _project(atoms, n_atoms, grams[i], gram)
        for atom in range(SLOTS):
            for slot in range(n_atoms):
                half[slot, atom] = gram[atom, slot]
        _project(atoms, n_atoms, half, gram)
        _project(atoms, n_atoms, targets[i], own)
        line = kind, n_plain, n_atoms, layouts[at, 3], layouts[at, 4], room
        work = _Work(gram, own, facts[at], cumulative, *line, picks[0], bounds, columns, factor, solved, found)
        inflated = LinePenalties(penalties.noise * inflation[at], *penalties[1:])
        value = _search(work, inflated, floor + choices[at], picks[1]) - choices[at]
        if found[0] and value > best_value:
            best, best_value = (at, int(found[0]), int(found[1]), int(found[5]), found[3], found[4]), value
            for column in range(best[1]):
                high, low = atoms[columns[column, 0]], atoms[columns[column, 1]]
                for slot in range(SLOTS):
                    basis[slot, column] = high[slot] - low[slot] if slot < n_atoms else 0.0
    return best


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
        rank, fact = 0, facts[slot]
        for other in range(n_plain):
            rank += (keys[other] < keys[slot]) | ((keys[other] == keys[slot]) & (other < slot))
        for atom in range(n_plain):
            atoms[atom, slot] = min(facts[atom]["position"], fact["position"]) if kind == NUMBER else rank > atom
        cumulative[0, rank], cumulative[1, rank] = fact["labels"], fact["support"]
    for atom in range(1, n_plain):
        cumulative[0, atom] += cumulative[0, atom - 1]
        cumulative[1, atom] += cumulative[1, atom - 1]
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
def _search(work: _Work, penalties: LinePenalties, floor: float, best: Ints) -> float:
    """Forward selection, with each pick moved to its best place after each step. Leaves the best line evaluated.

    It is given up once it cannot be expected to reach the `floor`.
    """
    picks, best_value, n_idle, n_knots, first = work.picks, 0.0, 0, 0, int64(0)
    for atom in range(SLOTS):
        picks[atom] = best[atom] = 0
    while n_idle < 2:
        added, value = _best_pick(work, penalties, first, work.n_atoms, -np.inf)
        partner = added
        for low in range(work.n_plain if work.kind == NUMBER and not n_knots else 0):
            picks[low] = 1
            high, value = _best_pick(work, penalties, low + 1, work.n_plain, value)
            picks[low] = 0
            if high >= 0:
                added, partner = low, high
        if added < 0:
            break
        picks[added] = picks[partner] = 1
        n_knots += added < work.n_plain
        for atom in range(work.n_plain if n_knots > 1 else 0):
            if picks[atom]:
                picks[atom] = 0
                moved, value = _best_pick(work, penalties, first, work.n_plain, -np.inf)
                picks[moved if moved >= 0 else atom] = 1
        n_idle += 1
        if value > best_value:
            best_value, n_idle = value, 0
            for atom in range(SLOTS):
                best[atom] = picks[atom]
        if _evaluate(work, penalties) + 3 * work.found[2] < floor:
            break
    for atom in range(SLOTS):
        picks[atom] = best[atom]
    return _evaluate(work, penalties)


@inner
def _best_pick(work: _Work, penalties: LinePenalties, start: int, end: int, floor: float) -> tuple[int, float]:
    """The atom to add, or -1 if none passes the `floor`, and the line's value then.

    An atom's gain takes one more row of the picks' factor. Few need the whole evaluation: those whose gain, less the
    least that such a line pays, could still win.
    """
    count, anchor, n_steps, gain, bounds = int64(0), ZERO, 0, 0.0, work.bounds
    n_knots = work.n_plain if work.kind == NUMBER else 0
    for atom in range(work.n_atoms):
        if work.picks[atom] and atom < n_knots and anchor == ZERO:
            anchor = atom
        elif work.picks[atom]:
            work.columns[count, 0], work.columns[count, 1] = atom, anchor if atom < n_knots else ZERO
            gain += _extend_factor(work, count)
            count, n_steps = count + 1, n_steps + (atom < work.n_plain)
    gain -= (count + 1) * penalties.amount * penalties.noise + (1 + n_steps) * penalties.entry
    for atom in range(start, end):
        bounds[atom] = -np.inf
        is_line = anchor != ZERO if atom < n_knots else atom < work.n_plain or work.facts[atom]["labels"] > 0
        if is_line and not work.picks[atom] and gain > -np.inf:
            work.columns[count, 0], work.columns[count, 1] = atom, anchor if atom < n_knots else ZERO
            knots = (n_steps - (atom >= work.n_plain)) * (work.kind != LABELS)
            bounds[atom] = gain + _extend_factor(work, count) - knots * penalties.knot * penalties.noise
    best = -1
    while True:
        tried, most = -1, floor
        for atom in range(start, end):
            if bounds[atom] > most:
                tried, most = atom, bounds[atom]
        if tried < 0:
            return best, floor
        work.picks[tried], bounds[tried] = 1, -np.inf
        value = _evaluate(work, penalties)
        work.picks[tried] = 0
        if value > floor:
            best, floor = tried, value


@inner
def _evaluate(work: _Work, penalties: LinePenalties) -> float:
    """The gain of the picks less their penalty, or minus infinity if they are no allowed line."""
    count, n_picked, previous, n_special, n_remote, is_supported = int64(0), 0, ZERO, 0, 0.0, True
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
    if not gain >= 0 or (turns > work.max_turns and work.kind != LABELS):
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


@inlined
def _solve(work: _Work, count: int) -> float:
    """Least squares for the columns, by Cholesky. Returns the gain, or minus infinity if they are dependent."""
    factor, solved, gain = work.factor, work.solved, 0.0
    for i in range(count):
        gain += _extend_factor(work, i)
    for i in range(count - 1, -1, -1):
        for k in range(solved.shape[1]):
            for p in range(i + 1, count):
                solved[i, k] -= factor[p, i] * solved[p, k]
            solved[i, k] *= factor[i, i]
    return gain


@inlined
def _extend_factor(work: _Work, i: int) -> float:
    """Factorise and solve forward for column i. Returns what it gains beyond those before, or minus infinity."""
    gram, factor, solved, gain = work.gram, work.factor, work.solved, 0.0
    high, low = work.columns[i, 0], work.columns[i, 1]
    for j in range(i + 1):
        other_high, other_low = work.columns[j, 0], work.columns[j, 1]
        value = gram[high, other_high] - gram[high, other_low] - gram[low, other_high] + gram[low, other_low]
        for p in range(j):
            value -= factor[i, p] * factor[j, p]
        if j == i and not value > 1e-9 + 1e-12 * gram[high, high]:
            return -np.inf
        factor[i, j] = 1 / math.sqrt(value) if j == i else value * factor[j, j]
    for k in range(solved.shape[1]):
        value = work.targets[high, k] - work.targets[low, k]
        for p in range(i):
            value -= factor[i, p] * solved[p, k]
        solved[i, k] = value * factor[i, i]
        gain += solved[i, k] * solved[i, k]
    return gain
