"""Linear terms as the listings show them."""

import math
from collections.abc import Sequence

from pydantic import BaseModel, Field

from plaintree.explain import wording
from plaintree.model.node import Term
from plaintree.table.features import Feature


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
