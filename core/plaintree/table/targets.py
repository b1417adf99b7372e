"""Reads the target columns and the cost matrix, and infers the task."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, InputError, Notice
from plaintree.table import names as hints
from plaintree.table.cells import (
    EXACT_WHOLE,
    Headers,
    counted,
    has_fractions,
    int_if_whole,
    listed,
    no_such_column,
    quoted,
)
from plaintree.table.codes import MANY, ValueCounts
from plaintree.table.durations import read_duration
from plaintree.table.infer import RawColumn, TypedColumn
from plaintree.table.labels import LabelReader, label_of, opposite_flag, read_flag
from plaintree.table.limits import MAX_CLASS_LENGTH, Limits
from plaintree.table.reading import adapt_to_file, feature_values, read_cells, read_series, reader_of
from plaintree.table.schema import UNNAMED_TARGET, Column, Label, Schema, Target, Task, label_text
from plaintree.table.stand_ins import heaped_numbers, stand_in_numbers, wild_numbers
from plaintree.table.table import Table

_LARGEST = 1e100
"""Sums of squares of larger targets or weights can overflow."""


@dataclass
class EncodedTarget:
    target: Target
    columns: tuple[Column, ...]
    y: Floats
    """(rows, targets), with NaN where a target is missing."""
    notices: list[Notice]


def read_target(
    sources: Sequence[RawColumn], task: Task | None, limits: Limits, expects_amounts: bool
) -> EncodedTarget:
    for source in sources:
        source.is_target = True
        if source.type is None:
            raise InputError.about(
                source.name, f"The target {quoted(source.name)} has no values, so there is nothing to learn."
            )
        if source.type == "datetime" and task != "classification":
            raise InputError.about(
                "target",
                f"The target {quoted(source.name)} holds dates or times. Predict a number instead, such as the hours "
                "from another column's time, or set `task` to classification.",
            )
    if expects_amounts and not task and all(source.type == "number" for source in sources):
        task = "regression"
    names = tuple(source.name for source in sources)
    if len(sources) == 1 and (single := _read_classes(sources[0], task, limits)):
        typed, labels = single
        return _stack_targets(Target(kind="classes", names=names, classes=(labels,)), [typed])
    if len(sources) > 1 and task != "regression":
        flags = {source.name: flag for source in sources if (flag := _read_flags(source))}
        if not (others := [name for name in names if name not in flags]):
            columns, classes = zip(*flags.values(), strict=True)
            return _stack_targets(Target(kind="flags", names=names, classes=classes), columns)
        if task or any(source.type != "number" for source in sources):
            raise InputError.about(
                "target",
                f"Several targets must be all numbers or all yes/no, and the values of {listed(others)} are not "
                "yes/no. Fit one model for each.",
            )
    return _stack_targets(Target(kind="numbers", names=names), [read_amounts(source) for source in sources])


def _stack_targets(target: Target, columns: Sequence[TypedColumn]) -> EncodedTarget:
    y = np.column_stack([typed.values for typed in columns])
    return EncodedTarget(target, tuple(t.column for t in columns), y, [notice for t in columns for notice in t.notices])


def read_amounts(source: RawColumn) -> TypedColumn:
    """Read targets or weights, refusing magnitudes whose squares would overflow or vanish."""
    typed = _without_codes(source.read("number"))
    name, largest = source.name, np.nanmax(np.abs(typed.values), initial=0)
    if largest > _LARGEST:
        raise InputError.about(name, f"{quoted(name)} has numbers beyond {_LARGEST:g}. Use a larger unit.")
    if 0 < largest < 1 / _LARGEST:
        raise InputError.about(name, f"{quoted(name)} has only numbers below {1 / _LARGEST:g}. Use a smaller unit.")
    return typed


def _without_codes(typed: TypedColumn) -> TypedColumn:
    typed.values = _codes_as_missing(typed.column, typed.values)
    return typed


def _codes_as_missing(column: Column, values: Floats) -> Floats:
    return feature_values(column, 0, values) if column.special else values


def _sent_as_text(source: RawColumn) -> bool:
    return source.table.origin.typed and source.series.dtype in (pl.String, pl.Enum) and not source.spec.stated_type


def _read_classes(source: RawColumn, task: Task | None, limits: Limits) -> tuple[TypedColumn, tuple[Label, ...]] | None:
    """None if the target is a number."""
    if task == "regression":
        return None
    name, as_text = source.name, _sent_as_text(source)
    labels: tuple[Label, ...]
    if source.type == "number":
        typed = _without_codes(source.read())
        if not task and (source.spec.type or source.spec.decimal or typed.column.clock):
            return None
        spread, is_whole = ValueCounts(typed.values), not has_fractions(typed.values)
        if not task and not (name in hints.CODE and spread.repeat):
            is_list = is_whole and len(spread.numbers) > 10 and spread.counts.mean() >= 5 and name not in hints.QUANTITY
            is_list = is_list and (spread.may_be_codes or (len(spread.numbers) <= MANY and spread.are_scattered))
            if not is_whole or (len(spread.numbers) > 10 and not is_list):
                return None
            if len(spread.numbers) > 10 or (len(spread.numbers) > 2 and not as_text):
                raise InputError.about(
                    "task",
                    f"The target {quoted(name)} has {len(spread.numbers)} distinct whole numbers, which may be classes "
                    "or amounts. Set `task` to classification or regression.",
                )
        numbers = np.unique(typed.values[~np.isnan(typed.values)])
        are_spelt = source.is_padded or (not is_whole and name in hints.CODE)
        if not (as_text or are_spelt) and not (np.abs(numbers) >= EXACT_WHOLE).any():
            _check_classes(name, len(numbers), limits)
            typed.values = np.where(np.isnan(typed.values), np.nan, np.searchsorted(numbers, typed.values))
            return typed, tuple(int_if_whole(number) for number in numbers.tolist())
    if source.type == "boolean" and not as_text:
        typed = source.read()
        labels = tuple(flag for flag in (False, True) if (typed.values == flag).any())
        typed.values = typed.values - (labels == (True,))
        return typed, labels
    typed = source.read("category")
    levels = typed.column.levels
    _check_classes(name, len(levels), limits)
    if len(longest := max(levels, key=len)) > MAX_CLASS_LENGTH:
        message = f"The class {quoted(longest)} has over {MAX_CLASS_LENGTH} characters. Shorten the classes."
        raise InputError.about("target", message)
    sent = {label_of(cell): cell for cell in source.distinct[0] if isinstance(cell, int | float)}
    are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,18}", level) for level in levels)
    if are_whole and not (as_text or source.spec.stated_type):
        sent = {level: int(level) for level in levels}
    if any(abs(number) >= 2**63 for number in sent.values()):  # No client could read these back.
        sent = {}
    labels = tuple(_as_sent(sent.get(level, level)) for level in levels)
    if any(isinstance(label, str) for label in labels):
        return typed, labels
    order = sorted(range(len(labels)), key=labels.__getitem__)
    # A missing value becomes position -1, where the NaN is.
    typed.values = np.append(np.argsort(order), np.nan)[np.nan_to_num(typed.values, nan=-1).astype(np.intp)]
    return typed, tuple(labels[position] for position in order)


def _as_sent(label: Label) -> Label:
    return int_if_whole(label) if isinstance(label, float) else label


def _check_classes(name: str, count: int, limits: Limits) -> None:
    if count > limits.classes:
        raise InputError.about(
            "target",
            f"The target {quoted(name)} has {count:,} classes, and the limit is {limits.classes:,}. "
            "Merge the rare ones, or set `task` to regression if they are amounts.",
        )


def _read_flags(source: RawColumn) -> tuple[TypedColumn, tuple[Label, ...]] | None:
    """None unless every value is a yes or a no."""
    if source.type == "number" and has_fractions(source.plain[0]):
        return None
    cells, codes = source.distinct
    reading = read_cells(read_flag, cells, codes)
    if reading.errors:
        return None
    spelt: dict[float, Label] = {}
    for position in np.argsort(-np.bincount(codes), kind="stable"):
        cell = cells[position]
        if not math.isnan(flag := read_flag(cell)):
            if source.type in ("boolean", "number") and not _sent_as_text(source):
                spelt.setdefault(flag, bool(flag) if source.type == "boolean" else int(flag))
            else:
                spelt.setdefault(flag, label_of(cell) if isinstance(cell, str) else _as_sent(cell))
    if not spelt:
        return None
    labels = tuple(spelt[flag] if flag in spelt else opposite_flag(spelt[1 - flag]) for flag in (0.0, 1.0))
    return TypedColumn(Column(name=source.name, type="boolean"), reading.values), labels


def check_classes_vary(target: Target, y: Floats) -> None:
    """A constant number is an answer of sorts. A single class means that the other's rows are not in the table."""
    if target.classes and (y == y[0]).all():
        only = [labels[int(code)] for labels, code in zip(target.classes, y[0], strict=True)]
        which = f"The target {listed(target.names)} has only the class" if len(only) == 1 else "The targets have only"
        raise InputError.about(
            "target",
            f"{which} {listed(only)} in the {counted(len(y), 'row')} that can be used, so there is nothing to tell "
            "apart. Add rows of another class. If an empty cell means no, fill it in.",
        )


class Extremes(NamedTuple):
    """The values of a numeric target that look like mistakes."""

    name: str
    rows: Ints
    description: str


def find_extremes(target: Target, y: Floats, rows: Ints, place: Callable[[int], str] = str) -> list[Extremes]:
    """`rows` are the numbers of the rows of `y` in the table."""
    found = []
    for name, values in zip(target.names, y.T, strict=True) if target.kind == "numbers" else ():
        odd = stand_in_numbers(values)
        for find in (wild_numbers, heaped_numbers):
            odd += find(values[~np.isin(values, odd)] if odd else values)
        if odd:
            own, rest = rows[is_odd := np.isin(values, odd)], values[~is_odd]
            noun = "rows" if len(own) > 1 else "row"
            places = ", ".join(map(place, own[:3].tolist())) + f" and {len(own) - 3:,} more" * (len(own) > 3)
            description = (
                f"The target {quoted(name)} has {listed(odd)} in {noun} {places}, "
                f"while its other values lie from {rest.min():.12g} to {rest.max():.12g}. That looks like a typing "
                "error, or a stand-in for no value."
            )
            found.append(Extremes(name, own, description))
    return found


def cost_matrix(costs: Mapping[str, Mapping[str, float]], target: Target) -> Floats:
    if target.kind != "classes":
        raise InputError.about("costs", "`costs` apply only to one target of classes. Remove them.")
    labels = [label_text(label) for label in target.classes[0]]
    reader = LabelReader(labels)

    def position(label: str) -> int:
        try:
            return int(reader.read(label))
        except ValueError:
            raise InputError.about(
                "costs", f"`costs` names {quoted(label)}, but the classes are {listed(labels)}."
            ) from None

    matrix = 1 - np.eye(len(labels))
    for actual, row in costs.items():
        index = position(actual)
        for predicted, cost in row.items():
            matrix[index, position(predicted)] = cost
    if matrix.max() > _LARGEST:
        raise InputError.about("costs", f"`costs` has numbers beyond {_LARGEST:g}. Use a larger unit.")
    if len(labels) > 1 and (matrix == matrix[:, :1]).all():
        raise InputError.about(
            "costs", "With these `costs` every prediction costs the same. Make some mistake cost more."
        )
    return matrix


def encode_target(schema: Schema, table: Table) -> tuple[Floats, list[Fault]]:
    """A labelled table's targets as `Dataset.y` holds them, with NaN where one is missing or at fault."""
    target, headers = schema.target, Headers(table.names)
    y = np.empty((table.n_rows, len(target.names)))
    faults: list[Fault] = []
    for index, name in enumerate(target.names):
        header = headers.find(name, {column.name for column in schema.columns})
        source_table, column = table, schema.target_columns[index] if schema.target_columns else None
        if header is None and column and column.between:
            durations, unread = read_duration(column.between, table)
            source_table, header, faults = Table({name: pl.Series(durations, nan_to_null=True)}), name, faults + unread
        if header is None:
            hint = " An import takes the name of what it predicts as `target`." * (name == UNNAMED_TARGET)
            absent = Fault(field=name, message="The target is absent.")
            raise InputError(no_such_column(name, table.names) + hint, [absent])
        classes = LabelReader([label_text(label) for label in target.classes[index]] if target.classes else [])
        by_text = bool(target.classes) if column is None else column.type == "category"
        column = column or Column(name=name, type="number")
        reader = classes if by_text else adapt_to_file(reader_of(column), column, source_table, header)
        reading = read_series(source_table.columns[header], reader)
        faults += reading.faults(name)
        reading.values = _codes_as_missing(column, reading.values)
        if target.kind == "classes" and not by_text:
            numbers, codes = np.unique(reading.values, return_inverse=True)
            convert = bool if column.type == "boolean" else float
            reading = read_cells(classes.read, [None if math.isnan(n) else convert(n) for n in numbers], codes)
            faults += reading.faults(name)
        y[:, index] = reading.values
    return y, sorted(faults, key=lambda fault: fault.row or 0)
