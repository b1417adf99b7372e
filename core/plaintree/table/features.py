"""The descriptions of the features that a learner splits on, and of its target."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Label: TypeAlias = bool | int | float | str
Task: TypeAlias = Literal["classification", "regression"]
TargetKind: TypeAlias = Literal["classes", "numbers", "flags"]


def label_text(label: Label) -> str:
    """Spell a label as JSON does, without quotes."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def shared_type(labels: Sequence[Label]) -> type:
    """The type of a column that holds these labels: bool, int of 64 bits, float or, failing those, str."""
    types = {str if type(label) is int and abs(label) >= 2**63 else type(label) for label in labels}
    return float if types == {int, float} else types.pop() if len(types) == 1 else str


class Feature(BaseModel):
    """One column of the feature matrix, where NaN is a missing value or an unseen label.

    A `number` is any finite value. A `whole` number is always an integer, such as an hour, and a `date` counts days
    from 1970-01-01. An `ordinal` or a `category` holds positions in `levels`; only the ordinal's order has meaning.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    """As rules print it, such as `months` or `hour of created`; unique within a schema."""
    column: str
    kind: Literal["number", "whole", "date", "ordinal", "category"]
    levels: tuple[str, ...] = ()


class Target(BaseModel):
    """What is predicted: one column of `classes`, columns of `numbers`, or several yes/no `flags`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: TargetKind
    names: tuple[str, ...]
    classes: tuple[tuple[Label, ...], ...] = ()
    """For each name, its sorted labels in their original JSON type. A flag has two: no, then yes."""

    @property
    def task(self) -> Task:
        return "regression" if self.kind == "numbers" else "classification"

    @property
    def n_outputs(self) -> int:
        """The length of a node's vector: class shares, target means, or each flag's share of yes."""
        return len(self.classes[0]) if self.kind == "classes" else len(self.names)
