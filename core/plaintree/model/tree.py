"""The one tree that every learner produces: immutable, and backed by arrays in breadth-first order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records, for_kernel
from plaintree.compiled import kernel
from plaintree.model import routing
from plaintree.model.layout import ALONE, NUMERIC, OBLIQUE, STEP, TreeArrays


@dataclass(frozen=True, eq=False)
class Tree:
    """Build one with `Tree.from_records`, `Tree.gathered` or `node.build_tree`, and never write to its arrays."""

    arrays: TreeArrays
    statistics: Mapping[str, Floats] = field(default_factory=dict)
    """Numbers that a learner reports for nodes, such as `p_value`; NaN where a node has none."""

    @classmethod
    def from_records(
        cls,
        nodes: Records,
        tests: Records,
        terms: Records,
        labels: Records,
        values: Floats,
        coefficients: Floats,
        statistics: Mapping[str, Floats],
    ) -> Self:
        """Build from records in breadth-first order. Their `first_` fields are filled in from the counts."""
        _set_offsets(1, nodes, "child", "children")
        _set_offsets(0, nodes, "test", "tests")
        _set_offsets(_set_offsets(0, nodes, "term", "terms"), tests, "term", "terms")
        _set_offsets(_set_offsets(0, tests, "label", "labels"), terms, "label", "labels")
        return cls.from_placed(nodes, tests, terms, labels, values, coefficients, statistics)

    @classmethod
    def from_placed(
        cls,
        nodes: Records,
        tests: Records,
        terms: Records,
        labels: Records,
        values: Floats,
        coefficients: Floats,
        statistics: Mapping[str, Floats],
    ) -> Self:
        """The same where the `first_` fields are already right."""
        return cls(
            TreeArrays(nodes, tests, terms, labels, values, coefficients, _build_steps(nodes, tests)), statistics
        )

    @classmethod
    def gathered(
        cls,
        nodes: Records,
        tests: Records,
        terms: Records,
        labels: Records,
        values: Floats,
        coefficients: Floats,
        statistics: Mapping[str, Floats],
    ) -> Self:
        """Build from breadth-first nodes whose offsets point anywhere in the other arrays, dropping unused records."""
        tests = tests.take(_owned_positions(nodes, "test"))
        kept_terms = np.concatenate([_owned_positions(nodes, "term"), _owned_positions(tests, "term")])
        terms = terms.take(kept_terms)
        labels = labels.take(np.concatenate([_owned_positions(tests, "label"), _owned_positions(terms, "label")]))
        return cls.from_records(nodes, tests, terms, labels, values, coefficients[kept_terms], statistics)

    @property
    def nodes(self) -> Records:
        return self.arrays.nodes

    @property
    def values(self) -> Floats:
        return self.arrays.values

    @cached_property
    def is_leaf(self) -> Flags:
        return np.asarray(self.nodes["n_children"] == 0)

    @cached_property
    def parents(self) -> Ints:
        """The root's parent is -1."""
        return np.concatenate([[-1], np.repeat(np.arange(len(self.nodes)), self.nodes["n_children"])])

    @cached_property
    def rule_ids(self) -> Ints:
        """For each node, the id of the first rule at or below it."""
        firsts, counts = self.nodes["first_child"].tolist(), self.nodes["n_children"].tolist()
        ids, pending, next_id = np.zeros(len(firsts), np.int64), [0], 1
        while pending:
            node = pending.pop()
            ids[node] = next_id
            next_id += not counts[node]
            pending.extend(reversed(range(firsts[node], firsts[node] + counts[node])))
        return ids

    @cached_property
    def has_formulas(self) -> bool:
        return bool(self.nodes["n_terms"].any())

    @property
    def depth(self) -> int:
        node, depth = len(self.nodes) - 1, 0
        while node:
            node, depth = self.parents[node], depth + 1
        return depth

    @property
    def n_leaves(self) -> int:
        """Leaves that training rows reached; a multiway split may have empty branches too."""
        return int(np.count_nonzero(self.nodes["weight"][self.is_leaf]))

    @property
    def named_features(self) -> Ints:
        """The feature of each univariate test and of each term, with repeats."""
        tests, terms = self.arrays.tests, self.arrays.terms
        seconds = terms["second"][terms["operator"] != ALONE]
        return np.concatenate([tests["feature"][tests["kind"] != OBLIQUE], terms["feature"], seconds])

    def leaves(self, x: Floats) -> Ints:
        """Each row's leaf, or FRACTIONAL."""
        return routing.find_leaves(self.arrays, for_kernel(x))[0]

    def outputs(self, x: Floats) -> Floats:
        totals = np.zeros((len(x), self.values.shape[1]))
        routing.add_outputs(*join_trees([self]), np.ones(1), self.has_formulas, for_kernel(x), totals)
        return totals

    def with_values(self, values: Floats) -> Self:
        return replace(self, arrays=self.arrays._replace(values=np.ascontiguousarray(values)))

    def pruned(self, keep_split: Flags) -> Self:
        """Return a copy in which every node outside `keep_split` is a leaf."""
        kept = breadth_first(self.nodes, keep_split)
        nodes, (_, tests, terms, labels, values, coefficients, _) = self.nodes.take(kept), self.arrays
        for count in ("n_children", "n_tests", "missing", "n_missing"):
            nodes[count] *= keep_split[kept]
        statistics = {name: column[kept] for name, column in self.statistics.items()}
        return self.gathered(nodes, tests, terms, labels, values[kept], coefficients, statistics)


def join_trees(trees: Sequence[Tree]) -> tuple[TreeArrays, Ints]:
    """The trees' arrays concatenated, and each tree's offsets, so that one kernel call runs a whole ensemble."""
    bounds = np.cumsum([[0] * len(TreeArrays._fields), *([*map(len, tree.arrays)] for tree in trees)], axis=0)
    if len(trees) == 1:
        return trees[0].arrays, bounds
    return TreeArrays(*map(_concatenate, zip(*(tree.arrays for tree in trees), strict=True))), bounds


def _concatenate(arrays: Sequence[Records]) -> Records:
    """As plain bytes, since NumPy would compare and copy the fields of each array's records one by one."""
    dtype = arrays[0].dtype
    return np.concatenate([array.view(f"V{dtype.itemsize}") for array in arrays]).view(dtype)


def _set_offsets(start: int, owners: Records, singular: str, plural: str) -> int:
    """Set each owner's `first_` offset from the counts, and return the offset after the last."""
    counts = owners[f"n_{plural}"]
    ends = counts.cumsum() + start
    owners[f"first_{singular}"] = ends - counts
    return int(ends[-1]) if len(ends) else start


def _owned_positions(owners: Records, kind: str) -> Ints:
    """The positions of all the owners' tests, terms or labels, in the owners' order."""
    counts = owners[f"n_{kind}s"]
    shifts = owners[f"first_{kind}"] - (counts.cumsum() - counts)
    positions: Ints = shifts.repeat(counts)
    return positions + np.arange(len(positions))


@kernel
def breadth_first(nodes: Records, keep_split: Flags) -> Ints:
    """The ids of the nodes that remain when only the flagged splits are kept, in breadth-first order."""
    order, done, count = np.zeros(len(nodes), np.int64), 0, 1
    while done < count:
        node = nodes[order[done]]
        for child in range(node["first_child"], node["first_child"] + node["n_children"] * keep_split[order[done]]):
            order[count] = child
            count += 1
        done += 1
    return order[:count]


@kernel
def _build_steps(nodes: Records, tests: Records) -> Records:
    steps = np.empty(len(nodes), STEP)
    for index in range(len(nodes)):
        step = steps[index]
        step["threshold"], step["feature"], step["lower"] = np.inf, 0, index
        if nodes[index]["n_children"]:
            test, step["threshold"] = tests[nodes[index]["first_test"]], np.nan
            if test["kind"] == NUMERIC and not test["flipped"]:
                step["threshold"], step["feature"] = test["threshold"], test["feature"]
                step["lower"] = nodes[index]["first_child"]
    return steps
