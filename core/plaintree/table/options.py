"""The user's settings for reading a file."""

from typing import Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, field_validator

DecimalMark: TypeAlias = Literal[".", ","]
DateOrder: TypeAlias = Literal["dmy", "mdy"]
A_SEPARATOR = r"[\t !#-/:-@\[-`{-~]"
SEPARATOR_PATTERN = f"^{A_SEPARATOR}$"


class ReadOptions(BaseModel):
    """How to read a file. Each setting is found from the content unless given, here or to the model's fit."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sheet: str | None = Field(default=None, description="The name of the workbook's sheet that holds the table.")
    separator: str | None = Field(
        default=None, pattern=SEPARATOR_PATTERN, description="The character between the fields of a text file."
    )
    header_row: int | None = Field(
        default=None,
        ge=0,
        le=10_000,
        description="The row with the column names, counted from 1 as a spreadsheet does. "
        "With 0 there is none, and the columns are called `column 1`, `column 2` and so on.",
    )
    encoding: str | None = Field(
        default=None, description="A text file's encoding, such as `cp1251`, unless it is Unicode or Windows-1252."
    )
    decimal: DecimalMark | None = Field(
        default=None, description="The decimal mark, which settles numbers such as `1,234` and `1.234`."
    )
    date_order: DateOrder | None = Field(
        default=None, description="Whether `01/02/2024` has the day (`dmy`) or the month (`mdy`) first."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            b"    ".decode(encoding or "utf-8", "ignore")
        except (LookupError, ValueError):
            raise ValueError("this is not a known encoding; use a name such as utf-8, cp1251 or shift_jis") from None
        return encoding


class TrainingFile(ReadOptions):
    """The settings that a model's table was read with, which help to read a file like it."""

    n_columns: int | None = Field(default=None, description="With `header_row` 0: how many columns there were.")
