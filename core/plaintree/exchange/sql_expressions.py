"""Features, terms and splits as SQL expressions. NULL stands for a missing value, and for a test that cannot decide."""

import math
from collections.abc import Iterable, Mapping
from typing import assert_never

from plaintree.exchange.dialects import Dialect, identifier
from plaintree.exchange.query import Names, call, lookup
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, ObliqueSplit, Split, Term
from plaintree.table.features import Feature
from plaintree.table.labels import FLAG_WORDS
from plaintree.table.schema import SECONDS_IN, Between, Column, DatePart

MAX_LINEAR_TERMS = 900
"""SQLite allows an expression to be 1,000 operations deep."""


class Expressions:
    def __init__(self, model: Model, dialect: Dialect, sources: Mapping[str, str]) -> None:
        """`sources` has the expression for each column that the model uses."""
        self._dialect, self._features = dialect, model.schema.features
        self._names: dict[int, str] = {}
        self.inputs: dict[str, str] = {}
        """A column for each feature. A category's holds its label, and any other a number."""
        # SQLite renames a subquery's column that is called true or false.
        origins, names = model.schema.origins, Names(dialect, reserved=("true", "false"))
        for index in model.used_features:
            feature, (column, part) = self._features[index], origins[index]
            wanted = f"position of {feature.name}" if feature.kind == "ordinal" else feature.name.lstrip("_")
            self._names[index] = identifier(names.claim(wanted))
            self.inputs[self._names[index]] = (
                self._duration(sources, column.between)
                if column.between
                else self._read(sources[column.name], column, part, feature)
            )

    def _duration(self, sources: Mapping[str, str], between: Between) -> str:
        start, end = (
            self._dialect.read_moment(sources[of.name], of.time_zone or "UTC") for of in (between.start, between.end)
        )
        return f"({end} - {start}) / {self._dialect.number(SECONDS_IN[between.unit])}"

    def _read(self, source: str, column: Column, part: DatePart | None, feature: Feature) -> str:
        dialect = self._dialect
        if part:
            value = dialect.read_date_part(source, part, column.time_zone or "UTC")
            return lookup(value, dict(enumerate(map(dialect.text, feature.levels)))) if feature.levels else value
        if column.type == "number":
            return dialect.read_number(source)
        text = f"CAST({source} AS TEXT) COLLATE {dialect.exact_collation}"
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
        return (
            f"CASE {label} {' '.join(f'WHEN {text(of)} THEN {number(i)}' for i, of in enumerate(feature.levels))} END"
        )

    def _number(self, index: int) -> str:
        feature = self._features[index]
        return self._position(self._names[index], feature) if feature.kind == "category" else self._names[index]

    def _among(self, index: int, codes: Iterable[int]) -> str:
        feature = self._features[index]
        labels = (self._dialect.text(feature.levels[c]) if feature.kind == "category" else str(c) for c in codes)
        return f"{self._names[index]} IN ({', '.join(labels)})"

    def term(self, term: Term) -> str:
        """What the term's coefficient multiplies."""
        number = self._dialect.number
        if term.labels:
            among = self._among(term.feature, term.labels)
            value = (
                f"CASE WHEN {among} THEN {number(1)} WHEN {self._names[term.feature]} IS NOT NULL THEN {number(0)} END"
            )
        else:
            value = self._number(term.feature)
            bounds = [(sign, number(at)) for sign, at in (("<", term.low), (">", term.high)) if math.isfinite(at)]
            if bounds:  # Not GREATEST and LEAST, which in PostgreSQL pass over a NULL.
                value = f"CASE {''.join(f'WHEN {value} {sign} {at} THEN {at} ' for sign, at in bounds)}ELSE {value} END"
        return value if math.isnan(term.missing) else f"COALESCE({value}, {number(term.missing)})"

    def branch_values(self, node: Node) -> list[str]:
        """What `branch` gives for each child. Of two, the first is true, so that a threshold reads as in the rules."""
        count = len(node.children)
        return [self._dialect.true, self._dialect.false] if count == 2 else [str(branch) for branch in range(count)]

    def branch(self, node: Node) -> str:
        """Which child a row goes to; NULL if it is shared among them."""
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
                if len(test.terms) > MAX_LINEAR_TERMS:
                    raise self._dialect.refusal(f"a split has more than {MAX_LINEAR_TERMS} terms")
                total = " + ".join(f"{number(term.coefficients[0])} * {self.term(term)}" for term in test.terms)
                return f"{total} <= {number(test.threshold)}"
            case CategoricalSplit():
                groups: dict[int, list[int]] = {}
                for code, branch in test.branches.items():
                    groups.setdefault(branch, []).append(code)
                every_label = len(test.branches) == len(self._features[test.feature].levels)
                if every_label and len(values) == len(groups) == 2:
                    return self._among(test.feature, groups[0])
                cases = (f"WHEN {self._among(test.feature, of)} THEN {values[branch]}" for branch, of in groups.items())
                return f"CASE {' '.join(cases)} END"
        assert_never(test)
