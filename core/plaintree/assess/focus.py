"""Which class a user is looking for, and how many rows they can review."""

from contextlib import suppress

from pydantic import BaseModel, ConfigDict, Field, field_validator

from plaintree.assess.scores import Focus
from plaintree.errors import InputError
from plaintree.resampling.losses import average_outputs
from plaintree.table.cells import listed, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.features import Label, Target, label_text
from plaintree.table.labels import LabelReader, read_flag

EVEN_SHARE = 0.4
"""From this share on, being the rarer of two classes says nothing of which one is sought."""


class FocusSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    positive: Label | None = Field(
        default=None,
        description="The class to be found, such as fraud. Of two classes, by default the one that means yes, or "
        "else the rarer.",
    )
    top_k: float | None = Field(
        default=None,
        gt=0,
        le=1e12,
        description="How many of the scored rows can be reviewed or, below 1, what share of them.",
    )

    @field_validator("top_k")
    @classmethod
    def _count_or_share(cls, top_k: float | None) -> float | None:
        if top_k and top_k > 1 and top_k % 1:
            raise ValueError("give a whole number of rows, or a share below 1")
        return top_k

    def focus(self, dataset: Dataset, fallback: Label | None = None) -> Focus:
        target, named = dataset.schema.target, fallback if self.positive is None else self.positive
        positive = _usual_positive(dataset) if named is None else position_of(named, target)
        if self.top_k and positive is None and target.kind != "flags":
            raise InputError.about("top_k", "`top_k` needs a target of classes, and the `positive` one among them.")
        return Focus(positive, self.top_k)

    def leaves_positive_open(self, dataset: Dataset) -> bool:
        """Whether the default may well be the wrong class, as in a sample with as many frauds as honest rows."""
        unnamed = self.positive is None and _meaning_yes(dataset.schema.target) is None
        return unnamed and bool(average_outputs(dataset).min() >= EVEN_SHARE)


def position_of(positive: Label, target: Target) -> int:
    if target.kind != "classes":
        raise InputError.about("positive", "`positive` applies only to one target of classes. Remove it.")
    labels = [label_text(label) for label in target.classes[0]]
    try:
        return int(LabelReader(labels).read(positive))
    except ValueError:
        detail = f"`positive` is {quoted(label_text(positive))}, but the classes are {listed(labels)}."
        raise InputError.about("positive", detail) from None


def _usual_positive(dataset: Dataset) -> int | None:
    target = dataset.schema.target
    if target.kind != "classes" or target.n_outputs != 2:
        return None
    if (yes := _meaning_yes(target)) is not None:
        return yes
    first, second = average_outputs(dataset)
    return int(second <= first)


def _meaning_yes(target: Target) -> int | None:
    with suppress(ValueError):
        if sorted(flags := [read_flag(label) for label in target.classes[0]]) == [0, 1]:
            return flags.index(1)
    return None
