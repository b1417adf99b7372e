"""The edits that a reviewer may ask for. They use the names and the units of the printed page."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.table.directions import Direction
from plaintree.table.schema import Label

LARGEST_AMOUNT = 1e100


class Edit(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    action: Literal["drop", "flatten", "set"] = Field(
        description="`drop` a line or a rule, `flatten` a line's turns, or `set` a line's amount or a rule's start."
    )
    line: str | None = Field(default=None, description="The line's name. Give this or `rule`.")
    rule: int | None = Field(default=None, ge=1, description="The rule's number on the page that is being edited.")
    at: Label | None = Field(
        default=None,
        description="An entry of the line as it is printed, such as `17 or more` or `missing`, or one number, date or "
        "label. `flatten` takes away this one listed value or, without it, every turn.",
    )
    amount: float | None = Field(
        default=None,
        ge=-LARGEST_AMOUNT,
        le=LARGEST_AMOUNT,
        description="For `set`: whole points, a factor, the target's unit or, for plain rules, a chance from 0 to 1.",
    )
    of: Label | None = Field(
        default=None, description="For `set`, if the page has several columns: the class or target."
    )
    direction: Direction | None = Field(
        default=None, description="For `flatten` without `at`. By default the one that changes the line least."
    )

    @model_validator(mode="after")
    def _fields_suit_the_action(self) -> Self:
        if (self.line is None) == (self.rule is None) or (self.action == "flatten" and self.line is None):
            raise ValueError(
                f"`{self.action}` needs {'a `line`' if self.action == 'flatten' else 'one of `line` and `rule`'}"
            )
        needed = ["amount", *["at"] * (self.rule is None)] if self.action == "set" else []
        allowed = {"drop": [], "flatten": ["direction" if self.at is None else "at"], "set": [*needed, "of"]}
        for name in ("at", "amount", "of", "direction"):
            if getattr(self, name) is None and name in needed:
                raise ValueError(f"this edit needs `{name}`")
            if getattr(self, name) is not None and name not in allowed[self.action]:
                raise ValueError(f"this edit takes no `{name}`")
        return self


class EditSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    edits: list[Edit] = Field(min_length=1, max_length=100)
    refit: bool = Field(
        default=False, description="Let the other lines and starts make up for the edits, as far as they can."
    )
    note: str | None = Field(default=None, max_length=1000, description="Why. It is printed with the edits.")
