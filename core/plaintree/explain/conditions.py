"""Turn the splits along a path into conditions in words, one for each feature or linear combination.

Each branch gives a `Constraint`. Those on the same subject are intersected: `age > 20` and `age <= 35` become
`20 < age <= 35`. `describe` makes the `Condition` that listings show.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

from pydantic import BaseModel, Field

from plaintree.explain import wording
from plaintree.explain.formulas import FormulaTerm, describe_term
from plaintree.model.layout import FRACTIONAL
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, ObliqueSplit, Split, Term
from plaintree.table.schema import Feature, cell_feature

IfMissing: TypeAlias = Literal["fails", "surrogates", "shared", "holds", "counted"]
_STRICTEST_FIRST = get_args(IfMissing)


class Condition(BaseModel):
    text: str
    kind: Literal["range", "labels", "known", "missing", "combination"]
    feature: str | None = Field(default=None, description="Absent for a combination of features.")
    above: float | str | None = Field(default=None, description="The value must be greater. A date is ISO text.")
    at_most: float | str | None = None
    labels: list[str] | None = Field(default=None, description="Every label for which the condition holds.")
    special: list[str] | None = Field(
        default=None, description="The column's special codes, if `if_missing` applies to them as well."
    )
    terms: list[FormulaTerm] | None = Field(default=None, description="For a combination: what is summed.")
    if_missing: IfMissing = Field(
        description="For a missing value or unseen label the condition `holds` or `fails`, or `surrogates` decide, or "
        "the row is `shared` among the branches. In a combination it may be `counted` as its term's `missing`."
    )


@dataclass(frozen=True)
class Constraint:
    subject: int | tuple[Term, ...]
    """A feature's index, or the terms of an oblique split."""
    above: float = -math.inf
    at_most: float = math.inf
    labels: frozenset[int] | None = None
    """The allowed label codes. An empty set, for a feature of any kind, allows only missing values."""
    if_missing: IfMissing = "fails"
    seen_missing: bool = False
    """Whether any training row at the split lacked the value."""
    ruled_out: frozenset[int] = frozenset()
    """Special codes that another condition keeps away, and that so need no mention."""

    def __and__(self, other: "Constraint") -> "Constraint":
        sets = [labels for labels in (self.labels, other.labels) if labels is not None]
        return Constraint(
            self.subject,
            max(self.above, other.above),
            min(self.at_most, other.at_most),
            frozenset.intersection(*sets) if sets else None,
            min(self.if_missing, other.if_missing, key=_STRICTEST_FIRST.index),
            self.seen_missing or other.seen_missing,
        )

    @property
    def only_missing(self) -> bool:
        return self.labels == frozenset() or self.above >= self.at_most


Constraints: TypeAlias = Mapping[Hashable, Constraint]


def narrowed(constraints: Constraints, new: Constraint) -> Constraints:
    """Two splits on the same sum merge, whatever each of them makes of a missing value."""
    key = new.subject if isinstance(new.subject, int) else tuple(replace(term, missing=0.0) for term in new.subject)
    known = constraints.get(key)
    return {**constraints, key: known & new if known else new}


def without_repeats(features: Sequence[Feature], constraints: Constraints) -> list[Constraint]:
    """A column's codes and its values are two features. What one condition settles, the other need not say."""
    kept = dict(constraints)
    for index, own in constraints.items():
        if (
            not isinstance(index, int)
            or (holder := cell_feature(features, index)) == index
            or holder not in constraints
        ):
            continue
        codes, ordinary = constraints[holder], len(features[holder].codes)
        allowed = _codes(features[holder], codes)
        if own.if_missing == "holds" and ordinary not in allowed:
            del kept[index]
        elif own.if_missing == "fails" and ordinary in allowed:
            kept.pop(holder, None)
        else:
            seen_missing = own.seen_missing and codes.seen_missing
            kept[index] = replace(after_codes(features, own, constraints), seen_missing=seen_missing)
    return list(kept.values())


def after_codes(features: Sequence[Feature], constraint: Constraint, path: Constraints) -> Constraint:
    """The constraint, knowing which of its column's special codes the path rules out."""
    if not isinstance(index := constraint.subject, int) or (holder := cell_feature(features, index)) == index:
        return constraint
    every = frozenset(range(len(features[holder].codes)))
    return replace(
        constraint, ruled_out=every.difference(_codes(features[holder], path.get(holder, Constraint(holder))))
    )


def passing(test: Split, branch: int) -> Constraint:
    """The constraint on the values that this split sends to this branch."""
    match test:
        case CategoricalSplit():
            codes = frozenset(code for code, child in test.branches.items() if child == branch)
            return Constraint(test.feature, labels=codes)
        case MissingSplit():
            is_missing = Constraint(test.feature, labels=frozenset(), if_missing="holds")
            return is_missing if branch else Constraint(test.feature)
        case NumericSplit():
            unbounded, is_upper = Constraint(test.feature), bool(branch) != test.flipped
        case ObliqueSplit():
            # Without their per-node statistics, two splits on the same sum have equal subjects, and merge.
            terms = tuple(replace(term, centre=0.0, gain=0.0) for term in test.terms)
            unbounded, is_upper = Constraint(terms), bool(branch)
    return replace(unbounded, above=test.threshold) if is_upper else replace(unbounded, at_most=test.threshold)


def reaching(features: Sequence[Feature], node: Node, branch: int) -> Constraint:
    """As `passing` for the node's primary split, and with what happens to missing and unlisted values."""
    split = node.tests[0]
    constraint = replace(passing(split, branch), seen_missing=node.n_missing > 0)
    if isinstance(split, MissingSplit):
        return constraint
    if isinstance(split, ObliqueSplit) and not any(math.isnan(term.missing) for term in split.terms):
        return replace(constraint, if_missing="counted")
    if len(node.tests) > 1:
        return replace(constraint, if_missing="surrogates")
    if node.missing != branch:
        return replace(constraint, if_missing="shared" if node.missing == FRACTIONAL else "fails")
    if isinstance(split, CategoricalSplit):
        codes = range(len(features[split.feature].levels))
        constraint = replace(constraint, labels=frozenset(c for c in codes if split.branches.get(c, branch) == branch))
    return replace(constraint, if_missing="holds")


def subject_text(features: Sequence[Feature], subject: int | Sequence[Term]) -> str:
    if isinstance(subject, int):
        return wording.plain_name(features[subject]) + wording.zone_note(features[subject])
    products = [(term.coefficients[0], wording.term_subject(features, term)) for term in subject]
    return wording.sum_text(products)


def phrase(features: Sequence[Feature], constraint: Constraint) -> str:
    """The constraint on known values, such as `20 < age <= 35`."""
    name = subject_text(features, constraint.subject)
    feature = features[constraint.subject] if isinstance(constraint.subject, int) else None
    if constraint.only_missing:
        codes_too = _open_codes(feature, constraint)
        return (
            f"{feature.column} is {' or '.join(codes_too)} or missing"
            if feature and codes_too
            else f"{name} is missing"
        )
    if feature and feature.levels:
        codes = _codes(feature, constraint)
        if constraint.labels is not None or len(codes) in (0, 1, len(feature.levels)):
            return f"{name} {wording.label_set(feature, codes)}" if codes else f"{name} is missing"
        first, last = (wording.value_text(feature, code) for code in (codes[0], codes[-1]))
        if codes[-1] == len(feature.levels) - 1:
            return f"{name} >= {first}"
        return f"{first} <= {name} <= {last}" if codes[0] else f"{name} <= {last}"
    above, at_most = (
        None if math.isinf(bound) else wording.value_text(feature, bound) if feature else wording.exact(bound)
        for bound in (constraint.above, constraint.at_most)
    )
    if at_most is None and above is None and feature and (codes_too := _open_codes(feature, constraint)):
        return f"{feature.column} is known and not {' or '.join(codes_too)}"
    if at_most is None:
        return f"{name} is known" if above is None else f"{name} > {above}"
    return f"{name} <= {at_most}" if above is None else f"{above} < {name} <= {at_most}"


def _codes(feature: Feature, constraint: Constraint) -> list[int]:
    candidates = range(len(feature.levels)) if constraint.labels is None else sorted(constraint.labels)
    return [code for code in candidates if constraint.above < code <= constraint.at_most]


def _open_codes(feature: Feature | None, constraint: Constraint) -> dict[str, float]:
    """The special values, by their texts, that can come to this condition and there go the way of a missing value."""
    if not feature or feature.holds_codes:
        return {}
    pairs = enumerate(zip(feature.codes, feature.special, strict=True))
    return {text: value for at, (text, value) in pairs if at not in constraint.ruled_out}


def codes_remark(features: Sequence[Feature], constraint: Constraint) -> str:
    """To follow "a missing months", where the condition's own text cannot say what becomes of the codes."""
    codes = _open_codes(features[constraint.subject] if isinstance(constraint.subject, int) else None, constraint)
    return f" (or {' or '.join(codes)})" if codes and constraint.if_missing != "holds" else ""


def _with_exceptions(text: str, feature: Feature | None, constraint: Constraint) -> str:
    """Adds which missing values and codes hold too, or which codes do not though they lie in the range."""
    codes = _open_codes(feature, constraint)
    if constraint.if_missing == "holds":
        others = [*codes, *["missing"] * constraint.seen_missing]
        opening = f"{feature.column} is " if feature and codes else ""
        return f"({text} or {opening}{' or '.join(others)})" if others else text
    is_range = feature and feature.kind in ("number", "date")
    inside = [code for code, value in codes.items() if constraint.above < value <= constraint.at_most]
    is_bounded = math.isfinite(constraint.above) or math.isfinite(constraint.at_most)
    return (
        f"{text} (not {' or '.join(inside)})"
        if is_range and is_bounded and inside and constraint.if_missing == "fails"
        else text
    )


def describe(features: Sequence[Feature], constraint: Constraint) -> Condition:
    """The text says "or missing" only if training had missing values there. `if_missing` is always set."""
    text, subject, if_missing = phrase(features, constraint), constraint.subject, constraint.if_missing
    feature = features[subject] if isinstance(subject, int) else None
    special = list(feature.codes) if feature and feature.codes and not feature.holds_codes else None
    if feature and constraint.only_missing:
        return Condition(text=text, kind="missing", feature=feature.name, special=special, if_missing=if_missing)
    text = _with_exceptions(text, feature, constraint)
    if feature and feature.levels:
        labels = [feature.levels[code] for code in _codes(feature, constraint)]
        return Condition(
            text=text, kind="labels", feature=feature.name, labels=labels, special=special, if_missing=if_missing
        )
    above, at_most = (
        None if math.isinf(end) else wording.value_text(feature, end) if feature and feature.kind == "date" else end
        for end in (constraint.above, constraint.at_most)
    )
    return Condition(
        text=text,
        kind="combination" if not feature else "known" if above is None and at_most is None else "range",
        feature=feature.name if feature else None,
        above=above,
        at_most=at_most,
        special=special,
        terms=None if isinstance(subject, int) else [describe_term(features, term) for term in subject],
        if_missing=if_missing,
    )
