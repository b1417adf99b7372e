"""The report that sets one finished model against another, such as a page against the model that a team already has."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field

from plaintree.assess import diagnostics
from plaintree.assess.comparison import verdict_on
from plaintree.assess.evaluation import LabelledSpec
from plaintree.assess.matchup import Rival, Scored, TrainingRows, score_rivals
from plaintree.errors import Notice
from plaintree.explain import summary, wording
from plaintree.model.assessment import Estimate
from plaintree.model.model import Size
from plaintree.table.cells import counted
from plaintree.table.encode import Rows
from plaintree.table.schema import Label, label_text
from plaintree.table.table import Table

_Text: TypeAlias = Callable[[float], str]

ROUNDING_ERROR = 1e-10
"""Two numbers that differ by less than this share of their size are the same, summed in another order."""

_OPENINGS = {
    ("auc", "better"): "{} ranks the rows better than {}.",
    ("auc", "worse"): "{} ranks the rows worse than {}.",
    ("auc", "no_clear_difference"): "there is no clear difference in how well {} and {} rank the rows.",
    ("skill", "better"): "{} is more accurate than {}.",
    ("skill", "worse"): "{} is less accurate than {}.",
    ("skill", "no_clear_difference"): "there is no clear difference in accuracy between {} and {}.",
}
_CHANCES = {
    "better": "The chances that it states are nearer the truth.",
    "worse": "The chances that it states are further from the truth.",
    "no_clear_difference": "The chances that it states are not clearly better or worse.",
}
_TRAINING_ROWS: dict[TrainingRows, str] = {
    "left_out": "Left out {rows} that {name} was fitted on.",
    "suspected": "The table seems to hold training rows of {name}, which flatter it. Give rows that it has not seen.",
    "unknown": "The rows that {name} was fitted on are not at hand, so make sure that these are not among them.",
}


class MatchupSide(BaseModel):
    name: str = Field(examples=["claims@2"])
    algorithm: str
    size: Size
    metrics: dict[str, Estimate]
    training_rows: TrainingRows = Field(description="What the search for its own training rows in the table gave.")


class Matchup(BaseModel):
    """Two models on the same rows."""

    verdict: Literal["better", "worse", "no_clear_difference", "unfair"] = Field(
        description="Of `model`: by `auc`, or for numbers by `skill`. It is `unfair` if training rows are suspected."
    )
    conclusion: str = Field(description="The verdict and its size, in words.")
    rows: int
    positive: Label | None
    top_k: int | None = Field(description="The rows of highest score in `precision_at_k` and `recall_at_k`.")
    model: MatchupSide
    against: MatchupSide
    differences: dict[str, Estimate] = Field(description="`model` minus `against`, with 95% intervals paired by row.")
    warnings: list[Notice]

    def __str__(self) -> str:
        return summary.format_matchup(self.model_dump())

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


def matchup(own: Rival, other: Rival, table: Table, spec: LabelledSpec, earlier: Rows | None = None) -> Matchup:
    results, warnings = score_rivals(own, other, table, spec, earlier)
    held, (first, second) = results[0].held, (result.scores for result in results)
    groups, positive, top_k = held.truth.groups, held.scoring.positive, held.scoring.top_k
    differences = {name: (first[name] - second[name]).estimate(groups) for name in first if name in second}
    differences = {name: without_noise(name, gap, first[name].value) for name, gap in differences.items()}
    sides = []
    for (name, model, _), result in zip((own, other), results, strict=True):
        metrics = {key: score.estimate(groups) for key, score in result.scores.items()}
        facts = {"algorithm": model.algorithm, "size": model.size, "training_rows": result.training_rows}
        sides.append(MatchupSide(name=name, metrics=metrics, **facts))
        if message := _TRAINING_ROWS.get(result.training_rows):
            message = message.format(name=name, rows=counted(result.left_out, "row"))
            warnings.append(Notice(code=f"training_rows_{result.training_rows}", message=message))
    # Not the Brier score for classes: a model trained on rebalanced classes would lose by it, however well it ranks.
    measure = "auc" if "auc" in differences else "skill"
    verdict, flattered = verdict_on(differences.get(measure)), [s.name for s in sides if s.training_rows == "suspected"]
    opening = _OPENINGS[measure, verdict].format(*(f"{side.name} ({size_text(side.size)})" for side in sides))
    conclusion = " ".join([f"On {held.truth.n_rows:,} rows, {opening}", *_findings(own.name, results, differences)])
    if flattered:
        conclusion = f"No conclusion can be drawn: the table seems to hold training rows of {' and '.join(flattered)}."
    return Matchup(
        verdict="unfair" if flattered else verdict,
        conclusion=conclusion,
        rows=held.truth.n_rows,
        positive=None if positive is None else held.truth.schema.target.classes[0][positive],
        top_k=held.top_k_rows(top_k) if top_k else None,
        model=sides[0],
        against=sides[1],
        differences=differences,
        warnings=[*warnings, *diagnostics.check_rare_classes(held.truth)],
    )


def without_noise(metric: str, difference: Estimate, score: float) -> Estimate:
    """A difference from `score`, with 0 where it is only rounding error, which must neither be printed nor decide."""
    least = ROUNDING_ERROR * max(abs(score), metric in ("skill", "r2"))  # These two are taken from 1.
    return difference.model_copy(update={name: 0.0 for name, end in difference if end and abs(end) < least})


def size_text(size: Size) -> str:
    if size.trees > 1:
        return counted(size.trees, "tree")
    return counted(size.leaves, "rule") + (f" and {counted(size.lines, 'line')}" if size.lines else "")


def _findings(name: str, results: list[Scored], differences: Mapping[str, Estimate]) -> Iterator[str]:
    """What choosing the first model would gain or cost, in the units that a reader works in."""
    held, percent = results[0].held, "{:.1%}".format
    target, positive, top_k = held.truth.schema.target, held.scoring.positive, held.scoring.top_k

    def sentence(
        key: str, before: str, after: str, text: _Text | None = None, less: str = "less", steps: int = 1000
    ) -> Iterator[str]:
        """`text` shows whole parts of 1/`steps`. The difference is that of the numbers shown, so that they add up."""
        if key in differences:
            values = [result.scores[key].value for result in results]
            values = [round(value * steps) / steps for value in values] if text else values
            text = text or partial(wording.approximate, scale=10 * max(values))
            shown = differences[key].model_copy(update={"value": values[0] - values[1]})
            difference = _difference_text(shown, text, less)
            yield f"{before} {text(values[0])}{after}, against {text(values[1])}: {difference}."

    if target.kind == "numbers":
        if "pinball_loss" in differences:
            yield from sentence("pinball_loss", f"For the {target.statistic}, {name} has a pinball loss of", "")
            yield from sentence("share_above", "The outcome exceeds its answer in", " of the rows", percent)
            return
        yield from sentence("poisson_deviance", f"The Poisson deviance of {name} is", "")
        yield from sentence("mae", f"On average {name} is off by", "")
        yield from sentence("r2", "It explains", " of the variation", percent)
    elif positive is not None and top_k:
        review = f"A review of the {counted(held.top_k_rows(top_k), 'highest score')} of {name} finds"
        which = f"where {target.names[0]} is {wording.quoted(label_text(target.classes[0][positive]))}"
        if np.ptp(held.truth.weights):
            yield from sentence("recall_at_k", review, f" of the weight {which}", percent)
        else:
            count = int(np.count_nonzero(held.truth.y == positive))
            yield from sentence(
                "recall_at_k", review, f" of the {count:,} rows {which}", lambda r: f"{r * count:,.0f}", "fewer", count
            )
    else:
        yield from sentence("accuracy", f"The answers of {name} are right for", " of the rows", percent)
    yield from sentence("mean_cost", "Its mistakes cost", " a row")
    if {"auc", "skill"} <= differences.keys():
        yield _CHANCES[verdict_on(differences["skill"])]


def _difference_text(difference: Estimate, text: _Text, less: str) -> str:
    def signed(value: float) -> str:
        size = text(abs(value))
        return "no difference" if size == text(0) else f"{size.replace('%', ' points')} {less if value < 0 else 'more'}"

    if difference.low is None or difference.high is None or signed(difference.low) == signed(difference.high):
        return signed(difference.value)
    return f"{signed(difference.value)} (likely from {signed(difference.low)} to {signed(difference.high)})"
