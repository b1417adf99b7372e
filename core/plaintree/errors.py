"""The errors and warnings that the library reports about a user's input."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict, Field

MAX_FAULTS = 100
"""How many faults an error lists."""


class Fault(BaseModel):
    """One place where the input is wrong."""

    model_config = ConfigDict(frozen=True)

    row: int | None = Field(default=None, description="The data row, counted from 0.")
    field: str | None = Field(default=None, description="The column or setting.")
    message: str


class Notice(BaseModel):
    """A warning: something to know about a result that is still valid."""

    model_config = ConfigDict(frozen=True)

    code: str = Field(description="A stable name for this kind of warning.")
    message: str


class InputError(ValueError):
    """The table, settings or document cannot be used. `detail` names the cause and the remedy."""

    def __init__(self, detail: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(detail)
        self.detail = detail
        self.faults = list(faults[:MAX_FAULTS])

    @classmethod
    def about(cls, field: str, detail: str) -> Self:
        """An error in one setting or column."""
        return cls(detail, [Fault(field=field, message=detail)])

    @classmethod
    def in_rows(cls, faults: Sequence[Fault]) -> Self:
        """An error in some cells. Its message quotes the first fault and counts the other rows."""
        first, others = faults[0], len({fault.row for fault in faults}) - 1
        rest = f" {others:,} more row{'s are' if others > 1 else ' is'} wrong too." if others else ""
        return cls(f"Row {first.row}, field {first.field}: {first.message}{rest}", faults)


class TooLargeError(InputError):
    """The input has more bytes than the limit allows."""
