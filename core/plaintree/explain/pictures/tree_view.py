"""A tree prepared for drawing: its rule numbers, the rows and outputs at each node, and which subtrees are folded."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError
from plaintree.explain import conditions
from plaintree.model import routing
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import AVERAGE, Model, typical_outputs
from plaintree.model.node import child_ids, last_rule_ids, lineage, read_nodes
from plaintree.table.dataset import Dataset

READABLE_TIPS = 32
MAX_TIPS = 300
MAX_BRANCHES = 60
MAX_DEPTH = 100


@dataclass(eq=False)
class DrawnNode:
    """A node in the picture. One without `children` is a tip: a leaf, or a folded subtree."""

    index: int
    children: list["DrawnNode"] = field(default_factory=list)
    n_omitted: int = 0
    """How many of its smallest branches are not drawn."""

    def walk(self) -> Iterator["DrawnNode"]:
        yield self
        for child in self.children:
            yield from child.walk()


class TreeView:
    def __init__(self, model: Model, rows: Dataset | None = None, first_rule: int = 1) -> None:
        self.model, self.tree, self.rows = model, model.only_tree, rows
        self.features, self.target = model.schema.features, model.schema.target
        self.nodes, self.first_rules = read_nodes(self.tree), self.tree.rule_ids + (first_rule - 1)
        self.last_rules = last_rule_ids(self.tree, self.first_rules)

    def require(self, node: int) -> int:
        if node >= len(self.nodes):
            raise InputError.about("node", f"There is no node {node}. The ids run from 0 to {len(self.nodes) - 1}.")
        return node

    def leaf_of(self, rule: int) -> int:
        first, last = self.first_rules[0], self.last_rules[0]
        if not first <= rule <= last:
            raise InputError.about("rule", f"This tree has no rule {rule}. Its ids run from {first} to {last}.")
        return int(np.flatnonzero((self.first_rules == rule) & self.tree.is_leaf)[0])

    def path_of(self, row: Floats) -> set[int]:
        """Every node that a row reaches, whole or in part."""
        path = {0}
        for node, branch, _ in routing.trace(self.tree.arrays, row).tolist():
            children = child_ids(self.tree, node)
            if branch == FRACTIONAL:
                path.update(child for child in children if self.nodes[child].weight)
            else:
                path.add(children[branch])
        return path

    def reaching(self, node: int) -> Flags:
        """A mask of the rows that reach a node, without those that are shared among branches."""
        return np.asarray((self.first_rules[node] <= self._row_rules) & (self._row_rules <= self.last_rules[node]))

    @cached_property
    def typical(self) -> Floats | None:
        """As `typical_outputs`, but None for a tree with formulas that stores no mean outcomes."""
        is_known = not self.tree.has_formulas or AVERAGE.format(0) in self.tree.statistics
        return typical_outputs(self.model) if is_known else None

    @cached_property
    def spread(self) -> float:
        """The range of the leaves' values, which decides how many digits are shown."""
        return float(np.ptp(self.tree.values[self.tree.is_leaf]))

    @cached_property
    def _row_rules(self) -> Ints:
        assert self.rows
        leaves = self.tree.leaves(self.rows.x)
        return np.where(leaves == FRACTIONAL, 0, self.first_rules[leaves])

    def fold(self, top: int, depth: int | None, path: Set[int]) -> DrawnNode:
        """The subtree to draw: `depth` levels below `top`, or as many as stay readable. `path` is never folded."""
        root, n_tips, n_levels = DrawnNode(top), 1, 0
        level = [root]
        while level := [drawn for drawn in level if self.nodes[drawn.index].children]:
            n_tips += sum(min(len(self.nodes[drawn.index].children), MAX_BRANCHES) - 1 for drawn in level)
            is_unreadable = depth is None and n_levels and n_tips > READABLE_TIPS
            if is_unreadable or n_levels >= (MAX_DEPTH if depth is None else depth):
                level, depth = [drawn for drawn in level if drawn.index in path], 0
            elif n_tips > MAX_TIPS:
                detail = f"That depth shows over {MAX_TIPS} leaves. Use {n_levels} or less, or start at a lower `node`."
                raise InputError.about("depth", detail)
            for drawn in level:
                children = child_ids(self.tree, drawn.index)
                kept = sorted(children, key=lambda child: (child not in path, -self.nodes[child].weight))[:MAX_BRANCHES]
                drawn.children = [DrawnNode(child) for child in sorted(kept)]
                drawn.n_omitted = len(children) - len(kept)
            level, n_levels = [child for drawn in level for child in drawn.children], n_levels + 1
        return root

    def branch_constraint(self, node: int) -> conditions.Constraint:
        """The constraint of the branch that leads to this node."""
        parent = int(self.tree.parents[node])
        return conditions.reaching(self.features, self.nodes[parent], child_ids(self.tree, parent).index(node))

    def narrowed_constraint(self, node: int) -> conditions.Constraint:
        """The same, without the labels and codes that an earlier branch ruled out."""
        path = self.path_constraints(node)
        constraint = conditions.after_codes(self.features, self.branch_constraint(node), path)
        possible = constraint.labels and path[constraint.subject].labels
        return replace(constraint, labels=possible) if possible else constraint

    def path_constraints(self, node: int) -> conditions.Constraints:
        merged: conditions.Constraints = {}
        for step in lineage(self.tree, node)[1:]:
            merged = conditions.narrowed(merged, self.branch_constraint(step))
        return merged

    def path_text(self, node: int) -> str:
        """The conditions from the root to this node, joined by "and"."""
        constraints = conditions.without_repeats(self.features, self.path_constraints(node))
        return " and ".join(conditions.describe(self.features, constraint).text for constraint in constraints)
