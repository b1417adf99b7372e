"""The drift report: each rule's and each feature's share of the traffic beside its share in training, in words."""

from pydantic import BaseModel, Field

from plaintree.assess.drift import MIN_ROWS, Counts, Shift, compare_shares
from plaintree.errors import Notice
from plaintree.explain.rules import list_rules
from plaintree.explain.wording import percent
from plaintree.model.model import Model

_NAMED_IN_WARNINGS = 3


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
    drifted: bool = Field(description=f"Whether anything below has. Never with fewer than {MIN_ROWS} rows.")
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
        "missing_drift": [(f"{entry.feature} is missing in", entry.missing) for entry in features],
        "unseen_drift": [(f"{entry.feature} has an unseen label in", entry.unseen) for entry in features],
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
    shifts = [compare_shares(counts[f"rule:{rule.id}"], served, rule.support, trained) for rule in rules]
    return [RuleDrift(id=rule.id, text=rule.text, **dict(shift)) for rule, shift in zip(rules, shifts, strict=True)]


def _features(model: Model, counts: Counts) -> list[FeatureDrift]:
    served, trained, features = counts["rows"], model.training.rows, []
    for index in dict.fromkeys(model.schema.owners[index] for index in model.used_features):
        name, column = model.schema.features[index].name, model.schema.features[index].column
        missing = compare_shares(counts[f"missing:{index}"], served, model.training.missing.get(name, 0), trained)
        unseen = compare_shares(counts[f"unseen:{index}"], served, 0, trained)
        features.append(FeatureDrift(feature=name, column=column, missing=missing, unseen=unseen))
    return features


def _distance(shift: Shift) -> float:
    return abs((shift.share or 0) - (shift.training_share or 0))


def _in_words(shifts: list[tuple[str, Shift]]) -> str:
    drifted = sorted((pair for pair in shifts if pair[1].drifted), key=lambda pair: -_distance(pair[1]))
    sentences = [
        f"{opening} {percent(shift.share or 0)} of the rows, against {percent(shift.training_share or 0)} in training."
        for opening, shift in drifted[:_NAMED_IN_WARNINGS]
    ]
    others = len(drifted) - len(sentences)
    return " ".join(sentences) + (f" {others:,} more of this kind drifted." if others else "")
