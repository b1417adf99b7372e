"""The schema that a model stores: every decision made in training about how a cell is read."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.arrays import Floats
from plaintree.table.features import Feature, Target, label_text
from plaintree.table.spec import ColumnType, DateOrder, DecimalMark, TimeUnit, TimeZone

DatePart: TypeAlias = Literal["hour", "weekday", "month", "date"]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
DATE_RANGE = (-719162, 2932896)
"""The years 1 to 9999, in days from 1970-01-01."""
SECONDS_IN: dict[TimeUnit, int] = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}
_PARTS: dict[DatePart, tuple[Literal["whole", "category", "date"], tuple[str, ...]]] = {
    "hour": ("whole", ()),
    "weekday": ("category", WEEKDAYS),
    "month": ("category", MONTHS),
    "date": ("date", ()),
}
_SETTINGS: dict[ColumnType, set[str]] = {
    "number": {"decimal", "thousands", "fixed_decimal", "unit", "between"},
    "category": {"levels"},
    "ordinal": {"levels"},
    "boolean": set(),
    "datetime": {"parts", "date_order", "time_zone", "from_numbers"},
}


def _distinct(items: Sequence[object]) -> bool:
    return len(set(items)) == len(items)


class Between(BaseModel):
    """The time from one datetime column to another."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    start: "Column"
    end: "Column"
    unit: TimeUnit

    def elapsed(self, starts: Floats, ends: Floats) -> Floats:
        """`ends - starts` in this duration's unit. Both are in seconds."""
        return (ends - starts) / SECONDS_IN[self.unit]

    @model_validator(mode="after")
    def _between_dates(self) -> Self:
        if not all("date" in column.parts for column in (self.start, self.end)):
            raise ValueError("a duration lies between two dates")
        return self


class Column(BaseModel):
    """How one column is read."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    type: ColumnType
    levels: tuple[str, ...] = Field(default=(), description="A category's labels, sorted, or an ordinal's, in order.")
    decimal: DecimalMark | None = Field(default=None, description="The decimal mark of numbers written as text.")
    thousands: bool = Field(default=False, description="Whether the other mark separates thousands.")
    fixed_decimal: bool = Field(default=False, description="Whether `decimal` holds whatever a file suggests.")
    unit: str | None = Field(default=None, description="A sign that may stand beside a number, such as `%` or `kg`.")
    parts: tuple[DatePart, ...] = Field(default=(), description="The features that a datetime offers.")
    date_order: DateOrder | None = Field(default=None, description="How a date such as `01/02/2024` is read.")
    time_zone: TimeZone | None = Field(default=None, description="The zone in which hours and days are counted.")
    from_numbers: bool = Field(default=False, description="Whether a datetime may be given as a number.")
    between: Between | None = Field(default=None, description="For a duration, which is computed and not sent.")

    @property
    def inputs(self) -> tuple["Column", ...]:
        """The input columns that this one is read or computed from."""
        return (self.between.start, self.between.end) if self.between else (self,)

    @property
    def features(self) -> tuple[Feature, ...]:
        name = self.name
        if self.type == "datetime":
            return tuple(
                Feature(name=f"{part} of {name}", column=name, kind=_PARTS[part][0], levels=_PARTS[part][1])
                for part in self.parts
            )
        if self.type == "boolean":
            return (Feature(name=name, column=name, kind="category", levels=("false", "true")),)
        return (Feature(name=name, column=name, kind=self.type, levels=self.levels),)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        unsuited = self.model_fields_set - {"name", "type"} - _SETTINGS[self.type]
        if stray := [key for key in unsuited if getattr(self, key)]:
            raise ValueError(f"the {self.type} column {self.name!r} cannot have `{min(stray)}`")
        if "levels" in _SETTINGS[self.type] and not (self.levels and all(self.levels) and _distinct(self.levels)):
            raise ValueError(f"the column {self.name!r} needs levels that are distinct and not empty")
        if self.type == "category" and list(self.levels) != sorted(self.levels):
            raise ValueError(f"the levels of the category {self.name!r} must be sorted")
        if self.type == "datetime" and not (self.time_zone and self.parts and _distinct(self.parts)):
            raise ValueError(f"the datetime {self.name!r} needs a time zone and distinct parts")
        if (self.thousands or self.fixed_decimal) and not self.decimal:
            raise ValueError(f"the column {self.name!r} needs a decimal mark")
        return self


class Schema(BaseModel):
    """The feature columns and the target."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: tuple[Column, ...]
    target: Target
    target_columns: tuple[Column, ...] = Field(
        default=(), description="How each target is read. If empty, as plain numbers or as the classes are spelt."
    )

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for column in self.columns for feature in column.features)

    @cached_property
    def origins(self) -> tuple[tuple[Column, DatePart | None], ...]:
        """For each feature, its column and which part of a datetime it is."""
        return tuple((column, part) for column in self.columns for part in column.parts or [None])

    def inputs(self, features: Iterable[int] | None = None) -> list[Column]:
        """The columns that a row must have for these features, or for all."""
        columns = self.columns if features is None else [self.origins[feature][0] for feature in features]
        return list({source.name: source for column in columns for source in column.inputs}.values())

    @classmethod
    def numeric(cls, names: Iterable[str], target: Target) -> Self:
        return cls(columns=tuple(Column(name=name, type="number") for name in names), target=target)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        target = self.target
        if not _distinct([column.name for column in self.columns]) or not _distinct([f.name for f in self.features]):
            raise ValueError("columns and features need distinct names")
        if not target.names or not _distinct(target.names) or (target.kind == "classes" and len(target.names) > 1):
            raise ValueError("a target needs distinct names, and just one if it has classes")
        if len(target.classes) != (0 if target.kind == "numbers" else len(target.names)):
            raise ValueError("each target needs its classes, unless it is a number")
        for labels in target.classes:
            texts = [label_text(label) for label in labels]
            if not texts or not _distinct(texts) or (target.kind == "flags" and len(texts) != 2):
                raise ValueError("classes must be distinct, and a flag has two")
            if any(isinstance(label, float) and not math.isfinite(label) for label in labels):
                raise ValueError("a class cannot be NaN or infinite")
        if self.target_columns and tuple(column.name for column in self.target_columns) != target.names:
            raise ValueError("`target_columns` must have the target's names")
        types = {"numbers": ("number",), "flags": ("boolean",), "classes": ("number", "boolean", "category")}
        if any(column.type not in types[target.kind] for column in self.target_columns):
            raise ValueError(f"`target_columns` has a type that does not suit {target.kind}")
        return self
