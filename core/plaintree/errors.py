"""The errors and warnings that the library reports about a user's input."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

MAX_FAULTS = 100
"""How many faults an error lists."""


class Fault(BaseModel):
    """One place where the input is wrong."""

    model_config = ConfigDict(frozen=True)

    row: int | None = Field(default=None, description="The data row, counted from 0.")
    line: int | None = Field(
        default=None,
        exclude_if=lambda line: line is None,
        description="That row's line, from 1. Present if a fit refuses a row of a text file or a sheet.",
    )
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
    def in_rows(cls, faults: Sequence[Fault], place: Callable[[int], str] = str) -> Self:
        """An error in some cells. Its message quotes the first fault at its `place`, and counts the other rows."""
        first, others = faults[0], len({fault.row for fault in faults}) - 1
        rest = f" {others:,} more row{'s are' if others > 1 else ' is'} wrong too." if others else ""
        field = "" if first.field is None else f", field {first.field}"
        return cls(f"Row {place(first.row or 0)}{field}: {first.message}{rest}", faults)

    @classmethod
    def from_validation(cls, errors: Iterable[Mapping[str, Any]], pattern_rules: Mapping[str, str] = {}) -> Self:
        """Word pydantic's errors, without echoing the values. `pattern_rules` say in words what a pattern allows."""
        faults = [_validation_fault(error, pattern_rules) for error in islice(errors, MAX_FAULTS)]
        causes = "; ".join(f"`{f.field}`: {f.message}" if f.field else f.message for f in faults[:3])
        return cls(f"The request is not valid. {causes.rstrip('.')}.", faults)


def _validation_fault(error: Mapping[str, Any], pattern_rules: Mapping[str, str]) -> Fault:
    place, message = error["loc"], error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        message = "There is no such field here; check its spelling and its place"
    elif error["type"] in ("model_type", "dict_type", "is_instance_of"):
        message = "Input should be a JSON object"
    elif error["type"] == "string_pattern_mismatch":
        message = pattern_rules.get(error["ctx"]["pattern"], message)
    row = place[1] if len(place) > 1 and place[0] == "rows" and isinstance(place[1], int) else None
    return Fault(row=row, field=".".join(map(str, place))[:200] or None, message=message)


class TooLargeError(InputError):
    """The input has more bytes than the limit allows."""


class PlaintreeWarning(UserWarning):
    """A `Notice`, as the library issues it. `code` is the same as in the service's answers."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code
