"""The schema that a model stores: how each column is read, the features that it gives, and the target."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta, tzinfo
from functools import cached_property, lru_cache, partial
from operator import not_
from typing import Annotated, ClassVar, Literal, Self, TypeAlias
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from plaintree.arrays import Floats
from plaintree.table.options import DateOrder, DecimalMark, TrainingFile

OFFSET = re.compile(r"[-+]\d\d:\d\d", re.ASCII)
_WHOLE = re.compile(r"0|[1-9][0-9]{0,9}")


@lru_cache(maxsize=256)
def zone_of(name: str) -> tzinfo:
    """The zone of an IANA name, or of an offset such as `+05:30`."""
    return (datetime.strptime(name, "%z").tzinfo if OFFSET.fullmatch(name) else None) or ZoneInfo(name)


def offset_name(seconds: int) -> str:
    return f"{'-' if seconds < 0 else '+'}{abs(seconds) // 3600:02}:{abs(seconds) // 60 % 60:02}" if seconds else "UTC"


def _known_zone(name: str) -> str:
    try:
        zone_of(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("this is not a known time zone; use a name such as Europe/Amsterdam, or +05:30") from None
    return name


ColumnType: TypeAlias = Literal["number", "category", "ordinal", "boolean", "datetime"]
TimeUnit: TypeAlias = Literal["seconds", "minutes", "hours", "days"]
TimeZone: TypeAlias = Annotated[str, AfterValidator(_known_zone)]
DatePart: TypeAlias = Literal["hour", "weekday", "month", "date"]
FeaturePart: TypeAlias = DatePart | Literal["time"]
"""`time` is the hour with its fraction."""
Clock: TypeAlias = Literal["h:mm:ss", "[h:]m:ss", "h:mm"]
Label: TypeAlias = bool | int | float | str
Take: TypeAlias = Literal["count", "sum", "mean", "max", "last", "days_since"]
Task: TypeAlias = Literal["classification", "regression"]
LossName: TypeAlias = Literal["squared", "absolute", "quantile", "poisson"]
TargetKind: TypeAlias = Literal["classes", "numbers", "flags"]

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
NO_CODE = "none"
"""A column with special values gives its usual features, which are NaN at a code, and then the code as a label.
This is the last label, that of an ordinary value. All are NaN where the cell is empty."""
MAX_CODES = 10
UNNAMED_TARGET = "target"
"""The target of an imported model whose caller named none."""
OTHER = "other"
"""In a column of `numbered` labels, the one that stands for every number that is not listed."""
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
    "number": {"decimal", "thousands", "fixed_decimal", "unit", "fractions", "clock", "between", "special"}
    | {"history", "booleans", "float32", "zero_within"},
    "category": {"levels", "numbered"},
    "ordinal": {"levels"},
    "boolean": set(),
    "datetime": {"parts", "minutes", "date_order", "last_year", "time_zone", "zoned", "from_numbers", "special"},
}
_EPOCH = date(1970, 1, 1)


def day_number(day: date) -> float:
    return float((day - _EPOCH).days)


def day_text(day: float) -> str:
    return (_EPOCH + timedelta(days=math.floor(day))).isoformat()


def _distinct(items: Sequence[object]) -> bool:
    return len(set(items)) == len(items)


def label_text(label: Label) -> str:
    """Spell a label as JSON does, without quotes."""
    return str(label).lower() if isinstance(label, bool) else str(label)


def shared_type(labels: Sequence[Label]) -> type:
    """The type of a column that holds these labels: bool, int of 64 bits, float or, failing those, str."""
    types = {str if type(label) is int and abs(label) >= 2**63 else type(label) for label in labels}
    return float if types == {int, float} else types.pop() if len(types) == 1 else str


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Feature(_Frozen):
    """One column of the feature matrix, where NaN is a missing value or an unseen label.

    A `number` is any finite value. A `whole` number is always an integer, such as an hour, and a `date` counts days
    from 1970-01-01. An `ordinal` or a `category` holds positions in `levels`; only the ordinal's order has meaning.
    """

    name: str
    """As rules print it, such as `months` or `hour of created`; unique within a schema."""
    column: str
    kind: Literal["number", "whole", "date", "ordinal", "category"]
    levels: tuple[str, ...] = ()
    special: tuple[float, ...] = ()
    """Its column's special values."""
    codes: tuple[str, ...] = ()
    """The same, as text."""
    in_utc: bool = False
    """Whether it is an hour in UTC, which a reader would take for a local one."""
    float32: bool = False

    @property
    def holds_codes(self) -> bool:
        return bool(self.codes) and self.levels[-1:] == (NO_CODE,)


def cell_feature(features: Sequence[Feature], index: int) -> int:
    """The feature that tells why this one is NaN: its column's codes, if there are any, or else itself."""
    while features[index].codes and not features[index].holds_codes:
        index += 1
    return index


class Target(_Frozen):
    """What is predicted: one column of `classes`, columns of `numbers`, or several yes/no `flags`."""

    kind: TargetKind
    names: tuple[str, ...]
    classes: tuple[tuple[Label, ...], ...] = ()
    """For each name, its sorted labels in their original JSON type. A flag has two: no, then yes."""
    loss: LossName = Field(default="squared", exclude_if=lambda loss: loss == "squared")
    """What the model minimises, and is judged by."""
    quantile: float | None = Field(default=None, gt=0, lt=1, exclude_if=lambda level: level is None)

    @model_validator(mode="after")
    def _loss_suits_it(self) -> Self:
        if self.loss != "squared" and (self.kind != "numbers" or len(self.names) != 1):
            raise ValueError("a loss needs one numeric target")
        if (self.loss == "quantile") != (self.quantile is not None):
            raise ValueError("the quantile loss, and no other, has a level")
        return self

    def has_values_of(self, other: "Target") -> bool:
        """Whether the two are alike but for their loss."""
        return (self.kind, self.names, self.classes) == (other.kind, other.names, other.classes)

    @property
    def level(self) -> float | None:
        """That of the quantile which is predicted; None for a mean."""
        return 0.5 if self.loss == "absolute" else self.quantile

    @property
    def statistic(self) -> str:
        """What is predicted of a number: `average`, `median`, or such as `90% quantile`."""
        return "average" if not self.level else "median" if self.level == 0.5 else f"{100 * self.level:.10g}% quantile"

    @property
    def task(self) -> Task:
        return "regression" if self.kind == "numbers" else "classification"

    @property
    def n_outputs(self) -> int:
        """The length of a node's vector: class shares, target means, or each flag's share of yes."""
        return len(self.classes[0]) if self.kind == "classes" else len(self.names)


class Between(_Frozen):
    """The time from one datetime column to another."""

    start: "Column"
    end: "Column"
    unit: TimeUnit

    @property
    def seconds(self) -> float:
        """In one of its units."""
        return SECONDS_IN[self.unit]

    def elapsed(self, starts: Floats, ends: Floats) -> Floats:
        """`ends - starts` in this duration's unit. Both are in seconds."""
        return (ends - starts) / self.seconds

    @model_validator(mode="after")
    def _between_dates(self) -> Self:
        if not all("date" in column.parts for column in (self.start, self.end)):
            raise ValueError("a duration lies between two dates")
        return self


class History(_Frozen):
    """A summary of an entity's rows with a time in [t - known_after - window, t - known_after), for a row at t."""

    MAX_DAYS: ClassVar = 100_000

    take: Take
    by: str | None = None
    time: "Column"
    """A datetime, or a number of days."""
    of: "Column | None" = None
    equals: Label | None = None
    """With it, a value of `of` is 1 if it is this and else 0, and `count` and `days_since` see only the former."""
    window: float | None = Field(default=None, gt=0, le=MAX_DAYS)
    known_after: float = Field(default=0.0, ge=0, le=MAX_DAYS)
    case_sensitive: bool = Field(default=False, exclude_if=not_)
    """Whether ids in `by` that differ only in case are different entities."""
    of_target: bool = Field(default=False, exclude_if=not_)
    """Whether `of` is a target of labels, so that an unknown label is an error."""

    @property
    def inputs(self) -> list[str]:
        """The columns that an earlier row must have."""
        names = [self.by, self.time.name, *(column.name for column in (self.of.inputs if self.of else ()))]
        return [name for name in dict.fromkeys(names) if name is not None]

    @model_validator(mode="after")
    def _computable(self) -> Self:
        time, of, equals = self.time, self.of, self.equals
        if time.history or time.between or not (time.type == "number" or "date" in time.parts):
            raise ValueError("a history's time is a date, or a number of days")
        if of is None and (equals is not None or self.take not in ("count", "days_since")):
            raise ValueError("this history needs `of`")
        if of and (of.history or of.type == "datetime" or (of.between and equals is not None)):
            raise ValueError("a history cannot be of this column")
        if of and equals is not None and (equals not in of.levels if of.levels else isinstance(equals, str)):
            raise ValueError("`equals` must be a label of its column, or else a number")
        return self


class Column(_Frozen):
    """How one column is read."""

    name: str
    type: ColumnType
    levels: tuple[str, ...] = Field(default=(), description="A category's labels, sorted, or an ordinal's, in order.")
    decimal: DecimalMark | None = Field(default=None, description="The decimal mark of numbers written as text.")
    thousands: bool = Field(default=False, description="Whether the other mark separates thousands.")
    fixed_decimal: bool = Field(default=False, description="Whether `decimal` holds whatever a file suggests.")
    unit: str | None = Field(default=None, description="A sign that may stand beside a number, such as `%` or `kg`.")
    fractions: bool | None = Field(
        default=None, description="Whether `12%` is 0.12. If null, only a sheet's cell that is shown so is."
    )
    clock: Clock | None = Field(
        default=None, description="How elapsed times are written. They count seconds, or for `h:mm` the first part."
    )
    special: tuple[FiniteFloat, ...] = Field(
        default=(), max_length=MAX_CODES, description="Numbers, or days from 1970, that are codes and stand apart."
    )
    parts: tuple[DatePart, ...] = Field(default=(), description="The features that a datetime offers.")
    minutes: bool = Field(default=False, description="Whether the hour has a fraction, so that 08:30 is 8.5.")
    last_year: int | None = Field(default=None, ge=100, le=9999, description="The last that two digits can mean.")
    date_order: DateOrder | None = Field(default=None, description="How a date such as `01/02/2024` is read.")
    time_zone: TimeZone | None = Field(default=None, description="The zone in which hours and days are counted.")
    zoned: bool | None = Field(default=None, description="Whether training's times had a zone, or one was stated.")
    from_numbers: bool = Field(default=False, description="Whether a datetime may be given as a number.")
    between: Between | None = Field(default=None, description="For a duration, which is computed and not sent.")
    history: History | None = Field(default=None, exclude_if=not_, description="For a number that may be worked out.")
    # Only imported models have these.
    booleans: bool = Field(default=False, exclude_if=not_, description="Whether true and false count as 1 and 0.")
    float32: bool = Field(
        default=False, exclude_if=not_, description="Whether thresholds lie where 32-bit floats round, and print so."
    )
    zero_within: FiniteFloat = Field(
        default=0, ge=0, exclude_if=not_, description="A number up to this size counts as the special value 0."
    )
    numbered: bool = Field(
        default=False, exclude_if=not_, description="Whether the labels are whole numbers, and `other` for the rest."
    )

    @property
    def inputs(self) -> tuple["Column", ...]:
        """The input columns that this one is read or computed from."""
        return (self.between.start, self.between.end) if self.between else (self,)

    @property
    def needs_day(self) -> bool:
        """Whether a time of day alone is too little."""
        return self.parts != ("hour",) or bool(self.special)

    @property
    def codes(self) -> tuple[str, ...]:
        """The special values as text."""
        return tuple(day_text(code) if self.parts else f"{code:.15g}" for code in self.special)

    @property
    def feature_parts(self) -> tuple[FeaturePart | None, ...]:
        """For each feature, which part of a datetime it is."""
        return ("time",) if self.minutes else (*(self.parts or [None]), *[None] * bool(self.special))

    @property
    def features(self) -> tuple[Feature, ...]:
        name, codes = self.name, self.codes
        feature = partial(Feature, column=name, special=self.special, codes=codes)
        if self.minutes:
            own = [feature(name=f"hour of {name}", kind="number")]
        elif self.type == "datetime":
            in_utc = bool(self.zoned) and self.time_zone == "UTC"
            own = [
                feature(name=f"{part} of {name}", kind=kind, levels=levels, in_utc=in_utc and part == "hour")
                for part in self.parts
                for kind, levels in [_PARTS[part]]
            ]
        elif self.type == "boolean":
            own = [feature(name=name, kind="category", levels=("false", "true"))]
        else:
            own = [feature(name=name, kind=self.type, levels=self.levels, float32=self.float32)]
        return (*own, feature(name=f"code of {name}", kind="category", levels=(*codes, NO_CODE))) if codes else (*own,)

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
        if self.minutes and self.needs_day:
            raise ValueError(f"the datetime {self.name!r} has minutes, so it must be a time of day")
        if self.parts and not all(DATE_RANGE[0] <= day <= DATE_RANGE[1] and not day % 1 for day in self.special):
            raise ValueError(f"the special values of {self.name!r} must be days")
        if not _distinct(self.codes) or not _distinct(self.special) or (self.special and self.between):
            raise ValueError(f"the special values of {self.name!r} must be distinct, and a duration has none")
        if self.zero_within and self.special != (0,):
            raise ValueError(f"the column {self.name!r} has `zero_within`, so its one special value must be 0")
        if self.numbered and (self.levels[-1] != OTHER or not all(map(_WHOLE.fullmatch, self.levels[:-1]))):
            raise ValueError(f"the levels of {self.name!r} must be whole numbers, and then {OTHER!r}")
        if self.history and (self.between or self.special):
            raise ValueError(f"the history {self.name!r} can be no duration, and has no special values")
        if (self.thousands or self.fixed_decimal) and not self.decimal:
            raise ValueError(f"the column {self.name!r} needs a decimal mark")
        return self


class Schema(_Frozen):
    """The feature columns and the target."""

    columns: tuple[Column, ...]
    target: Target
    target_columns: tuple[Column, ...] = Field(
        default=(), description="How each target is read. If empty, as plain numbers or as the classes are spelt."
    )
    file: TrainingFile | None = Field(default=None, description="Null unless the fit stated how to read its file.")

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for column in self.columns for feature in column.features)

    @cached_property
    def origins(self) -> tuple[tuple[Column, FeaturePart | None], ...]:
        """For each feature, its column and which part of a datetime it is."""
        return tuple((column, part) for column in self.columns for part in column.feature_parts)

    @property
    def target_unit(self) -> str | None:
        """None unless all targets have the same."""
        units = {column.between.unit if column.between else column.unit for column in self.target_columns}
        return units.pop() if len(units) == 1 else None

    @cached_property
    def target_duration(self) -> Between | None:
        """None unless the one target is the time between two datetimes."""
        return self.target_columns[0].between if len(self.target_columns) == 1 and not self.target.classes else None

    def code_feature(self, feature: int) -> int | None:
        """For a number or a date with special values, the feature that holds them."""
        own = self.features[feature]
        return cell_feature(self.features, feature) if own.codes and own.kind in ("number", "date") else None

    @cached_property
    def owners(self) -> tuple[int, ...]:
        """For each feature, the one that a reader knows it by: itself or, for special codes, their number or date."""
        coded = {self.code_feature(index): index for index in range(len(self.features))}
        return tuple(coded.get(index, index) for index in range(len(self.features)))

    def inputs(self, features: Iterable[int] | None = None) -> list[Column]:
        """The columns that a row must have for these features, or for all."""
        columns = self.columns if features is None else [self.origins[feature][0] for feature in features]
        return list({source.name: source for column in columns for source in column.inputs}.values())

    def histories(self, features: Iterable[int] | None = None) -> dict[str, History]:
        """By name, the history columns among these features, or among all."""
        return {column.name: column.history for column in self.inputs(features) if column.history}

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
