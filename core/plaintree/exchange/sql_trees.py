"""Translates a tree to SQL: its splits and terms, the rule that a row reaches, and what it adds to each output."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import assert_never

from plaintree.arrays import Floats
from plaintree.exchange.dialects import Dialect, identifier
from plaintree.exchange.query import BATCH_SIZE, Query, UniqueNames, call, lookup
from plaintree.model.layout import FRACTIONAL, OPERATORS, RATIO
from plaintree.model.node import (
    CategoricalSplit,
    MissingSplit,
    Node,
    NumericSplit,
    ObliqueSplit,
    Split,
    Term,
    last_rule_ids,
    read_nodes,
)
from plaintree.model.tree import Tree
from plaintree.table.labels import FLAG_WORDS
from plaintree.table.schema import NO_CODE, OTHER, SECONDS_IN, Between, Column, Feature, FeaturePart, Schema

MAX_OBLIQUE_TERMS = 900
"""SQLite allows an expression to be 1,000 operations deep."""
FIRST_LEVELS, LATER_LEVELS = 8, 5
"""How many levels of a tree one step descends. Before 3.46, SQLite's parser nests only about 16 CASEs."""


class Expressions:
    """Features, terms and splits in SQL. NULL stands for a missing value, and for a split that cannot decide."""

    def __init__(self, schema: Schema, used: Iterable[int], dialect: Dialect, sources: Mapping[str, str]) -> None:
        """`sources` has the expression for each column of the `used` features."""
        self._dialect, self._features = dialect, schema.features
        self._names: dict[int, str] = {}
        self.inputs: dict[str, str] = {}
        """A column for each feature. A category's holds its label, and any other a number."""
        # SQLite renames a subquery's column that is called true or false.
        origins, names = schema.origins, UniqueNames(dialect, reserved=("true", "false"))
        for index in used:
            feature, (column, part) = self._features[index], origins[index]
            wanted = f"position of {feature.name}" if feature.kind == "ordinal" else feature.name.lstrip("_")
            self._names[index] = identifier(names.claim(wanted))
            self.inputs[self._names[index]] = (
                self._duration(sources, column.between)
                if column.between
                else self._read(sources[column.name], column, part, feature)
            )

    def add_features(self, columns: Sequence[str]) -> None:
        """Columns of numbers that the query has computed become the features that follow the schema's."""
        self._names |= dict(enumerate(columns, len(self._features)))
        self._features += tuple(Feature(name=name, column=name, kind="number") for name in columns)

    def _duration(self, sources: Mapping[str, str], between: Between) -> str:
        start, end = (self._moment(sources[column.name], column) for column in (between.start, between.end))
        return f"({end} - {start}) / {self._dialect.number(SECONDS_IN[between.unit])}"

    def _moment(self, source: str, column: Column) -> str:
        return self._unless_code(source, column, self._dialect.read_moment(source, column.time_zone or "UTC"))

    def _code_key(self, source: str, column: Column) -> str:
        """What is compared with the special values."""
        if column.parts:
            return self._dialect.read_date_part(source, "date", column.time_zone or "UTC")
        number = self._dialect.read_number(source)
        if column.zero_within:
            return f"CASE WHEN abs({number}) <= {self._dialect.number(column.zero_within)} THEN 0 ELSE {number} END"
        return number

    def _unless_code(self, source: str, column: Column, value: str) -> str:
        codes = ", ".join(map(self._dialect.number, column.special))
        return f"CASE WHEN {self._code_key(source, column)} NOT IN ({codes}) THEN {value} END" if codes else value

    def _read(self, source: str, column: Column, part: FeaturePart | None, feature: Feature) -> str:
        dialect = self._dialect
        if feature.holds_codes:
            key, pairs = self._code_key(source, column), zip(column.special, column.codes, strict=True)
            cases = " ".join(f"WHEN {dialect.number(code)} THEN {dialect.text(label)}" for code, label in pairs)
            return f"CASE WHEN {key} IS NOT NULL THEN CASE {key} {cases} ELSE {dialect.text(NO_CODE)} END END"
        if part:
            value = self._unless_code(source, column, dialect.read_date_part(source, part, column.time_zone or "UTC"))
            return lookup(value, dict(enumerate(map(dialect.text, feature.levels)))) if feature.levels else value
        if column.type == "number":
            return self._unless_code(source, column, dialect.read_number(source))
        if column.numbered:
            number, listed = dialect.read_number(source), ", ".join(column.levels[:-1]) or "NULL"
            own = f"WHEN {number} IN ({listed}) THEN CAST(CAST({number} AS BIGINT) AS TEXT)"
            return f"CASE {own} WHEN {number} IS NOT NULL THEN {dialect.text(OTHER)} END"
        text = f"{dialect.read_label(source)} COLLATE {dialect.exact_collation}"
        if column.type == "boolean":
            no, yes = (f"lower({text}) IN ({self._listed(words)})" for words in zip(*FLAG_WORDS, strict=True))
            return f"CASE WHEN {no} THEN 'false' WHEN {yes} THEN 'true' END"
        if column.type == "ordinal":
            return self._position(text, feature)
        return f"CASE WHEN {text} IN ({self._listed(feature.levels)}) THEN {text} END"

    def _listed(self, labels: Iterable[str]) -> str:
        return ", ".join(map(self._dialect.text, labels))

    def _position(self, label: str, feature: Feature) -> str:
        text, number = self._dialect.text, self._dialect.number
        cases = (f"WHEN {text(level)} THEN {number(i)}" for i, level in enumerate(feature.levels))
        return f"CASE {label} {' '.join(cases)} END"

    def _number(self, index: int) -> str:
        feature = self._features[index]
        return self._position(self._names[index], feature) if feature.kind == "category" else self._names[index]

    def _in_levels(self, index: int, codes: Iterable[int]) -> str:
        feature = self._features[index]
        labels = (self._dialect.text(feature.levels[c]) if feature.kind == "category" else str(c) for c in codes)
        return f"{self._names[index]} IN ({', '.join(labels)})"

    def term(self, term: Term) -> str:
        """What the term's coefficient multiplies."""
        number = self._dialect.number
        if term.labels:
            among, known = self._in_levels(term.feature, term.labels), f"{self._names[term.feature]} IS NOT NULL"
            value = f"CASE WHEN {among} THEN {number(1)} WHEN {known} THEN {number(0)} END"
        else:
            value = self._number(term.feature)
            if term.operator:
                second = self._number(term.second)
                second = f"NULLIF({second}, 0)" if term.operator == RATIO else second
                value = f"({value} {OPERATORS[term.operator]} {second})"
            bounds = [(sign, number(at)) for sign, at in (("<", term.low), (">", term.high)) if math.isfinite(at)]
            if bounds:  # Not GREATEST and LEAST, which in PostgreSQL ignore a NULL.
                value = f"CASE {''.join(f'WHEN {value} {sign} {at} THEN {at} ' for sign, at in bounds)}ELSE {value} END"
        value = value if math.isnan(term.missing) else f"COALESCE({value}, {number(term.missing)})"
        return f"({value} - {number(term.origin)})" if term.origin else value

    def branch_values(self, node: Node) -> list[str]:
        """What `branch` gives for each child. Of two, the first is true, so that a threshold reads as in the rules."""
        count = len(node.children)
        return [self._dialect.true, self._dialect.false] if count == 2 else [str(branch) for branch in range(count)]

    def branch(self, node: Node) -> str:
        """Which child a row goes to; NULL if it is split among them."""
        values = self.branch_values(node)
        fallback = [] if node.missing == FRACTIONAL else [values[node.missing]]
        return call("COALESCE", [*(self._test(test, values) for test in node.tests), *fallback])

    def _test(self, test: Split, values: list[str]) -> str:
        number = self._dialect.number
        match test:
            case NumericSplit():
                return f"{self._number(test.feature)} {'>' if test.flipped else '<='} {number(test.threshold)}"
            case MissingSplit():
                return f"{self._names[test.feature]} IS NOT NULL"
            case ObliqueSplit():
                if len(test.terms) > MAX_OBLIQUE_TERMS:
                    raise self._dialect.refusal(f"a split has more than {MAX_OBLIQUE_TERMS} terms")
                total = " + ".join(f"{number(term.coefficients[0])} * {self.term(term)}" for term in test.terms)
                return f"{total} <= {number(test.threshold)}"
            case CategoricalSplit():
                groups: dict[int, list[int]] = {}
                for code, branch in test.branches.items():
                    groups.setdefault(branch, []).append(code)
                every_label = len(test.branches) == len(self._features[test.feature].levels)
                if every_label and len(values) == len(groups) == 2:
                    return self._in_levels(test.feature, groups[0])
                cases = (f"WHEN {self._in_levels(test.feature, codes)} THEN {values[k]}" for k, codes in groups.items())
                return f"CASE {' '.join(cases)} END"
        assert_never(test)


class TreeSql:
    def __init__(self, tree: Tree, name: str, query: Query, expressions: Expressions) -> None:
        self.rule = f"_rule{name}"
        """The column that `descend` fills. It is NULL for a row that is split among branches."""
        self.is_fractional = bool((tree.nodes["missing"] == FRACTIONAL).any())
        self._query, self._expressions, self._number = query, expressions, query.dialect.number
        self._nodes = read_nodes(tree)
        self._ids = {node: index for index, node in enumerate(self._nodes)}
        first_rules = tree.rule_ids
        self._first_rule = dict(zip(self._nodes, first_rules.tolist(), strict=True))
        self._last_rule = dict(zip(self._nodes, last_rule_ids(tree, first_rules).tolist(), strict=True))

    def by_rule(self, values: Sequence[str]) -> str:
        """Given a constant for each node, an expression for the constant of the row's leaf."""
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

    def _descent(self, node: Node, levels: int, below: list[Node], indent: str) -> str:
        if not node.children:
            return str(self._first_rule[node])
        if not levels:
            below.append(node)
            return str(-self._ids[node])
        branch = self._expressions.branch(node)
        results = [self._descent(child, levels - 1, below, indent + "  ") for child in node.children]
        if len(results) == 2 and node.missing != FRACTIONAL:
            return f"CASE WHEN {branch}{indent}THEN {results[0]}{indent}ELSE {results[1]} END"
        cases = zip(self._expressions.branch_values(node), results, strict=True)
        return f"CASE {branch}{''.join(f'{indent}WHEN {value} THEN {result}' for value, result in cases)} END"

    def add_outputs(self, values: Floats, weight: float, addends: dict[str, list[str]]) -> None:
        """Extend the sum of each output, in the order in which the service adds. `values` has a row for each node."""
        if self.is_fractional:
            self._add_by_shares(values, weight, addends)
            return
        for output, summands in enumerate(addends.values()):
            for node in self._nodes:
                reached = f"{self.rule} BETWEEN {self._first_rule[node]} AND {self._last_rule[node]}"
                for product in self._products(node.terms, output, weight):
                    summands.append(f"CASE WHEN {reached} THEN {product} ELSE 0 END" if self._ids[node] else product)
            if values[:, output].any():
                summands.append(self.by_rule([self._number(weight * value) for value in values[:, output]]))

    def _products(self, terms: Sequence[Term], output: int, weight: float, share: str = "") -> Iterator[str]:
        factor = ("" if weight == 1 else f"{self._number(weight)} * ") + (share and f"{share} * ")
        for term in terms:
            if coefficient := term.coefficients[output]:
                yield f"{factor}{self._expressions.term(term)} * {self._number(coefficient)}"

    def _add_by_shares(self, values: Floats, weight: float, addends: dict[str, list[str]]) -> None:
        """Level by level, a column holds the share of the row at each node. A wide level is taken in parts."""
        pending = [(self._nodes[0], self._number(1))]
        while pending:
            level, pending = pending[-BATCH_SIZE:], pending[:-BATCH_SIZE]
            columns = {}
            for node, reaching in level:
                share, branch = f"_share{self._ids[node]}", f"_branch{self._ids[node]}"
                columns[share] = reaching
                if node.children:
                    columns[branch] = self._expressions.branch(node)
                    pending += self._children(node, share, branch)
            if max(map(len, addends.values())) > BATCH_SIZE + 1:
                self._query.add_up(addends)
            self._query.step(columns | {name: " + ".join(summands) for name, summands in addends.items()})
            for output, (name, summands) in enumerate(addends.items()):
                summands[:] = [name]
                for node, _ in level:
                    share, value = f"_share{self._ids[node]}", values[self._ids[node], output]
                    summands += self._products(node.terms, output, weight, share)
                    if value and not node.children:
                        factor = "" if weight == 1 else f"{self._number(weight)} * "
                        summands.append(f"{factor}{share} * {self._number(value)}")
        self._query.add_up(addends)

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
