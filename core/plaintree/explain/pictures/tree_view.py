"""A tree prepared for drawing: its rule numbers, the rows and outputs at each node, and which subtrees are folded."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError
from plaintree.explain import conditions
from plaintree.explain.rules import last_rule_ids
from plaintree.model import routing
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import AVERAGE, Model, typical_outputs
from plaintree.model.node import lineage, read_nodes, rule_ids
from plaintree.table.dataset import Dataset

READABLE_TIPS = 32
MOST_TIPS = 300
MOST_BRANCHES = 60
DEEPEST_DRAWN = 100


@dataclass(eq=False)
class Shown:
    """A node in the picture. One without `children` is a tip: a leaf, or a folded subtree."""

    index: int
    children: list["Shown"] = field(default_factory=list)
    left_out: int = 0
    """How many of its smallest branches are not drawn."""

    def walk(self) -> Iterator["Shown"]:
        yield self
        for child in self.children:
            yield from child.walk()


class TreeView:
    def __init__(self, model: Model, rows: Dataset | None = None, first_rule: int = 1) -> None:
        self.model, self.tree, self.rows = model, model.only_tree, rows
        self.nodes, self.first_rules = read_nodes(self.tree), rule_ids(self.tree) + (first_rule - 1)
        self.last_rules = last_rule_ids(self.tree) + (first_rule - 1)

    def require(self, node: int) -> int:
        if node >= len(self.nodes):
            raise InputError.about("node", f"There is no node {node}. The ids run from 0 to {len(self.nodes) - 1}.")
        return node

    def leaf_of(self, rule: int) -> int:
        first, last = self.first_rules[0], self.last_rules[0]
        if not first <= rule <= last:
            raise InputError.about("rule", f"This tree has no rule {rule}. Its ids run from {first} to {last}.")
        return int(np.flatnonzero((self.first_rules == rule) & self.tree.is_leaf)[0])

    def lineage(self, node: int) -> list[int]:
        return lineage(self.tree, node)

    def path_of(self, row: Floats) -> set[int]:
        """Every node that a row reaches, whole or in part."""
        path = {0}
        for node, branch, _ in routing.trace(self.tree.arrays, row).tolist():
            children = self.children(node)
            path.update(
                [of for of in children if self.nodes[of].weight] if branch == FRACTIONAL else [children[branch]]
            )
        return path

    def children(self, node: int) -> range:
        first = int(self.tree.nodes[node]["first_child"])
        return range(first, first + len(self.nodes[node].children))

    def reaching(self, node: int) -> Flags:
        """Which of the rows reach a node whole."""
        return np.asarray(
            (self.first_rules[node] <= self._rules_of_rows) & (self._rules_of_rows <= self.last_rules[node])
        )

    def typical(self, node: int) -> Floats | None:
        """The model's output at a node. A formula gives each row its own, so there it is the rows' mean outcome."""
        return None if self._typical is None else self._typical[node]

    @cached_property
    def _typical(self) -> Floats | None:
        is_known = not self.tree.has_formulas or AVERAGE.format(0) in self.tree.statistics
        return typical_outputs(self.model) if is_known else None

    @cached_property
    def spread(self) -> float:
        """How far the leaves' values lie apart, which says how many digits are worth showing."""
        return float(np.ptp(self.tree.values[self.tree.is_leaf]))

    @cached_property
    def _rules_of_rows(self) -> Ints:
        assert self.rows
        leaves = self.tree.leaves(self.rows.x)
        return np.where(leaves == FRACTIONAL, 0, self.first_rules[leaves])

    def fold(self, top: int, depth: int | None, path: Set[int]) -> Shown:
        """`depth` levels below `top`, or as many as stay readable. The nodes of `path` are always unfolded."""
        root, tips, levels = Shown(top), 1, 0
        level, on_path = [root], {of for of in path if self.nodes[of].children}
        while level := [of for of in level if self.nodes[of.index].children]:
            widened = tips + sum(min(len(self.children(of.index)), MOST_BRANCHES) - 1 for of in level)
            if levels >= (DEEPEST_DRAWN if depth is None else depth) or (
                depth is None and levels and widened > READABLE_TIPS
            ):
                level, depth = [of for of in level if of.index in on_path], 0
            elif widened > MOST_TIPS:
                detail = f"That depth shows over {MOST_TIPS} leaves. Use {levels} or less, or start at a lower `node`."
                raise InputError.about("depth", detail)
            for shown in level:
                branches = self.children(shown.index)
                kept = sorted(branches, key=lambda of: (of not in path, -self.nodes[of].weight))[:MOST_BRANCHES]
                shown.children, shown.left_out = [Shown(of) for of in sorted(kept)], len(branches) - len(kept)
            level, tips, levels = [child for of in level for child in of.children], widened, levels + 1
        return root


def premise(view: TreeView, index: int) -> str:
    """All that holds of the rows at a node."""
    features = view.model.schema.features
    return " and ".join(conditions.describe(features, of).text for of in path_constraints(view, index).values())


def path_constraints(view: TreeView, index: int) -> conditions.Constraints:
    merged: conditions.Constraints = {}
    for parent, child in pairwise(view.lineage(index)):
        branch = view.children(parent).index(child)
        merged = conditions.narrowed(
            merged, conditions.reaching(view.model.schema.features, view.nodes[parent], branch)
        )
    return merged
