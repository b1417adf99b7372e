"""A policy's overrides: ordered if-then rules on any field of a row, which come before the score."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr, model_validator

from plaintree.errors import Fault, InputError
from plaintree.table.cells import (
    Cell,
    CellError,
    Headers,
    distinct_cells,
    no_such_column,
    normalize_case,
    quoted,
)
from plaintree.table.encode import Encoded, Rows
from plaintree.table.labels import FLAG_WORDS, label_of
from plaintree.table.reading import adapt_to_file, read_series, reader_of
from plaintree.table.schema import Column, Schema
from plaintree.table.table import Table

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
MAX_ENTRIES = 100_000
Entries = Annotated[
    list[StrictBool | StrictInt | StrictFloat | StrictStr], Field(min_length=1, max_length=MAX_ENTRIES, fail_fast=True)
]
Form: TypeAlias = Literal["number", "exact", "loose"]
"""What a cell is turned into to be tested: a number, or its `list_key` of either kind."""

NO_OVERRIDE = -1
_DECIMAL = re.compile(r"[-+]*[0-9]*\.?[0-9]*")
_DASHED_NUMBER = re.compile(r"[0-9][0-9-]*")
_ROUNDED_ID = re.compile(r"[0-9](\.[0-9]+[eE]\+?|[eE]\+)[0-9]+")
"""As a spreadsheet or Java writes a card's number."""
_PLAIN_ENTRY = re.compile(r"[A-Za-z0-9]{1,200}")
_PLAIN_WORD = re.compile(r"[A-Za-z][A-Za-z0-9@._-]{0,200}")
_ABSENT = "The policy's overrides read this field. Send it, as null if it is unknown."


class FieldCondition(BaseModel):
    """One test of one field: a list, a range of numbers, or `is_missing`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    field: Name = Field(description="Any field of the row, or a column that the model computes.")
    one_of: Entries | None = None
    none_of: Entries | None = None
    above: float | None = None
    at_least: float | None = None
    below: float | None = None
    at_most: float | None = None
    is_missing: bool | None = None
    if_missing: bool | None = Field(
        default=None, description="Whether it holds for a missing value. Unless this is given, such a row is an error."
    )

    @property
    def entries(self) -> Sequence[Cell]:
        return self.one_of or self.none_of or ()

    @property
    def limits(self) -> dict[str, float]:
        return {
            name: end for name in ("above", "at_least", "below", "at_most") if (end := getattr(self, name)) is not None
        }

    @property
    def interval(self) -> tuple[float, float]:
        """The least and the greatest number that passes."""
        get, inf = self.limits.get, math.inf
        low = max(get("at_least", -inf), -inf if self.above is None else math.nextafter(self.above, inf))
        return low, min(get("at_most", inf), inf if self.below is None else math.nextafter(self.below, -inf))

    @model_validator(mode="after")
    def _is_one_test(self) -> Self:
        if sum(map(bool, (self.one_of, self.none_of, self.limits, self.is_missing is not None))) != 1:
            raise ValueError(
                "a condition needs one of `one_of`, `none_of` and `is_missing`, or else a range given by `above`, "
                "`at_least`, `below` or `at_most`"
            )
        if self.is_missing is not None and self.if_missing is not None:
            raise ValueError("`is_missing` needs no `if_missing`")
        if self.interval[0] > self.interval[1]:
            raise ValueError("no number lies in this range")
        # An entry that no cell can equal would be a gap that nobody sees. One of letters and digits is sound.
        doubtful = (entry for entry in self.entries if not (type(entry) is int or _PLAIN_ENTRY.fullmatch(str(entry))))
        if not all(list_key(entry, loose=True) for entry in doubtful):
            raise ValueError("a list has an empty entry; test for that with `is_missing`")
        return self


class OverrideRule(BaseModel):  # A generated Java class called `Override` would hide Java's own.
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Name = Field(description="The answer and the log give it as `override`.")
    when: list[FieldCondition] = Field(min_length=1, max_length=10, description="All must hold.")
    then: Name = Field(description="The name of a band.")
    or_sterner: bool = Field(default=False, description="Let the score decide where it gives a sterner band.")
    code: Name | None = Field(default=None, description="The reason code of the rows that it decides; else its name.")

    @property
    def reason_code(self) -> str:
        return self.code or self.name


def list_key(cell: Cell, loose: bool) -> str | None:
    """What is looked up in a list; None for a missing value. A number equals its text, and 7.50 equals 7.5.

    A loose key also ignores case, spaces, dashes among digits, and the zeros or the plus before a number.
    """
    if type(cell) is str and _PLAIN_WORD.fullmatch(cell):  # Most cells are such, and need none of the rest.
        return cell.lower() if loose else cell
    if not (key := label_of(cell)):
        return None
    key = normalize_case(key).replace(" ", "").replace("\t", "") if loose else key
    key = key.replace("-", "") if loose and _DASHED_NUMBER.fullmatch(key) else key
    if _DECIMAL.fullmatch(key):
        key = key.rstrip("0").rstrip(".") if "." in key else key
        return (key.lstrip("+0") if loose else key) or "0"
    if _ROUNDED_ID.fullmatch(key):
        raise CellError(f"{quoted(cell)} is a number that has lost its last digits; send it as text, in full")
    return key


def list_keys(entries: Iterable[Cell], loose: bool) -> frozenset[str]:
    """Files and databases spell true and false in many ways, so either stands for all of its words."""
    keys = {key for entry in entries if (key := list_key(entry, loose))}
    for words in zip(*FLAG_WORDS, strict=True):
        spelt = {spell(word) for word in words for spell in (str.lower, str.title, str.upper)}
        if words[0] in keys:
            keys |= spelt
        elif not keys.isdisjoint(spelt):
            keys.add(words[0])
    return frozenset(keys)


class Input(NamedTuple):
    """A field in one form."""

    column: Column
    """The model's own if that is a number, so that a cell is read in one way."""
    form: Form
    is_number: bool
    """Whether the cell is first read as a number."""
    feature: int | None
    """The position of a column that the model computes."""


class Test(NamedTuple):
    input: int
    condition: FieldCondition
    keys: frozenset[str]
    holds: Callable[[Any], bool]
    if_missing: bool | None


class OverrideMatcher:
    """Finds the first override that holds for each row.

    Doubt goes to the sterner side: a list that stops a row is matched loosely, and one that spares it exactly.
    """

    def __init__(self, overrides: Sequence[OverrideRule], first_band: str, schema: Schema) -> None:
        self._overrides, self._schema = overrides, schema
        self._headers = Headers(column.name for column in (*schema.columns, *schema.inputs()))
        self.inputs: list[Input] = []
        self.tests = [[self._test(each, rule.then == first_band) for each in rule.when] for rule in overrides]
        self.features = [entry.feature for entry in self.inputs if entry.feature is not None]
        self._fields = frozenset(entry.column.name for entry in self.inputs if entry.feature is None)
        self._readers = [partial(_read, entry, reader_of(entry.column).read) for entry in self.inputs]

    def _test(self, condition: FieldCondition, allows: bool) -> Test:
        name, (low, high) = self._headers.find(condition.field) or condition.field, condition.interval
        own = next((c for c in self._schema.columns if c.name == name and c.type == "number"), None)
        is_computed = own and (own.between or own.history)
        feature = next(i for i, f in enumerate(self._schema.features) if f.column == name) if is_computed else None
        is_listed, keys = bool(condition.one_of), frozenset[str]()
        form: Form = "number" if condition.limits else "exact" if is_listed == allows else "loose"
        entry = Input(own or Column(name=name, type="number"), form, bool(own or condition.limits), feature)
        if entry not in self.inputs:
            self.inputs.append(entry)
        holds: Callable[[Any], bool]
        if condition.entries:
            keys = list_keys(condition.entries, form == "loose")
            holds = keys.__contains__ if is_listed else lambda key: key not in keys
        else:
            holds = (lambda number: low <= number <= high) if condition.limits else lambda _: not condition.is_missing
        if_missing = condition.if_missing if condition.is_missing is None else condition.is_missing
        # To pass over a rule that allows is safe.
        return Test(
            self.inputs.index(entry), condition, keys, holds, False if if_missing is None and allows else if_missing
        )

    def match(self, rows: Rows, encoded: Encoded, absent_as_missing: bool) -> list[int]:
        """Positions in the overrides, or NO_OVERRIDE. A row for which that cannot be told gets a fault in `encoded`."""
        faults: list[Fault] = []
        if isinstance(rows, Table):
            columns = [self._column(rows, entry, encoded, absent_as_missing, faults) for entry in self.inputs]
            records: Iterable[Sequence[Any]] = zip(*columns, strict=True)
        else:
            records = [self._record(row, at, encoded, absent_as_missing, faults) for at, row in enumerate(rows)]
        chosen = []
        for row, values in enumerate(records):
            for index, tests in enumerate(self.tests):
                unknown = None
                for at, condition, _, holds, if_missing in tests:
                    if (value := values[at]) is None and if_missing is None:
                        unknown = condition
                    elif not (if_missing if value is None else holds(value)):
                        break
                else:
                    if unknown:
                        faults.append(Fault(row=row, field=unknown.field, message=undecided(self._overrides[index])))
                    chosen.append(index)
                    break
            else:
                chosen.append(NO_OVERRIDE)
        if faults:
            failed = {fault.row for fault in encoded.faults}
            encoded.add_faults(list({fault.row: fault for fault in faults[::-1] if fault.row not in failed}.values()))
        encoded.columns = encoded.columns | self._fields
        return chosen

    def _record(self, row: Any, position: int, encoded: Encoded, lenient: bool, faults: list[Fault]) -> list[Any]:
        values, headers = [], None
        for (column, _, _, feature), read in zip(self.inputs, self._readers, strict=True):
            try:
                if feature is not None:
                    cell = _known(encoded.x.item(position, feature))
                elif not isinstance(row, dict):  # The encoder has refused it.
                    cell = None
                elif column.name in row:
                    cell = row[column.name]
                elif (header := (headers := headers or Headers(row)).find(column.name, self._fields)) is not None:
                    cell = row[header]
                elif lenient:
                    cell = None
                else:
                    raise CellError(_ABSENT.removesuffix("."))
                values.append(read(cell))
            except CellError as error:
                faults.append(Fault(row=position, field=column.name, message=f"{error}."))
                return [None] * len(self.inputs)
        return values

    def _column(self, table: Table, entry: Input, encoded: Encoded, lenient: bool, faults: list[Fault]) -> list[Any]:
        column, form, is_number, feature = entry
        if feature is not None:
            series = pl.Series(encoded.x[:, feature], nan_to_null=True)
        elif (header := Headers(table.names).find(column.name, self._fields)) is None:
            if lenient:
                return [None] * table.n_rows
            detail = f"{no_such_column(column.name, table.names)} The policy's overrides read it."
            raise InputError(detail, [Fault(field=column.name, message=_ABSENT)])
        elif is_number:
            reading = read_series(table.columns[header], adapt_to_file(reader_of(column), column, table, header))
            faults += reading.faults(column.name)
            series = pl.Series(reading.values, nan_to_null=True)
        else:
            series = table.columns[header]
        if form == "number":
            return series.to_list()
        (cells, codes), keys, errors = distinct_cells(series), [], {}
        for code, cell in enumerate(cells):
            try:
                keys.append(list_key(cell, form == "loose"))
            except CellError as error:
                keys.append(None)
                errors[code] = f"{error}."
        bad_rows = np.flatnonzero(np.isin(codes, list(errors))).tolist()
        faults += [Fault(row=row, field=column.name, message=errors[codes[row]]) for row in bad_rows]
        return [keys[code] for code in codes.tolist()]


def undecided(override: OverrideRule) -> str:
    return (
        f"It is missing, so the override {quoted(override.name)} cannot be decided. Send it, or give that condition "
        "`if_missing`."
    )


def _known(number: float) -> float | None:
    return None if math.isnan(number) else number


def _read(entry: Input, read_number: Callable[[Cell], float], cell: Cell) -> float | str | None:
    if entry.is_number and not (type(cell) is float and math.isfinite(cell)):
        cell = _known(read_number(cell))
    return cell if entry.form == "number" else list_key(cell, entry.form == "loose")
