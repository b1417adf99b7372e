"""The user's settings for a table: the target, the features, column types and the validation scheme."""

from collections.abc import Iterable
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from plaintree.table.cells import Headers
from plaintree.table.options import DateOrder, DecimalMark
from plaintree.table.schema import (
    MAX_CODES,
    ColumnType,
    DatePart,
    History,
    Label,
    Take,
    Task,
    TimeUnit,
    TimeZone,
)

MAX_HISTORIES = 50


class ColumnSpec(BaseModel):
    """How to read one column, where its cells do not say."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    type: ColumnType | None = Field(default=None, description="Inferred from the cells unless given.")
    levels: list[Label] | None = Field(
        default=None,
        min_length=1,
        description="Every label of an ordinal, lowest first, or of a category. Without `type`, an ordinal.",
    )
    decimal: DecimalMark | None = Field(
        default=None, description="The decimal mark, which settles numbers such as `1,234` and `1.234`."
    )
    date_order: DateOrder | None = Field(
        default=None, description="Whether `01/02/2024` has the day (`dmy`) or the month (`mdy`) first."
    )
    last_year: int | None = Field(
        default=None,
        ge=100,
        le=9999,
        description="The last year that two digits can mean: with 2030, `31` is 1931. By default from the dates.",
    )
    time_zone: TimeZone | None = Field(
        default=None,
        description="The IANA zone, or an offset such as `+05:30`, in which hours and days are counted, and of times "
        "without an offset. By default the column's own zone or its one offset, or else UTC.",
    )
    parts: list[DatePart] | None = Field(
        default=None, min_length=1, description="The parts of a datetime that the model may use. By default all."
    )
    special: list[float] | list[date] | None = Field(
        default=None,
        description=f"Up to {MAX_CODES} codes in a number column, such as `[-9, -8]`. Each stands apart, like a label; "
        "in a target it means no value. For a datetime they are days, by default stand-ins such as 9999-12-31.",
    )

    @property
    def stated_type(self) -> ColumnType | None:
        """The type, as given or as the other settings imply it."""
        if self.type:
            return self.type
        if self.levels:
            return "ordinal"
        has_days = self.special and isinstance(self.special[0], date)
        if self.date_order or self.last_year or self.time_zone or self.parts or has_days:
            return "datetime"
        return "number" if self.decimal or self.special else None

    @model_validator(mode="after")
    def _settings_suit_the_type(self) -> Self:
        suits = {
            "levels": ("ordinal", "category"),
            "decimal": ("number",),
            "date_order": ("datetime",),
            "last_year": ("datetime",),
            "time_zone": ("datetime",),
            "parts": ("datetime",),
            "special": ("number", "datetime"),
        }
        for setting, types in suits.items():
            if getattr(self, setting) and self.stated_type not in types:
                raise ValueError(f"`{setting}` applies only to the type {' or '.join(types)}")
        if self.special and isinstance(self.special[0], date) != (self.stated_type == "datetime"):
            raise ValueError("`special` lists numbers for a number, and days such as 9999-12-31 for a datetime")
        if len(set(self.special or ())) > MAX_CODES:
            raise ValueError(f"`special` takes up to {MAX_CODES} codes; for more, set the type to category")
        return self


class CancelledSpec(BaseModel):
    """The rows that never took place."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    column: str = Field(description="It is known only afterwards, so it is no feature.")
    labels: list[Label] = Field(
        default=[], max_length=100, description="Those that mark such a row. Without any, the column is yes/no."
    )


class DurationSpec(BaseModel):
    """`end` minus `start`, in time that really passed."""

    model_config = ConfigDict(extra="forbid")

    start: str = Field(description="A datetime column, such as the announced arrival.")
    end: str = Field(
        description="The one that is known later, such as the actual arrival. If the duration is the target, this is "
        "no feature."
    )
    unit: TimeUnit = "hours"
    cutoff: str | None = Field(
        default=None,
        max_length=100,
        description="For the target: when the table was taken, so how long a row without an end had lasted. By default "
        "the latest end.",
        examples=["2024-05-31T18:00"],
    )
    cancelled: CancelledSpec | None = Field(
        default=None,
        description="For the target: the rows to leave out. Any others that never took place are told from those "
        "under way by how long overdue they are.",
    )

    @field_validator("cutoff", mode="before")
    @classmethod
    def _as_text(cls, cutoff: object) -> object:
        return cutoff.isoformat() if isinstance(cutoff, date) else cutoff


class HistorySpec(BaseModel):
    """A summary of the earlier rows of the same entity. It never includes the row itself, or one of its instant."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    by: str | None = Field(default=None, description="The entity, such as a card. Without it, all rows are one.")
    time: str = Field(description="When the row is predicted: a datetime column, or one that counts days.")
    of: str | None = Field(
        default=None,
        description="What to summarise: numbers, yes/no values, a duration or the target. Rows without a value are "
        "skipped. `count` and `days_since` need none.",
    )
    equals: Label | None = Field(
        default=None,
        description="A value of `of`, such as `declined`, which counts as 1 and any other as 0. `count` and "
        "`days_since` see only its rows.",
    )
    take: Take = Field(description="With no earlier rows, `count` and `sum` are 0 and the others missing.")
    window: float | None = Field(
        default=None, gt=0, le=History.MAX_DAYS, description="How many days to look back. By default, all."
    )
    known_after: float | None = Field(
        default=None,
        ge=0,
        le=History.MAX_DAYS,
        description="The days until a row's value is known, by default 0. The window ends so long before a row's time.",
    )

    @classmethod
    def of_history(cls, history: History) -> Self:
        names = {"time": history.time.name, "of": history.of and history.of.name}
        return cls.model_validate({field: getattr(history, field) for field in cls.model_fields} | names)

    @model_validator(mode="after")
    def _has_something_to_take(self) -> Self:
        if self.of is None and (self.equals is not None or self.take not in ("count", "days_since")):
            raise ValueError(f"`{self.take if self.equals is None else 'equals'}` needs a column in `of`")
        return self


class Validation(BaseModel):
    """How rows are held out, to measure the model and to choose its size."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    folds: int = Field(default=5, ge=0, le=100, description="The number of folds: 2 or more, or 0 for no validation.")
    holdout: float | None = Field(
        default=None,
        gt=0,
        le=0.9,
        description="In place of folds, the share of rows to set aside: with `time`, the latest. The model is fitted "
        "without them, so its own rules are measured on them.",
    )
    group: str | None = Field(
        default=None,
        description="A column, such as a card or a vessel, whose rows are never parted by a fold. "
        "By default, an identifier that repeats.",
    )
    auto_group: bool = Field(default=True, description="If false, there is no group unless `group` names one.")
    time: str | None = Field(
        default=None,
        description="A datetime or number column. Each fold is tested on rows later than it trained on. Without a "
        "`group`, by default the time of the `history`, or else the start of a target duration such as a delay.",
    )
    gap: float = Field(
        default=0.0,
        ge=0,
        description="The time left between training and test rows: days for a datetime column, else its own units. "
        "With a `history` of the target, by default its `known_after`.",
    )

    @field_validator("folds")
    @classmethod
    def _not_one_fold(cls, folds: int) -> int:
        if folds == 1:
            raise ValueError("one fold leaves nothing to train on; use 2 or more, or 0 for no validation")
        return folds

    @model_validator(mode="after")
    def _one_scheme(self) -> Self:
        if self.holdout and self.folds not in (0, type(self).model_fields["folds"].default):
            raise ValueError("`holdout` takes the place of `folds`; give one of them")
        return self


class DataSpec(BaseModel):
    """The roles of a table's columns."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    target: str | list[str] = Field(description="The column to predict, or several: all numbers, or all yes/no.")
    task: Task | None = Field(
        default=None,
        description="Inferred unless given: text, booleans or two whole numbers are classes, 3 to 10 distinct "
        "whole numbers, or more that look like codes, need this field, and other numbers are regression.",
    )
    features: list[str] | None = Field(
        default=None,
        description="The columns to use, in this order, or parts such as `hour of created`. By default all but "
        "identifiers, free text, and the target, weight and group.",
    )
    ignore: list[str] = Field(
        default_factory=list, description="Columns to leave out, or parts of a datetime such as `month of created`."
    )
    protected: list[str] = Field(
        default_factory=list,
        max_length=20,
        description="Columns, such as sex or age, that the model must not use. The report is broken down by each, and "
        "names the features that stand in for it.",
    )
    columns: dict[str, ColumnSpec] = Field(default_factory=dict, description="How to read columns, by name.")
    durations: dict[Annotated[str, Field(min_length=1, max_length=200)], DurationSpec] = Field(
        default_factory=dict,
        max_length=100,
        description="New columns, by name, each the time between two datetime columns. One may be the target.",
    )
    history: dict[Annotated[str, Field(min_length=1, max_length=200)], HistorySpec] | None = Field(
        default=None,
        max_length=MAX_HISTORIES,
        description="New number columns, by name, each a summary of an entity's earlier rows. Without this field, "
        "a warning suggests some where the table allows.",
    )
    weight: str | None = Field(default=None, description="A column of case weights. Rows of weight 0 are left out.")
    weights_are_counts: bool | None = Field(
        default=None,
        description="Whether a row stands for as many separate cases as its `weight`, and so fits like that many rows. "
        "By default, if the table looks like one of counts.",
    )
    extreme_targets: Literal["refuse", "omit", "keep"] = Field(
        default="refuse",
        description="What to do if a numeric target has what look like typing errors, or stand-ins such as -999: "
        "refuse the table, omit those rows, or keep them because they are real.",
    )
    costs: dict[str, dict[str, Annotated[float, Field(ge=0)]]] | None = Field(
        default=None,
        description="`costs[actual][predicted]`; the prediction is the class of least expected cost. "
        "Unless given, a right answer costs 0 and a wrong one 1.",
    )
    validation: Validation = Field(default_factory=Validation, description="How rows are held out.")

    @model_validator(mode="after")
    def _gap_needs_time(self) -> Self:
        if self.validation.gap and self.validation.time is None and (self.validation.group or not self.history):
            raise ValueError("`validation.gap` needs a `time` column")
        return self

    @model_validator(mode="after")
    def _only_a_target_is_censored(self) -> Self:
        targets = Headers([self.target] if isinstance(self.target, str) else self.target[: len(self.target) == 1])
        for name, duration in self.durations.items():
            if (duration.cutoff or duration.cancelled) and targets.find(name) is None:
                raise ValueError(
                    f"`cutoff` and `cancelled` apply only to a duration that is the one target, not {name}"
                )
        return self

    @property
    def expects_amounts(self) -> bool:
        """Whether a target of numbers is known to hold amounts, even if they are only 0 and 1."""
        return False

    @property
    def stated_positive(self) -> Label | None:
        """The class that a history of the target counts."""
        return None

    @property
    def ordered_columns(self) -> Iterable[str]:
        """Those whose numbers the user takes for a quantity, whatever they look like."""
        return ()
