"""A tree's terms, as the listings of its rules and nodes show them.

Terms that several rules share are listed once, as a part with a letter: `price = 12.3 + part A`. On a page the one part
is the lines, and the texts are in the page's own amounts.
"""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from string import ascii_uppercase
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from plaintree.arrays import Floats, Ints
from plaintree.explain import summary, wording
from plaintree.explain.lines import PageView
from plaintree.model.layout import OPERATORS
from plaintree.model.model import Model
from plaintree.model.node import Node, Term, lineage
from plaintree.table.schema import Feature

_MAX_DATE_DAYS = 700_000


class FormulaTerm(BaseModel):
    text: str = Field(description="What the coefficients multiply, with its range and its value if missing.")
    subject: str = Field(description="The same without that fine print.")
    feature: str
    coefficients: list[float] = Field(description="One for each class or target; a single one in a split.")
    labels: list[str] | None = Field(default=None, description="The term is 1 for these labels and 0 for others.")
    positions: list[str] | None = Field(
        default=None, description="For ordered labels: the value is the position in this list, from 0."
    )
    low: float | None = Field(default=None, description="A lower value counts as this. A date counts days since 1970.")
    high: float | None = Field(default=None, description="A higher value counts as this.")
    missing: float | None = Field(default=None, description="What a missing value or an unseen label counts as.")
    origin: float = Field(default=0, description="Subtracted last, after `low`, `high` and `missing` have applied.")
    operator: Literal["/", "-", "*"] | None = Field(
        default=None, description="The value is `feature` joined with `second` by this. A division by 0 is missing."
    )
    second: str | None = None
    special: list[float] = Field(default=[], description="Codes of `feature` or `second` that count as missing here.")


class RuleTerm(FormulaTerm):
    """A term counted from a value within its range, so that a rule's constant is of the size of an answer."""

    span: str = Field(description="The range in words, if there is one.", examples=["10 to 510"])
    stand_in: str = Field(description="What a missing value counts as, unless that goes without saying.")


def describe_term(features: Sequence[Feature], term: Term) -> FormulaTerm:
    feature, remarks, subject = (
        features[term.feature],
        wording.term_conditions(term),
        wording.term_subject(features, term),
    )
    low, high, missing = (value if math.isfinite(value) else None for value in (term.low, term.high, term.missing))
    remarks += [f"then less {wording.exact(term.origin)}"] if term.origin else []
    named = [term.feature, term.second] if term.operator else [term.feature]
    return FormulaTerm(
        text=subject + (f" ({'; '.join(remarks)})" if remarks else ""),
        subject=subject,
        feature=wording.plain_name(feature),
        coefficients=list(term.coefficients),
        labels=[feature.levels[code] for code in term.labels] or None,
        positions=list(feature.levels) if feature.kind == "ordinal" and not term.labels else None,
        low=low,
        high=high,
        missing=missing,
        origin=term.origin,
        operator=OPERATORS[term.operator] or None,
        second=features[term.second].name if term.operator else None,
        special=[code for index in named if not features[index].holds_codes for code in features[index].special],
    )


def rule_term(features: Sequence[Feature], term: Term, origin: float) -> RuleTerm:
    feature, described = features[term.feature], describe_term(features, term)
    subject, span, stand_in = described.subject, "", ""
    if term.labels:
        stand_in = wording.exact(term.missing) if term.missing else ""
    elif not wording.is_missing_indicator(term):
        values = origin, term.low, term.high, term.missing
        are_days = not term.operator and all(value % 1 == 0 and abs(value) < _MAX_DATE_DAYS for value in values)
        are_dates = feature.kind == "date" and are_days
        since, low, high, stand_in = (
            wording.value_text(feature, value) if are_dates else wording.exact(value) for value in values
        )
        span = f"{low} to {high}"
        if are_dates:
            subject = f"(days from {since} to {feature.name})"
        elif origin:
            subject = f"({wording.sum_text([(1, subject), (-origin, '')])})"
    remark = _remark(span, stand_in)
    text = f"{subject} ({remark})" if remark else subject
    fields = described.model_dump() | {"text": text, "subject": subject, "origin": origin}
    return RuleTerm(**fields, span=span, stand_in=stand_in)


def _decimal(number: float) -> Decimal:
    return Decimal(wording.exact(number))


def _remark(span: str, stand_in: str) -> str:
    return "; ".join(filter(None, [span and f"value held within {span}", stand_in and f"{stand_in} if missing"]))


class FormulaPart(BaseModel):
    """Terms that the rules which name this part add up."""

    name: str = Field(examples=["A"])
    node: int = Field(description="The id of its node in the tree's listing.")
    rules: list[int] = Field(description="The rules that add it.")
    terms: list[RuleTerm]
    lines: list[str] = Field(description="The part as a table, for a font of fixed width.")


class RuleFormula(BaseModel):
    """A rule's score for each output: the constant, plus the parts, plus the terms. The listing's `link` follows."""

    constant: list[float] = Field(description="For each of the listing's `outputs`, the sum when every term is 0.")
    parts: list[str]
    terms: list[RuleTerm] = Field(description="Those of this rule alone.")


class TreeFormulas:
    """The formulas of one tree. For classes they give log-odds, and otherwise the targets or their logarithms."""

    def __init__(self, model: Model, nodes: Sequence[Node], first_rules: Ints, last_rules: Ints) -> None:
        self._tree, self._nodes, self._first_rules, self._last_rules = model.only_tree, nodes, first_rules, last_rules
        self._features, self._target = model.schema.features, model.schema.target
        self._is_points = self._target.kind == "classes"
        self.outputs = model.label_texts[0] if self._is_points else list(self._target.names)
        self._page = PageView(model) if model.is_page else None
        self._terms = [term for node in nodes for term in node.terms]
        # A reference class, whose points are always 0, is not shown.
        sizes = np.abs([*self._tree.values[self._tree.is_leaf], *self._tree.arrays.coefficients]).sum(axis=0)
        self.shown_outputs = [k for k, size in enumerate(sizes) if size or not self._is_points or not sizes.any()]
        part_nodes = [
            index
            for index in np.argsort(first_rules, kind="stable").tolist()
            if nodes[index].terms and (nodes[index].children or len(self.shown_outputs) > 1 or index == 0)
        ]
        self._part_names = {index: ascii_uppercase[i % 26] + str(i // 26 or "") for i, index in enumerate(part_nodes)}

    def _origin(self, term: Term) -> float:
        return term.origin if self._page or term.labels else term.low

    def _rule_terms(self, terms: Sequence[Term]) -> list[RuleTerm]:
        return [rule_term(self._features, term, self._origin(term)) for term in terms]

    def _constants(self, leaf: int) -> list[float]:
        """Move each term's origin into the constants: `3 + 0.5 × age` becomes `12 + 0.5 × (age - 18)`.

        Decimal arithmetic keeps rounding errors out of the printed numbers.
        """
        totals = [_decimal(value) for value in self._nodes[leaf].value]
        for term in (term for index in lineage(self._tree, leaf) for term in self._nodes[index].terms):
            origin = _decimal(self._origin(term) - term.origin)
            totals = [total + origin * _decimal(slope) for total, slope in zip(totals, term.coefficients, strict=True)]
        return [float(total) for total in totals]

    def formula(self, leaf: int) -> RuleFormula:
        return RuleFormula(
            constant=self._constants(leaf),
            parts=[self._part_names[index] for index in lineage(self._tree, leaf) if index in self._part_names],
            terms=self._rule_terms(() if leaf in self._part_names else self._nodes[leaf].terms),
        )

    def conclusion(self, leaf: int) -> str:
        """Such as `price = 12.3 + part A + 0.5 × (age - 1) (value held within 1 to 14; 7 if missing)`."""
        if page := self._page:
            subject = f" for {wording.quoted(page.outputs[0])}" if self._is_points and len(page.outputs) == 1 else ""
            verb = "multiply by" if page.combine == "product" else "add"
            return f"start from {page.start_phrase(page.starts[leaf])}{subject} and {verb} the lines"
        formula = self.formula(leaf)
        names = [self.outputs[k] for k in self.shown_outputs]
        text = f"points for {_tuple_text(list(map(wording.quoted, names)))}" if self._is_points else _tuple_text(names)
        text += " = " + _tuple_text([wording.exact(formula.constant[k]) for k in self.shown_outputs])
        text += "".join(f" + part {name}" for name in formula.parts)
        for term in formula.terms:
            coefficient = term.coefficients[self.shown_outputs[0]]
            text += f" {'-' if coefficient < 0 else '+'} {wording.exact(abs(coefficient))} × {term.text}"
        return text

    def average_text(self, averages: Floats, scales: Floats) -> str:
        """The mean outcome of a rule's training rows, such as `average 5.2` or `71% yes`."""
        if not self._is_points:
            return f"{self._target.statistic} " + _tuple_text(
                [wording.approximate(*pair) for pair in zip(averages, scales, strict=True)]
            )
        k = self.shown_outputs[0] if len(self.shown_outputs) == 1 else int(averages.argmax())
        return f"{wording.percent(averages[k])} {wording.quoted(self.outputs[k])}"

    def notes(self) -> Iterator[str]:
        if self._page:
            yield from self._page.steps[1:]
            return
        numeric_terms = [term for term in self._terms if not term.labels and not wording.is_missing_indicator(term)]
        if numeric_terms:
            yield (
                "A value outside a term's range counts as the nearer end of that range, before anything is "
                "subtracted. So no formula is extrapolated beyond what training saw."
            )
        if len(numeric_terms) < len(self._terms):
            yield (
                "A statement in square brackets counts 1 if it is true, and else 0. A missing label counts 0, even in "
                "“is not” and “is none of”, unless the term says otherwise."
            )
        for index in sorted({term.feature for term in numeric_terms if self._features[term.feature].levels}):
            yield wording.positions_note(self._features[index])
        if self._is_points:
            yield self._link_note()

    def _link_note(self) -> str:
        if len(self.outputs) == 2 and len(self.shown_outputs) == 1:
            return (
                f"The chance that {self._target.names[0]} is {wording.quoted(self.outputs[self.shown_outputs[0]])} is "
                "1 / (1 + exp(-points)): -4 points give 2%, -2 give 12%, 0 give 50%, 2 give 88% and 4 give 98%."
            )
        others = [wording.quoted(name) for k, name in enumerate(self.outputs) if k not in self.shown_outputs]
        text = "A class's chance is exp(its points), divided by the sum of these over all classes."
        return text + (f" The points for {' and '.join(others)} are always 0." if others else "")

    def parts(self) -> Iterator[FormulaPart]:
        for node, name in self._part_names.items():
            terms, first, last = (
                self._rule_terms(self._nodes[node].terms),
                self._first_rules[node],
                self._last_rules[node],
            )
            if page := self._page:
                table = summary.format_lines([line.model_dump() for line in page.lines], page.outputs)
                lines = ["The lines, for every rule:", *(f"  {row}".rstrip() for row in table)]
            else:
                scope = "every rule" if node == 0 else f"rule {first}" if first == last else f"rules {first} to {last}"
                lines = [f"Part {name}, added in {scope}:", *self._table(terms)]
            yield FormulaPart(name=name, node=node, rules=list(range(first, last + 1)), terms=terms, lines=lines)

    def _table(self, terms: Sequence[RuleTerm]) -> list[str]:
        rows = [[*(self.outputs[k] for k in self.shown_outputs), "", ""]] if len(self.shown_outputs) > 1 else []
        for term in terms:
            numbers = [term.coefficients[k] for k in self.shown_outputs]
            signed = [("+" if number > 0 else "") + wording.exact(number) for number in numbers]
            rows.append([*signed, f"× {term.subject}", _remark(term.span, term.stand_in)])
        widths = [max(len(row[k]) for row in rows) for k in range(len(self.shown_outputs))]
        subject_width = max((len(row[-2]) for row in rows if row[-1]), default=0)
        return [
            f"  {'  '.join(map(str.rjust, row, widths))} {row[-2]:{subject_width}}  {row[-1]}".rstrip() for row in rows
        ]


def _tuple_text(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"({', '.join(items)})"
