"""The one tree that every learner produces: immutable, and backed by arrays in breadth-first order."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records, for_kernel
from plaintree.compiled import kernel
from plaintree.model import routing
from plaintree.model.layout import NUMERIC, OBLIQUE, STEP, TreeArrays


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
        """From records that are in order already. Their `first_` fields are filled in from the counts."""
        _number_from(1, nodes, "child", "children")
        _number_from(0, nodes, "test", "tests")
        _number_from(_number_from(0, nodes, "term", "terms"), tests, "term", "terms")
        _number_from(_number_from(0, tests, "label", "labels"), terms, "label", "labels")
        return cls(TreeArrays(nodes, tests, terms, labels, values, coefficients, _steps(nodes, tests)), statistics)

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
        """From nodes in order, which point into the other records. What no node points at is dropped."""
        tests = tests.take(_owned(nodes, "test"))
        kept_terms = np.concatenate([_owned(nodes, "term"), _owned(tests, "term")])
        terms = terms.take(kept_terms)
        labels = labels.take(np.concatenate([_owned(tests, "label"), _owned(terms, "label")]))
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
        """A feature for everything that a reader must read: each test of one feature, and each term."""
        tests = self.arrays.tests
        return np.concatenate([tests["feature"][tests["kind"] != OBLIQUE], self.arrays.terms["feature"]])

    def leaves(self, x: Floats) -> Ints:
        """Each row's leaf, or FRACTIONAL."""
        return routing.find_leaves(self.arrays, for_kernel(x))[0]

    def outputs(self, x: Floats) -> Floats:
        totals = np.zeros((len(x), self.values.shape[1]))
        bounds = np.array([[0] * len(self.arrays), [len(array) for array in self.arrays]])
        routing.add_outputs(self.arrays, bounds, np.ones(1), self.has_formulas, for_kernel(x), totals)
        return totals

    def with_values(self, values: Floats) -> Self:
        return replace(self, arrays=self.arrays._replace(values=np.ascontiguousarray(values)))

    def pruned(self, keep_split: Flags) -> Self:
        """Make a leaf of every node that is not flagged."""
        kept = breadth_first(self.nodes, keep_split)
        nodes, (_, tests, terms, labels, values, coefficients, _) = self.nodes.take(kept), self.arrays
        for count in ("n_children", "n_tests", "missing", "n_missing"):
            nodes[count] *= keep_split[kept]
        statistics = {name: column[kept] for name, column in self.statistics.items()}
        return self.gathered(nodes, tests, terms, labels, values[kept], coefficients, statistics)


def _number_from(start: int, owners: Records, one: str, many: str) -> int:
    counts = owners[f"n_{many}"]
    ends = counts.cumsum() + start
    owners[f"first_{one}"] = ends - counts
    return int(ends[-1]) if len(ends) else start


def _owned(owners: Records, kind: str) -> Ints:
    """The positions of all the owners' tests, terms or labels, in the owners' order."""
    counts = owners[f"n_{kind}s"]
    shifts = owners[f"first_{kind}"] - (counts.cumsum() - counts)
    positions: Ints = shifts.repeat(counts)
    return positions + np.arange(len(positions))


@kernel
def breadth_first(nodes: Records, keep_split: Flags) -> Ints:
    """The nodes that the root reaches through the flagged splits."""
    order, done, count = np.zeros(len(nodes), np.int64), 0, 1
    while done < count:
        node = nodes[order[done]]
        for child in range(node["first_child"], node["first_child"] + node["n_children"] * keep_split[order[done]]):
            order[count] = child
            count += 1
        done += 1
    return order[:count]


@kernel
def _steps(nodes: Records, tests: Records) -> Records:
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
