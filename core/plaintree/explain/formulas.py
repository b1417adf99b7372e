"""Linear terms as the listings show them."""

import math
from collections.abc import Sequence
from decimal import Decimal

from pydantic import BaseModel, Field

from plaintree.explain import wording
from plaintree.model.node import Term
from plaintree.table.features import Feature

_DAYS_WITH_A_DATE = 700_000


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


class RuleTerm(FormulaTerm):
    """A term counted from the low end of its range, so that a rule's constant is of the size of an answer."""

    origin: float = Field(description="Subtracted from the value, after `low`, `high` and `missing` have applied.")
    span: str = Field(description="The range in words, if there is one.", examples=["10 to 510"])
    stand_in: str = Field(description="What a missing value counts as, unless that goes without saying.")


def describe_term(features: Sequence[Feature], term: Term) -> FormulaTerm:
    feature, fine_print = features[term.feature], wording.term_conditions(term)
    low, high, missing = (value if math.isfinite(value) else None for value in (term.low, term.high, term.missing))
    return FormulaTerm(
        text=wording.term_subject(feature, term) + (f" ({'; '.join(fine_print)})" if fine_print else ""),
        subject=wording.term_subject(feature, term),
        feature=feature.name,
        coefficients=list(term.coefficients),
        labels=[feature.levels[code] for code in term.labels] or None,
        positions=list(feature.levels) if feature.kind == "ordinal" and not term.labels else None,
        low=low,
        high=high,
        missing=missing,
    )


def rule_term(features: Sequence[Feature], term: Term) -> RuleTerm:
    feature, origin, listed = features[term.feature], _origin(term), describe_term(features, term)
    subject, span, stand_in = listed.subject, "", ""
    if term.labels:
        stand_in = wording.exact(term.missing) if term.missing else ""
    elif not wording.is_missing_indicator(term):
        values = term.low, term.high, term.missing
        are_dates = feature.kind == "date" and all(at % 1 == 0 and abs(at) < _DAYS_WITH_A_DATE for at in values)
        low, high, stand_in = (wording.value_text(feature, at) if are_dates else wording.exact(at) for at in values)
        span = f"{low} to {high}"
        if are_dates:
            subject = f"(days from {low} to {feature.name})"
        elif origin:
            subject = f"({wording.sum_text([(1, subject), (-origin, '')])})"
    remark = _fine_print(span, stand_in)
    text = f"{subject} ({remark})" if remark else subject
    fields = listed.model_dump() | {"text": text, "subject": subject}
    return RuleTerm(**fields, origin=origin, span=span, stand_in=stand_in)


def fine_print(term: RuleTerm) -> str:
    return _fine_print(term.span, term.stand_in)


def rule_constants(stored: Sequence[float], terms: Sequence[Term]) -> list[float]:
    """The stored constants, plus what the terms give at their origins. Decimals keep the sums short and exact."""
    totals = [_decimal(value) for value in stored]
    for term in terms:
        origin = _decimal(_origin(term))
        totals = [total + origin * _decimal(of) for total, of in zip(totals, term.coefficients, strict=True)]
    return [float(total) for total in totals]


def _origin(term: Term) -> float:
    return 0.0 if term.labels else term.low


def _decimal(number: float) -> Decimal:
    return Decimal(wording.exact(number))


def _fine_print(span: str, stand_in: str) -> str:
    return "; ".join(filter(None, [span and f"value held within {span}", stand_in and f"{stand_in} if missing"]))
