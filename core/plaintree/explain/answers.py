"""The shape of a prediction, and a model's outputs in the user's labels."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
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


def outcomes(model: Model, outputs: Floats) -> list[dict[str, Any]]:
    """An `Outcome`, as a plain dictionary, for each row of the model's outputs."""
    return list(map(outcome_writer(model), np.hstack([outputs, model.decide(outputs)]).tolist()))


def outcome_writer(model: Model) -> Callable[[list[float]], dict[str, Any]]:
    """From a list that starts with one row's outputs and its decisions, to its `Outcome` as a plain dictionary."""
    target, keys = model.schema.target, model.label_texts
    names, labels, n_outputs = target.names, target.classes, target.n_outputs

    def of_number(row: list[float]) -> dict[str, Any]:
        return {"prediction": row[0] if n_outputs == 1 else dict(zip(names, row, strict=False))}

    def of_class(row: list[float]) -> dict[str, Any]:
        shares = {keys[0][0]: row[0], keys[0][1]: row[1]} if n_outputs == 2 else dict(zip(keys[0], row, strict=False))
        return {"prediction": labels[0][int(row[n_outputs])], "probabilities": shares}

    def of_flags(row: list[float]) -> dict[str, Any]:
        return {
            "prediction": {name: labels[k][int(row[n_outputs + k])] for k, name in enumerate(names)},
            "probabilities": {name: {keys[k][0]: 1 - row[k], keys[k][1]: row[k]} for k, name in enumerate(names)},
        }

    return {"numbers": of_number, "classes": of_class, "flags": of_flags}[target.kind]
