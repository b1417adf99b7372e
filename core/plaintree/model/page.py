"""A model as a page: each rule gives a start, and each line an amount. Converts between that and a tree's terms.

A line's knots become one clipped term for each slope, its groups one term each, and its amount for a missing value one
more. Each slope has as its origin a value at which the line is 0, so the terms add up to the line's own amount and the
leaves hold the rules' own starts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Records
from plaintree.errors import InputError
from plaintree.model.layout import ALONE, DIFFERENCE, OBLIQUE, OPERATORS, RATIO
from plaintree.model.model import Link, Model
from plaintree.model.node import Term, build_tree, read_nodes
from plaintree.table.schema import DATE_RANGE, Schema

PageCombine: TypeAlias = Literal["sum", "product", "points"]

DOUBLING = 20
"""So many points double the odds."""
POINT = math.log(2) / DOUBLING
"""One point in log-odds."""
COMBINES: dict[Link, PageCombine] = {"identity": "sum", "normalize": "sum", "exp": "product", "softmax": "points"}
EXACT_DIGITS = 12
"""Further digits of an amount that was read from terms are rounding error."""


class Subject(NamedTuple):
    """What a line is of: one feature, or two joined by an operator."""

    feature: int
    operator: int = ALONE
    second: int = 0

    def values(self, x: Floats) -> Floats:
        """As `routing.term_value` computes them."""
        first = x[:, self.feature]
        if self.operator == ALONE:
            return first
        second = x[:, self.second]
        with np.errstate(all="ignore"):
            if self.operator == RATIO:
                return np.where(second != 0, first / second, np.nan)
            return np.asarray(first - second if self.operator == DIFFERENCE else first * second)


class Group(NamedTuple):
    codes: tuple[int, ...]
    """Positions in the feature's levels or, for a number, in its special values."""
    amounts: Floats


@dataclass(frozen=True, eq=False)
class Line:
    """Amounts are scores, one for each output. `shown` turns them into what the page prints."""

    subject: Subject
    knots: Floats
    """Rising. Empty for labels, ordinal ones too."""
    amounts: Floats
    """(knots, outputs)"""
    groups: Sequence[Group]
    """Together they hold every label, or every special value."""
    missing: Floats
    gain: float = 0.0
    """The loss that the line saves, which orders the page."""

    @property
    def entries(self) -> Floats:
        """(entries, outputs): the amounts of the knots, of the groups and of a missing value."""
        return np.vstack([self.amounts, *(own for _, own in self.groups), self.missing])

    def with_entries(self, entries: Floats) -> "Line":
        groups = [Group(codes, own) for (codes, _), own in zip(self.groups, entries[len(self.knots) : -1], strict=True)]
        return replace(self, amounts=entries[: len(self.knots)], groups=groups, missing=entries[-1])

    @property
    def basis(self) -> "Line":
        """A line with an output for each entry, whose scores say how much of that entry's amount a row takes."""
        return self.with_entries(np.eye(len(self.knots) + len(self.groups) + 1))

    @property
    def ungrouped(self) -> "Line":
        """With a group for each label or code, in their order."""
        by_code = {code: own for codes, own in self.groups for code in codes}
        return replace(self, groups=[Group((code,), by_code[code]) for code in sorted(by_code)])

    def scores(self, schema: Schema, x: Floats) -> Floats:
        """(rows, outputs): each row's amount."""
        values = self.subject.values(x)
        scores = np.tile(self.missing, (len(x), 1))
        if len(self.knots):
            known = ~np.isnan(values)
            for k, amounts in enumerate(self.amounts.T):
                scores[known, k] = np.interp(values[known], self.knots, amounts)
        for group in self.groups:
            scores[self.rows_in(schema, x, group.codes)] = group.amounts
        return scores

    def rows_in(self, schema: Schema, x: Floats, codes: Sequence[int]) -> Flags:
        return np.isin(x[:, _label_feature(schema, self.subject)], codes)

    def lacks_value(self, schema: Schema, x: Floats) -> Flags:
        """The rows that take the amount for a missing value."""
        has_code = self.rows_in(schema, x, [code for group in self.groups for code in group.codes])
        return np.asarray(np.isnan(self.subject.values(x)) & ~has_code)

    def typical_scores(self, schema: Schema, x: Floats, weights: Floats) -> Floats:
        """The amount at the median, or at the commonest label."""
        values = self.subject.values(x)
        if not len(known := np.flatnonzero(~np.isnan(values))):
            return 0 * self.missing
        if len(self.knots) or schema.features[self.subject.feature].kind == "ordinal":
            typical = float(np.quantile(values[known], 0.5, weights=weights[known], method="inverted_cdf"))
        else:
            typical = float(np.bincount(values[known].astype(np.int64), weights[known]).argmax())
        return np.asarray(self.scores(schema, x[[np.argmax(values == typical)]])[0])


@dataclass(frozen=True, eq=False)
class Page:
    combine: PageCombine
    starts: Floats
    """(nodes, outputs), as scores. Only the leaves' are used."""
    lines: Sequence[Line]
    """The most important first."""


def shown(combine: PageCombine, scores: Floats) -> Floats:
    """Scores as points, factors or amounts in the target's unit."""
    amounts = scores / POINT if combine == "points" else np.exp(scores) if combine == "product" else scores
    return np.array([float(f"{amount:.{EXACT_DIGITS}g}") + 0.0 for amount in amounts.ravel()]).reshape(amounts.shape)


def as_scores(combine: PageCombine, amounts: Floats) -> Floats:
    """The inverse of `shown`."""
    return amounts * POINT if combine == "points" else np.log(amounts) if combine == "product" else amounts


def subject_of(schema: Schema, feature: int, operator: int = ALONE, second: int = 0) -> Subject:
    """What a term or a split is about. A number's special codes belong to the number."""
    return Subject(feature, operator, second) if operator else Subject(schema.owners[feature])


def term_subjects(schema: Schema, terms: Records) -> list[Subject]:
    return [subject_of(schema, *fields) for fields in terms[["feature", "operator", "second"]].tolist()]


def used_subjects(model: Model) -> list[Subject]:
    """All that the splits and terms are about, in the schema's order. Contributions and reasons name these."""
    schema, pairs, counts = model.schema, [], np.zeros(len(model.schema.features), np.int64)
    for _, tests, terms, *_ in (tree.arrays for tree in model.trees):
        alone = terms["operator"] == ALONE
        named = np.concatenate([tests["feature"][tests["kind"] != OBLIQUE], terms["feature"][alone]])
        counts += np.bincount(named, minlength=len(counts))
        pairs += term_subjects(schema, terms[~alone])
    return sorted({*pairs, *(subject_of(schema, feature) for feature in np.flatnonzero(counts).tolist())})


def line_name(schema: Schema, subject: Subject) -> str:
    """As the page prints it, such as `Amount / Price`. It is unique within a schema."""
    name = schema.features[subject.feature].name
    if subject.operator:
        name += f" {OPERATORS[subject.operator].replace('*', '×')} {schema.features[subject.second].name}"
        while any(feature.name == name for feature in schema.features):
            name = f"({name})"
    return name


def has_page(model: Model) -> bool:
    return len(model.trees) == 1 and not model.only_tree.nodes["n_terms"][1:].any()


def read_page(model: Model) -> Page:
    tree = model.only_tree
    if not has_page(model):
        raise InputError(
            "This model has terms that hold only for some of its rules, so it cannot be set out as a page. Read its "
            "rules, or fit it again."
        )
    by_subject: dict[Subject, list[Term]] = {}
    for term in read_nodes(tree)[0].terms if tree.has_formulas else ():
        by_subject.setdefault(subject_of(model.schema, term.feature, term.operator, term.second), []).append(term)
    starts, lines = model.linked(tree.values) if model.link == "normalize" else tree.values, []
    for subject, terms in by_subject.items():
        # Terms that were not written as a page have no typical value, so their line is 0 at its training average.
        average = np.sum([np.multiply(term.coefficients, term.centre * (not model.is_page)) for term in terms], axis=0)
        lines.append(_read_line(model.schema, subject, terms, average))
        starts = starts + average
    return Page(COMBINES[model.link], starts, sorted(lines, key=lambda line: -line.gain))


def _label_feature(schema: Schema, subject: Subject) -> int:
    return subject.feature if subject.operator else schema.code_feature(subject.feature) or subject.feature


def _read_line(schema: Schema, subject: Subject, terms: Sequence[Term], average: Floats) -> Line:
    """Add up the terms at each knot, at each label or special code, and at a missing value."""
    feature, label_feature = schema.features[subject.feature], _label_feature(schema, subject)
    has_codes, knots = label_feature != subject.feature, np.empty(0)
    n_labels = 0 if subject.operator else len(schema.features[label_feature].levels) - has_codes
    if subject.operator or not feature.levels:
        sloped = [end for term in terms if not term.labels and term.low < term.high for end in (term.low, term.high)]
        knots = np.unique(sloped or [0.0])
        if feature.kind == "date" and not subject.operator:  # Days are whole, so this changes no row's amount.
            knots = np.unique(np.clip([np.floor(knots), np.ceil(knots)], *DATE_RANGE))
    labels = np.array([*[n_labels] * len(knots), *range(n_labels), math.nan])
    values = np.array([*knots, *[math.nan] * (n_labels + 1)]) if len(knots) else labels
    cells = np.array([term_values(term, values if term.feature == subject.feature else labels) for term in terms])
    coefficients = np.array([term.coefficients for term in terms])
    amounts = cells.T @ coefficients - average
    amounts[np.abs(amounts) <= 10.0**-EXACT_DIGITS * (np.abs(cells.T) @ np.abs(coefficients))] = 0.0
    groups: dict[tuple[float, ...], list[int]] = {}
    for code, own in enumerate(amounts[len(knots) : -1].tolist()):
        groups.setdefault(tuple(own), []).append(code)
    listed = [Group(tuple(codes), np.array(own)) for own, codes in groups.items()]
    return Line(subject, knots, amounts[: len(knots)], listed, amounts[-1], sum(term.gain for term in terms))


def term_values(term: Term, values: Floats) -> Floats:
    known = np.isin(values, term.labels) if term.labels else values.clip(term.low, term.high)
    return np.asarray(np.where(np.isnan(values), term.missing, known) - term.origin)


def page_model(model: Model, page: Page, x: Floats, weights: Floats) -> Model:
    """The model's rules with this page's starts and lines. A number's line must be 0 somewhere.

    `x` and `weights` are the training rows, from whose means contributions are measured.
    """
    nodes, terms = read_nodes(model.only_tree), []
    for node, start in zip(nodes, page.starts, strict=True):
        node.value = start
    for line in page.lines:
        own = _line_terms(model.schema, line)
        for term in own:
            values = Subject(term.feature, term.operator, term.second).values(x)
            centre = float(np.average(term_values(term, values), weights=weights))
            terms.append(replace(term, centre=centre, gain=line.gain / len(own)))
    nodes[0].terms = terms
    return replace(model, trees=[build_tree(nodes[0])], is_page=True)


def _line_terms(schema: Schema, line: Line) -> list[Term]:
    (feature, operator, second), label_feature = line.subject, _label_feature(schema, line.subject)
    terms, crossings = [], _zero_crossings(line)
    for (low, high), (first, last) in zip(pairwise(line.knots.tolist()), pairwise(line.amounts), strict=True):
        origins = crossings.clip(low, high)
        for origin in np.unique(origins[last != first]).tolist():  # Rounding may part the outputs' crossings a little.
            slopes = np.where(origins == origin, (last - first) / (high - low), 0.0).tolist()
            terms.append(Term(feature, slopes, (), low, high, origin, origin, operator, second))
    terms += [Term(label_feature, own.tolist(), codes, missing=0.0) for codes, own in line.groups if own.any()]
    if line.missing.any():
        terms.append(Term(label_feature, line.missing.tolist(), (), 0.0, 0.0, 1.0, 0.0, operator, second))
    return terms


def _zero_crossings(line: Line) -> Floats:
    """For each output, a value at which the line is 0: of several, the nearest to where all outputs are least."""
    if not len(line.knots):
        return np.empty(0)
    anchor, crossings = line.knots[np.abs(line.amounts).max(axis=1).argmin()], []
    for amounts in line.amounts.T:
        at = np.flatnonzero(np.sign(amounts[:-1]) * np.sign(amounts[1:]) < 0)
        between = line.knots[at] + np.diff(line.knots)[at] * amounts[at] / (amounts[at] - amounts[at + 1])
        crossings.append(min([*line.knots[amounts == 0], *between], key=lambda value: abs(value - anchor)))
    return np.array(crossings)
