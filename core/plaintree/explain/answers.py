"""The shape of a prediction, and a model's outputs in the user's labels."""

from typing import Any, TypeAlias

from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.errors import Fault, Notice
from plaintree.model.model import Model
from plaintree.table.features import Label, Target, label_text

Numbers: TypeAlias = dict[str, float] | dict[str, dict[str, float]]


class Outcome(BaseModel):
    prediction: Label | dict[str, Label] | None = Field(
        default=None, description="A label in its original JSON type, a number, or an object keyed by target."
    )
    probabilities: Numbers | None = Field(
        default=None, description="Keyed by the label as text; with several targets, first by target."
    )


class Step(BaseModel):
    node: int = Field(description="The id of the node in the tree's listing, or the join's place in a dendrogram.")
    text: str = Field(description="What was true of this row there.")


class Interval(BaseModel):
    low: float
    high: float


class ReasonCode(BaseModel):
    code: str = Field(description="The column's name, or the policy's code for it; the same in every model version.")
    text: str = Field(description="What this row has there.")
    effect: float = Field(description="How much that raised the score.")


class Answer(Outcome):
    """One row's prediction or, if bad rows are skipped, its error."""

    rule: int | None = Field(
        default=None, description="The rule that fired; null for an ensemble or a row shared among leaves."
    )
    support: float | None = Field(default=None, description="The training rows behind that rule.")
    reason: str | None = None
    warnings: list[Notice] = Field(default_factory=list)
    path: list[Step] | None = Field(default=None, description="With `explain`: the splits of a single tree, in order.")
    baseline: float | dict[str, float] | None = Field(
        default=None, description="With `explain`: the answer before any feature is known."
    )
    contributions: Numbers | None = Field(
        default=None,
        description="With `explain`: what each feature adds to the baseline to give the predicted number, or the "
        "probability of the predicted label. With several targets, keyed first by target.",
    )
    decision: str | None = Field(default=None, description="With `policy`: the name of the row's band.")
    score: float | None = Field(default=None, description="With `policy`: the probability of the positive class.")
    reason_codes: list[ReasonCode] | None = Field(
        default=None, description="With `policy`: up to four columns that raised the score, the strongest first."
    )
    quantiles: dict[str, float] | None = Field(default=None, description="On request, keyed by the level as text.")
    interval: Interval | None = Field(default=None, description="On request, the prediction interval.")
    exceeds: dict[str, float] | None = Field(
        default=None, description="On request, the chance that the target is above each value, keyed by that as text."
    )
    error: Fault | None = None


def flat_fields(target: Target) -> dict[str, list[str]]:
    """An `Outcome` as columns: each one's name, and the keys that lead to its value. Predictions come first."""
    several = len(target.names) > 1
    paths = {
        f"prediction_{name}" if several else "prediction": ["prediction", name][: 1 + several] for name in target.names
    }
    for name, labels in zip(target.names, target.classes, strict=False):
        for label in map(label_text, labels):
            keys = [name, label] if several else [label]
            paths["_".join(["probability", *keys])] = ["probabilities", *keys]
    return paths


def outcomes(model: Model, outputs: Floats, decisions: Floats | None = None) -> list[dict[str, Any]]:
    """An `Outcome`, as a plain dictionary, for each row of the model's outputs."""
    target = model.schema.target
    if target.kind == "numbers":
        if len(target.names) == 1:
            return [{"prediction": value} for value in outputs[:, 0].tolist()]
        return [{"prediction": dict(zip(target.names, row, strict=True))} for row in outputs.tolist()]
    keys, decisions = model.label_texts, model.decide(outputs) if decisions is None else decisions
    rows = zip(decisions.astype(int).tolist(), outputs.tolist(), strict=True)
    if target.kind == "classes":
        return [
            {"prediction": target.classes[0][chosen], "probabilities": dict(zip(keys[0], shares, strict=True))}
            for (chosen,), shares in rows
        ]
    return [
        {
            "prediction": {name: of[k] for name, of, k in zip(target.names, target.classes, chosen, strict=True)},
            "probabilities": {
                name: {no: 1 - share, yes: share}
                for name, (no, yes), share in zip(target.names, keys, shares, strict=True)
            },
        }
        for chosen, shares in rows
    ]
