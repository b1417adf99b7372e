"""A model's traffic against its training table. `docs/monitoring.md` gives the method."""

import math

from pydantic import BaseModel, Field

from plaintree.errors import Notice
from plaintree.explain.rules import list_rules
from plaintree.explain.traffic import Counts
from plaintree.explain.wording import percent
from plaintree.model.model import Model

FEWEST_ROWS = 100
_CONVINCING_G = 16  # by chance, about once in 16,000 comparisons
_NAMED_IN_WARNINGS = 3


class Shift(BaseModel):
    """One share of the rows, now and in training."""

    rows: int
    share: float | None = Field(description="Null while there is no traffic.")
    training_share: float | None = Field(description="Null if the model's document does not say.")
    drifted: bool = Field(description="Whether the difference is both large and beyond chance.")


class RuleDrift(Shift):
    id: int
    text: str


class FeatureDrift(BaseModel):
    feature: str
    column: str
    missing: Shift
    unseen: Shift = Field(description="Labels that training never saw.")


class Drift(BaseModel):
    rows: int = Field(description="How many rows were scored.")
    drifted: bool = Field(description=f"Whether anything below has. Never with fewer than {FEWEST_ROWS} rows.")
    rule_shift: float | None = Field(
        description="The share of rows that would have to change rule for the traffic to look like training."
    )
    rules: list[RuleDrift] = Field(description="Empty for an ensemble. Rows shared among rules are left out.")
    features: list[FeatureDrift] = Field(description="Those that the model uses.")
    warnings: list[Notice]


def measure_drift(model: Model, counts: Counts) -> Drift:
    rules, features = _rules(model, counts), _features(model, counts)
    findings: dict[str, list[tuple[str, Shift]]] = {
        "rule_drift": [(f"Rule {rule.id} takes", rule) for rule in rules],
        "missing_drift": [(f"{of.feature} is missing in", of.missing) for of in features],
        "unseen_drift": [(f"{of.feature} has an unseen label in", of.unseen) for of in features],
    }
    warnings = [Notice(code=code, message=text) for code, shifts in findings.items() if (text := _in_words(shifts))]
    return Drift(
        rows=counts["rows"],
        drifted=bool(warnings),
        rule_shift=sum(map(_distance, rules)) / 2 if any(rule.rows for rule in rules) else None,
        rules=rules,
        features=features,
        warnings=warnings,
    )


def _rules(model: Model, counts: Counts) -> list[RuleDrift]:
    rules = list_rules(model).rules if len(model.trees) == 1 else []
    served, trained = sum(counts[f"rule:{rule.id}"] for rule in rules), sum(rule.support for rule in rules)
    return [
        RuleDrift(id=rule.id, text=rule.text, **dict(_shift(counts[f"rule:{rule.id}"], served, rule.support, trained)))
        for rule in rules
    ]


def _features(model: Model, counts: Counts) -> list[FeatureDrift]:
    served, trained, found = counts["rows"], model.training.rows, []
    for index in model.used_features:
        name, column = model.schema.features[index].name, model.schema.features[index].column
        missing = _shift(counts[f"missing:{index}"], served, model.training.missing.get(name, 0), trained)
        unseen = _shift(counts[f"unseen:{index}"], served, 0, trained)
        found.append(FeatureDrift(feature=name, column=column, missing=missing, unseen=unseen))
    return found


def _shift(hits: int, served: int, training_hits: float, trained: float) -> Shift:
    now, then = hits / served if served else None, training_hits / trained if trained else None
    drifted = False
    if now is not None and then is not None and served >= FEWEST_ROWS:
        low, high = sorted((now, then))
        large = high - low >= 0.05 or (high >= 0.01 and high >= 2 * low)
        pooled = _log_likelihood(hits + training_hits, served + trained)
        g = 2 * (_log_likelihood(hits, served) + _log_likelihood(training_hits, trained) - pooled)
        drifted = large and g > _CONVINCING_G
    return Shift(rows=hits, share=now, training_share=then, drifted=drifted)


def _log_likelihood(hits: float, rows: float) -> float:
    return sum(count * math.log(count / rows) for count in (hits, rows - hits) if count > 0)


def _distance(shift: Shift) -> float:
    return abs((shift.share or 0) - (shift.training_share or 0))


def _in_words(shifts: list[tuple[str, Shift]]) -> str:
    drifted = sorted((pair for pair in shifts if pair[1].drifted), key=lambda pair: -_distance(pair[1]))
    sentences = [
        f"{opening} {percent(of.share or 0)} of the rows, against {percent(of.training_share or 0)} in training."
        for opening, of in drifted[:_NAMED_IN_WARNINGS]
    ]
    others = len(drifted) - len(sentences)
    return " ".join(sentences) + (f" {others:,} more of this kind drifted." if others else "")
