"""A tree in SQL: the rule that a row comes to, and what the tree adds to each output."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from plaintree.arrays import Floats
from plaintree.exchange.query import AT_ONCE, Query, lookup
from plaintree.exchange.sql_expressions import Expressions
from plaintree.explain.rules import last_rule_ids, rule_ids
from plaintree.model.layout import FRACTIONAL
from plaintree.model.node import Node, Term, read_nodes
from plaintree.model.tree import Tree

FIRST_LEVELS, LATER_LEVELS = 8, 5
"""How many levels of a tree one step descends. Before 3.46, SQLite's parser nests only about 16 CASEs."""


class TreeSql:
    def __init__(self, tree: Tree, name: str, query: Query, expressions: Expressions) -> None:
        self.rule = f"_rule{name}"
        """The column that `descend` fills. It is NULL for a row that is shared among branches."""
        self.spreads = bool((tree.nodes["missing"] == FRACTIONAL).any())
        self._query, self._expressions, self._number = query, expressions, query.dialect.number
        self._nodes = read_nodes(tree)
        self._ids = {node: index for index, node in enumerate(self._nodes)}
        self._first_rule = dict(zip(self._nodes, rule_ids(tree).tolist(), strict=True))
        self._last_rule = dict(zip(self._nodes, last_rule_ids(tree).tolist(), strict=True))

    def by_rule(self, values: Sequence[str]) -> str:
        """Of a constant for each node, that of the row's leaf."""
        pairs = zip(self._nodes, values, strict=True)
        return lookup(self.rule, {self._first_rule[node]: value for node, value in pairs if not node.children})

    def descents(self) -> Iterator[str]:
        """Successive values of the rule's column. Until a row is at a leaf, it holds its node's id, negated."""
        below: list[Node] = []
        yield self._descent(self._nodes[0], FIRST_LEVELS, below, "\n      ")
        while below:
            starts, below = below, []
            cases = {-self._ids[node]: self._descent(node, LATER_LEVELS, below, "\n        ") for node in starts}
            yield lookup(self.rule, cases, self.rule)

    def _descent(self, node: Node, levels: int, below: list[Node], margin: str) -> str:
        if not node.children:
            return str(self._first_rule[node])
        if not levels:
            below.append(node)
            return str(-self._ids[node])
        branch = self._expressions.branch(node)
        results = [self._descent(child, levels - 1, below, margin + "  ") for child in node.children]
        if len(results) == 2 and node.missing != FRACTIONAL:
            return f"CASE WHEN {branch}{margin}THEN {results[0]}{margin}ELSE {results[1]} END"
        cases = zip(self._expressions.branch_values(node), results, strict=True)
        return f"CASE {branch}{''.join(f'{margin}WHEN {value} THEN {result}' for value, result in cases)} END"

    def add_outputs(self, values: Floats, weight: float, addends: dict[str, list[str]]) -> None:
        """Extend the sum of each output, in the order in which the service adds. `values` has a row for each node."""
        if self.spreads:
            self._add_by_shares(values, weight, addends)
            return
        for output, of in enumerate(addends.values()):
            for node in self._nodes:
                reached = f"{self.rule} BETWEEN {self._first_rule[node]} AND {self._last_rule[node]}"
                for product in self._products(node.terms, output, weight):
                    of.append(f"CASE WHEN {reached} THEN {product} ELSE 0 END" if self._ids[node] else product)
            if values[:, output].any():
                of.append(self.by_rule([self._number(weight * value) for value in values[:, output]]))

    def _products(self, terms: Sequence[Term], output: int, weight: float, share: str = "") -> Iterator[str]:
        factor = ("" if weight == 1 else f"{self._number(weight)} * ") + (share and f"{share} * ")
        for term in terms:
            if coefficient := term.coefficients[output]:
                yield f"{factor}{self._expressions.term(term)} * {self._number(coefficient)}"

    def _add_by_shares(self, values: Floats, weight: float, addends: dict[str, list[str]]) -> None:
        """Level by level, a column holds the share of the row at each node. A wide level is taken in parts."""
        pending = [(self._nodes[0], self._number(1))]
        while pending:
            level, pending = pending[-AT_ONCE:], pending[:-AT_ONCE]
            columns = {}
            for node, reaching in level:
                share, branch = f"_share{self._ids[node]}", f"_branch{self._ids[node]}"
                columns[share] = reaching
                if node.children:
                    columns[branch] = self._expressions.branch(node)
                    pending += self._children(node, share, branch)
            self._query.step(columns | {name: " + ".join(of) for name, of in self._short(addends).items()})
            for output, (name, of) in enumerate(addends.items()):
                of[:] = [name]
                for node, _ in level:
                    share, value = f"_share{self._ids[node]}", values[self._ids[node], output]
                    of += self._products(node.terms, output, weight, share)
                    if value and not node.children:
                        factor = "" if weight == 1 else f"{self._number(weight)} * "
                        of.append(f"{factor}{share} * {self._number(value)}")
        self._settle(addends)

    def _short(self, addends: dict[str, list[str]]) -> dict[str, list[str]]:
        if max(map(len, addends.values())) > AT_ONCE + 1:
            self._settle(addends)
        return addends

    def _settle(self, addends: dict[str, list[str]]) -> None:
        addends |= {name: [name] for name in self._query.sums(addends)}

    def _children(self, node: Node, share: str, branch: str) -> Iterator[tuple[Node, str]]:
        total = 0.0
        for child in node.children:
            total += child.weight
        for child, value in zip(node.children, self._expressions.branch_values(node), strict=True):
            part = f"{share} * {self._number(child.weight)} / {self._number(total)}"
            shared = f" WHEN {branch} IS NULL THEN {part}" if node.missing == FRACTIONAL else ""
            yield child, f"CASE WHEN {branch} = {value} THEN {share}{shared} ELSE {self._number(0)} END"


def descend(query: Query, trees: Sequence[TreeSql]) -> None:
    """Fill each tree's column `rule`."""
    for values in zip_longest(*(tree.descents() for tree in trees)):
        query.step({tree.rule: value for tree, value in zip(trees, values, strict=True) if value})
