"""The shape of a prediction, and a model's outputs in the user's labels."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, Notice
from plaintree.model.model import Model
from plaintree.model.page import PageCombine
from plaintree.predict.engine import label_probabilities
from plaintree.table.schema import Label, Target, label_text, shared_type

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


class TimeInterval(BaseModel):
    low: str
    high: str


class AnswerTimes(BaseModel):
    """A duration's answers as the moments at which it ends, in ISO 8601."""

    prediction: str
    quantiles: dict[str, str] | None = None
    interval: TimeInterval | None = None
    zone: str | None = Field(
        description="That of the duration's start. If null, the times have no offset, as training's and the row's."
    )


class ReasonCode(BaseModel):
    code: str = Field(description="The column's name, or the policy's code for it; the same in every model version.")
    text: str = Field(description="What this row has there.")
    effect: float = Field(
        description="How much lower the score would be with typical values there; 0 for an override's code."
    )
    message: str | None = Field(default=None, description="The policy's `wording` of the code, for the customer.")


class SumLine(BaseModel):
    feature: str = Field(description="The line's name on the page.")
    value: Label | None = Field(description="What the row has there; null if it is missing or an unseen label.")
    amount: list[float] = Field(description="What the line gives for that value.")


class Sum(BaseModel):
    """A row's answer as its page works it out. Each list of numbers follows `outputs`."""

    combine: PageCombine = Field(description="As on the page. With `product` the amounts are factors.")
    outputs: list[str]
    start: list[float] = Field(description="That of the row's rule.")
    lines: list[SumLine] = Field(description="Every line, in the page's order.")
    total: list[float] = Field(description="The points or the number, before the page's range applies.")
    held: bool = Field(description="Whether a total was outside the range, so that the answer is its nearer end.")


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
    sum: Sum | None = Field(default=None, description="With `explain`, for a page that has lines: the whole sum.")
    decision: str | None = Field(default=None, description="With `policy`: the name of the row's band.")
    score: float | None = Field(default=None, description="With `policy`: the probability of the positive class.")
    override: str | None = Field(
        default=None, description="With a policy that has overrides: the one that decided, or null if the score did."
    )
    reason_codes: list[ReasonCode] | None = Field(
        default=None,
        description="With `policy`: up to four codes that clearly raised the score, the strongest first; or else the "
        "code of the override that decided.",
    )
    quantiles: dict[str, float] | None = Field(default=None, description="On request, keyed by the level as text.")
    interval: Interval | None = Field(default=None, description="On request, the prediction interval.")
    exceeds: dict[str, float] | None = Field(
        default=None, description="On request, the chance that the target is above each value, keyed by that as text."
    )
    time: AnswerTimes | None = Field(
        default=None, description="With `times`, `now` or `windows`. If null, a warning says why."
    )
    windows: dict[str, float] | None = Field(
        default=None, description="On request, the chance that the duration ends in each, keyed by its name."
    )
    prior_prediction: float | None = Field(
        default=None, description="With `now`: the prediction without it, to which `sum` and `contributions` add up."
    )
    outlook: str | None = Field(default=None, description="With any quantile, interval or chance: its gist in words.")
    error: Fault | None = None


Columns: TypeAlias = dict[str, Any]
"""Each is a list of cells or, in a table of many rows, perhaps a polars series."""


def outcome_names(target: Target) -> list[str]:
    """The columns that hold an `Outcome` in a table: each target's prediction, then each label's probability."""
    suffixes = [f"_{name}" for name in target.names] if len(target.names) > 1 else [""]
    names = [f"prediction{suffix}" for suffix in suffixes]
    for suffix, labels in zip(suffixes, target.classes, strict=False):
        names += [f"probability{suffix}_{label_text(label)}" for label in labels]
    return names


def outcome_columns(target: Target, outputs: Floats, predicted: Floats, as_series: bool = False) -> Columns:
    numbers = (label_probabilities(target, outputs) if target.classes else predicted).T
    columns = [cells_at(labels, predicted[:, k].astype(np.intp), as_series) for k, labels in enumerate(target.classes)]
    columns += map(pl.Series, numbers) if as_series else numbers.tolist()
    return dict(zip(outcome_names(target), columns, strict=True))


def cells_at(cells: Sequence[Any], positions: Ints, as_series: bool) -> list[Any] | pl.Series:
    """A position of -1 is the last. Cells of several types stay a list, since a series would make them one."""
    if as_series and len(known := [cell for cell in cells if cell is not None]) == 0:
        return pl.Series(dtype=pl.String).clear(len(positions))
    if as_series and type(known[0]) is shared_type(known) and len(set(map(type, known))) == 1:
        return pl.Series(cells)[positions]
    return [cells[at] for at in positions.tolist()]


def outcomes(model: Model, outputs: Floats, predicted: Floats | None = None) -> list[dict[str, Any]]:
    """An `Outcome`, as a plain dictionary, for each row. `predicted` is what `Model.decide` gives."""
    target = model.schema.target
    names, predicted = target.names, model.decide(outputs) if predicted is None else predicted
    if target.kind == "classes":
        labels, texts, codes = target.classes[0], model.label_texts[0], predicted.ravel().tolist()
        if len(texts) == 2:  # The commonest case, for which a literal is quicker.
            (no, yes), (first, second) = texts, outputs.T.tolist()
            return [
                {"prediction": labels[int(code)], "probabilities": {no: first[row], yes: second[row]}}
                for row, code in enumerate(codes)
            ]
        return [
            {"prediction": labels[int(code)], "probabilities": dict(zip(texts, shares, strict=True))}
            for code, shares in zip(codes, outputs.tolist(), strict=True)
        ]
    if target.kind == "flags":
        flags = list(enumerate(zip(names, target.classes, model.label_texts, strict=True)))
        return [
            {
                "prediction": {name: labels[int(codes[k])] for k, (name, labels, _) in flags},
                "probabilities": {name: {no: 1 - shares[k], yes: shares[k]} for k, (name, _, (no, yes)) in flags},
            }
            for codes, shares in zip(predicted.tolist(), outputs.tolist(), strict=True)
        ]
    if len(names) == 1:
        return [{"prediction": number} for number in outputs.ravel().tolist()]
    return [{"prediction": dict(zip(names, numbers, strict=True))} for numbers in outputs.tolist()]
