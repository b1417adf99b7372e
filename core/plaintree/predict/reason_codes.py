"""Reasons that are true: a code is cited only if typical values in its columns would have given a clearly lower score.

The model is run again with those values put in, so this holds for every kind of model. A *part* is a feature as a
reader knows it: a column, or the hour, say, of a datetime. A code has one or more parts.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, inner, int64, kernel
from plaintree.model.layout import TreeArrays
from plaintree.model.links import IDENTITY, LINKS, TIE, link_in_place
from plaintree.model.model import Model
from plaintree.model.routing import add_row_output, borrow_member, choose_branch, visit
from plaintree.predict.contributions import max_visited
from plaintree.predict.typical import typical_of
from plaintree.table.schema import Schema, cell_feature

MAX_REASON_CODES = 4
NO_REASON = -1
LEAST_ODDS_RATIO = 1.1
LEAST_EFFECT = 0.001
"""Clearly lower is both of these. But where scores are tiny, to halve one is enough."""
_NUMBERS_AT_ONCE = 2**18


class Substitution(NamedTuple):
    slot: int
    """A code's position or, after the codes, that of a part which shares its code."""
    values: dict[int, float]
    """By feature."""


class Reasons(NamedTuple):
    codes: Ints
    """(rows, MAX_REASON_CODES): the positions of each row's codes, the strongest first, and then NO_REASON."""
    effects: Floats
    """For each of those, how much lower the score would have been."""
    by_slot: Floats
    """(rows, slots): the same for every slot, or 0 where it is no reason."""


class ReasonFinder:
    def __init__(self, model: Model, positive: int, codes: Mapping[str, str]) -> None:
        """`codes` has the code of each column that the model uses."""
        self._model, self._positive, self.typical = model, positive, typical_of(model)
        parts: dict[str, list[int]] = {}
        for index in self.typical:
            parts.setdefault(codes[model.schema.features[index].column], []).append(index)
        self.codes, self.parts = list(parts), list(parts.values())
        shared = [part for own in self.parts if len(own) > 1 for part in own]
        self.part_slots = {part: len(parts) + at for at, part in enumerate(shared)}
        self.substitutions = [
            Substitution(slot, self._values(own, variant))
            for slot, own in enumerate([*self.parts, *([part] for part in shared)])
            for variant in range(max(len(self.typical[part]) for part in own))
        ]
        slots = np.array([slot for slot, _ in self.substitutions], np.int64)
        self._ranking = slots, len(parts), len(parts) + len(shared)
        owners = np.repeat(np.arange(len(slots)), [len(values) for _, values in self.substitutions])
        features = np.array([feature for _, values in self.substitutions for feature in values], np.int64)
        numbers = np.array([number for _, values in self.substitutions for number in values.values()], np.float64)
        order = features.argsort(kind="stable")
        first_users = features[order].searchsorted(np.arange(len(model.schema.features) + 1))
        table = _Table(owners.searchsorted(np.arange(len(slots) + 1)), features, numbers, first_users, owners[order])
        trees = *model.joined, model.weight_array, LINKS[model.link], positive, max_visited(model)
        self._arguments = *trees, table, *self._ranking
        self._step = max(1, _NUMBERS_AT_ONCE // ((len(slots) + 1) * model.schema.target.n_outputs))

    def _values(self, parts: list[int], variant: int) -> dict[int, float]:
        values: dict[int, float] = {}
        for part in parts:
            values |= _encoded(self._model.schema, part, self.typical[part][variant % len(self.typical[part])])
        return values

    def find(self, x: Floats, scores: Floats) -> Reasons:
        if len(x) > (step := self._step):
            chunks = [self.find(x[at : at + step], scores[at : at + step]) for at in range(0, len(x), step)]
            return Reasons(*map(np.concatenate, zip(*chunks, strict=True)))
        if self._model.combine == "sum":
            return Reasons._make(_find(x, scores, *self._arguments))
        substituted = np.empty((len(x), len(self.substitutions)))
        for at, (_, values) in enumerate(self.substitutions):
            (varied := x.copy())[:, list(values)] = list(values.values())
            substituted[:, at] = self._model.outputs(varied)[:, self._positive]
        return Reasons(*_rank(scores, substituted, *self._ranking))


def _encoded(schema: Schema, part: int, value: float) -> dict[int, float]:
    """The features of a cell that has this value, which may be a special code."""
    feature, coded = schema.features[part], cell_feature(schema.features, part)
    if coded == part:
        return {part: value}
    if feature.kind in ("number", "date") and value in feature.special:
        return {part: np.nan, coded: feature.special.index(value)}
    return {part: value, coded: len(feature.special)}


class _Table(NamedTuple):
    """The substitutions, for kernels. That at position `s` puts `values` into `features`, both from `starts[s]`."""

    starts: Ints
    features: Ints
    values: Floats
    first_users: Ints
    users: Ints
    """From `first_users[f]`, the substitutions that concern the feature `f`."""


@kernel
def _find(
    x: Floats,
    scores: Floats,
    trees: TreeArrays,
    bounds: Ints,
    weights: Floats,
    link: int,
    positive: int,
    max_nodes: int,
    table: _Table,
    slots: Ints,
    n_codes: int,
    n_slots: int,
) -> tuple[Ints, Floats, Floats]:
    """`Reasons`, for trees that are summed. `max_nodes` is 0 if every row follows one plain path."""
    x, count, n_outputs = x.copy(), len(table.starts) - 1, trees.values.shape[1]
    table = _Table(table.starts, table.features, table.values.copy(), table.first_users, table.users)
    totals = np.zeros((len(x), count + 1, n_outputs))  # What each substitution changes, and last the row's own.
    nodes, shares, seen = np.empty(max_nodes, np.int64), np.empty(max_nodes), np.zeros(count, np.int64)
    own = np.empty(n_outputs)
    _vary_trees(trees, bounds, weights, x, table, seen, nodes, shares, own, totals)
    substituted = np.empty((len(x), count))
    for i in range(len(x)):
        for s in range(count):
            for k in range(n_outputs):
                own[k] = totals[i, count, k] + totals[i, s, k]
            if link != IDENTITY:
                link_in_place(link, own)
            substituted[i, s] = own[positive]
    return _rank(scores, substituted, slots, n_codes, n_slots)


@inner
def _vary_trees(
    trees: TreeArrays,
    bounds: Ints,
    weights: Floats,
    x: Floats,
    table: _Table,
    seen: Ints,
    nodes: Ints,
    shares: Floats,
    own: Floats,
    totals: Floats,
) -> None:
    for index in range(len(weights)):
        tree = borrow_member(trees, bounds, index)
        for i in range(len(x)):
            turn = index * len(x) + i + 1
            if len(nodes):
                _vary_nodes(tree, weights[index], x[i], table, seen, turn, nodes, shares, own, totals[i])
            else:
                _vary_path(tree, weights[index], x[i], table, seen, turn, totals[i])


@inlined
def _swap(table: _Table, s: int, row: Floats) -> bool:
    """Put a substitution into the row or, the second time, take it out. Return whether that changed anything."""
    differs = False
    for at in range(table.starts[s], table.starts[s + 1]):
        differs |= row[table.features[at]] != table.values[at]
        row[table.features[at]], table.values[at] = table.values[at], row[table.features[at]]
    return differs


@inlined
def _child(tree: TreeArrays, node: int, row: Floats) -> int:
    step = tree.steps[node]
    if step["lower"] != node and not np.isnan(row[step["feature"]]):
        return int64(step["lower"] + (row[step["feature"]] > step["threshold"]))
    return int64(tree.nodes[node]["first_child"] + choose_branch(tree, node, row)[0])


@inner
def _leaf(tree: TreeArrays, node: int, row: Floats) -> int:
    while tree.steps[node]["threshold"] != np.inf:
        node = _child(tree, node, row)
    return node


@inner
def _vary_path(
    tree: TreeArrays, weight: float, row: Floats, table: _Table, seen: Ints, turn: int, totals: Floats
) -> None:
    """For a tree without terms, in which every row takes one branch. A substitution is followed from where it parts."""
    node = int64(0)
    leaf = _leaf(tree, node, row)
    while node != leaf:
        child, first = _child(tree, node, row), tree.nodes[node]["first_test"]
        for test in range(first, first + tree.nodes[node]["n_tests"]):
            feature = tree.tests[test]["feature"]
            for at in range(table.first_users[feature], table.first_users[feature + 1]):
                s = table.users[at]
                if seen[s] != turn:
                    _swap(table, s, row)
                    other = _child(tree, node, row)
                    if other != child:
                        seen[s], other = turn, _leaf(tree, other, row)
                        for k in range(totals.shape[1]):
                            totals[s, k] += weight * (tree.values[other, k] - tree.values[leaf, k])
                    _swap(table, s, row)
        node = child
    for k in range(totals.shape[1]):
        totals[-1, k] += weight * tree.values[leaf, k]


@inlined
def _mark(table: _Table, feature: int, seen: Ints, turn: int) -> None:
    for at in range(table.first_users[feature], table.first_users[feature + 1]):
        seen[table.users[at]] = turn


@inner
def _vary_nodes(
    tree: TreeArrays,
    weight: float,
    row: Floats,
    table: _Table,
    seen: Ints,
    turn: int,
    nodes: Ints,
    shares: Floats,
    own: Floats,
    totals: Floats,
) -> None:
    """For any tree. It is run again for each substitution that changes a feature which it read for this row."""
    for index in nodes[: visit(tree, row, nodes, shares)]:
        node = tree.nodes[index]
        for at in range(node["first_test"], node["first_test"] + node["n_tests"]):
            _mark(table, tree.tests[at]["feature"], seen, turn)
            for term in range(tree.tests[at]["first_term"], tree.tests[at]["first_term"] + tree.tests[at]["n_terms"]):
                _mark(table, tree.terms[term]["feature"], seen, turn)
        for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
            _mark(table, tree.terms[term]["feature"], seen, turn)
            _mark(table, tree.terms[term]["second"], seen, turn)
    for k in range(len(own)):
        own[k] = 0.0
    add_row_output(tree, row, weight, nodes, shares, own)
    for k in range(len(own)):
        totals[-1, k] += own[k]
    for s in range(len(seen)):
        if seen[s] == turn:
            if _swap(table, s, row):
                add_row_output(tree, row, weight, nodes, shares, totals[s])
                for k in range(len(own)):
                    totals[s, k] -= own[k]
            _swap(table, s, row)


@kernel
def _rank(scores: Floats, substituted: Floats, slots: Ints, n_codes: int, n_slots: int) -> tuple[Ints, Floats, Floats]:
    """A slot's effect is the least of its substitutions', or 0 unless that is clear. Ties go to the first code."""
    codes, effects = np.full((len(scores), MAX_REASON_CODES), NO_REASON), np.zeros((len(scores), MAX_REASON_CODES))
    by_slot = np.ones((len(scores), n_slots))
    for i, score in enumerate(scores):
        for s, slot in enumerate(slots):
            lower = substituted[i, s]
            is_clear = score - lower >= min(LEAST_EFFECT, score / 2)
            is_clear &= score * (1 - lower) >= LEAST_ODDS_RATIO * lower * (1 - score)
            by_slot[i, slot] = min(by_slot[i, slot], score - lower if is_clear else 0.0)
        for code in range(n_codes):
            for rank in range(MAX_REASON_CODES - 1, -1, -1):
                if by_slot[i, code] > effects[i, rank] * (1 + TIE):
                    if rank + 1 < MAX_REASON_CODES:
                        codes[i, rank + 1], effects[i, rank + 1] = codes[i, rank], effects[i, rank]
                    codes[i, rank], effects[i, rank] = code, by_slot[i, code]
    return codes, effects, by_slot
