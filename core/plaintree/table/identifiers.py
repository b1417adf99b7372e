"""Detection of columns that are no features (identifiers, free text), and of rows to hold out together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Notice
from plaintree.table import names
from plaintree.table.cells import cell_text, has_fractions, quoted, sample_cells
from plaintree.table.codes import MANY, ValueCounts
from plaintree.table.infer import RawColumn
from plaintree.table.labels import label_key
from plaintree.table.numbers import is_missing
from plaintree.table.schema import Feature

_KEY = re.compile(r"[^\W\d]{0,5}[-_ ]?\d{5,}|(?=.*\d)[-\da-fA-F]{16,}")
"""Such as `PRV51001` or a UUID. A code has fewer digits."""
_KEY_DIGITS = 7
_MAX_LABELS = 1000
_MIN_DUPLICATE_SHARE = 0.02
"""Fewer duplicates than this share of the rows cannot move a metric by much."""
_MIN_TIMES_CHANCE = 10
_CHANCE_FEATURES = 3
"""Chance is estimated from the few features with the fewest ties, since features are seldom independent."""


@dataclass(frozen=True)
class Screening:
    left_out: Notice | None = None
    group_rank: int = 0
    """The column's priority as the default group for validation; 0 if it is no candidate."""
    repeated: bool = False
    """Whether its labels repeat, so that it can be a feature if there is no other."""
    as_labels: bool = False
    """Whether its numbers only name things, and so must be read as labels."""
    notices: tuple[Notice, ...] = ()


def _left_out(code: str, name: str, reason: str) -> Notice:
    return Notice(code=code, message=f"{quoted(name)} is left out: {reason}. List it in `features` to use it.")


def screen_column(source: RawColumn, weighted: bool = False, outcomes: Floats | None = None) -> Screening:
    """If the rows are `weighted`, a value that comes only twice may stand for many cases.

    `outcomes` has a row of numbers for each of the source's, which show whether its numbers act as a quantity does.
    """
    name, series = source.name, source.series
    if series.dtype == pl.Binary and any(isinstance(cell, list | dict) for cell in source.distinct[0]):
        nested = sum(isinstance(cell, list | dict) for cell in sample_cells(series, 200))
        if nested > min(200, len(series) - series.null_count()) / 2:
            message = f"{quoted(name)} is left out: it holds lists or objects. Make a column of each part to use it."
            return Screening(Notice(code="nested_column", message=message))
    kind = source.type
    if kind is None:
        return Screening(Notice(code="empty_column", message=f"{quoted(name)} is left out: it has no values."))
    if source.table.origin.marks.get(name) == "index" or (kind == "number" and _counts_rows(source)):
        return Screening(_left_out("identifier", name, "it is the stored index of a frame"))
    role = _role_of_numbers(source, outcomes) if kind == "number" else None
    if kind != "category" and not role:
        return Screening()

    n_values = len(series) - series.null_count()
    n_distinct = series.n_unique() - bool(series.null_count())
    texts = [cell_text(cell) for cell in sample_cells(series, 100)]
    are_keys = not role and name not in names.CODE and sum(map(bool, map(_KEY.fullmatch, texts))) > 0.9 * len(texts)
    are_keys = are_keys and (not texts[0].isdigit() or len(texts[0]) >= _KEY_DIGITS)
    is_entity = role == "entity" or (not role and (name in names.ENTITY or are_keys))
    named = bool(role) or is_entity or name in names.SERIAL or name in names.ROW_NUMBER
    mostly_distinct = n_distinct > n_values / 2 and n_distinct >= (3 if named else 10)
    many_entities = is_entity and n_distinct >= MANY
    as_labels = role in ("entity", "code") and not source.spec.stated_type
    as_labels = as_labels and not mostly_distinct and 2 < n_distinct <= _MAX_LABELS
    if role:
        dropped = mostly_distinct or many_entities or (role == "code" and n_distinct > _MAX_LABELS)
    else:
        unique = n_distinct == n_values or n_distinct >= MANY or named
        dropped = (mostly_distinct and unique) or many_entities or n_distinct > _MAX_LABELS
    if not dropped:
        if not as_labels or name in names.CODE or name in names.ENTITY or name in names.NUMBERED_ENTITY:
            return Screening(as_labels=as_labels)
        message = (
            f"{quoted(name)} is read as labels, since its {n_distinct:,} numbers look like codes. If they are amounts, "
            f"set `columns.{name}.type` to number. If they say whom a row is about, make it the `validation.group`."
        )
        return Screening(as_labels=True, notices=(Notice(code="numbers_as_labels", message=message),))

    counts = f"{n_distinct:,} distinct values in {n_values:,} rows"
    if not named and sum(len(text.split()) for text in texts) >= 4 * len(texts):
        notice, rank = _left_out("free_text", name, f"it looks like free text, with {counts}"), 0
    else:
        notice = _left_out("identifier", name, f"it looks like an identifier, with {counts}")
        is_key = is_entity and "name" not in names.name_words(name)
        rank = 0 if n_distinct == n_values else 3 if is_key else 1 + is_entity
    repeated = not mostly_distinct or (weighted and n_distinct < n_values)
    # Stating a column's type asks for it to be used.
    return Screening(None if source.spec.stated_type else notice, rank, repeated, as_labels)


def _role_of_numbers(source: RawColumn, outcomes: Floats | None) -> Literal["entity", "code", "serial"] | None:
    """What the numbers name, or None if they are a quantity. A serial identifies only if most are distinct."""
    name, values = source.name, source.plain[0]
    if _has_fractions(source):
        return "code" if name in names.CODE and ValueCounts(values).repeat else None
    if name in names.ENTITY or name in names.NUMBERED_ENTITY:
        # A `passenger number` may count the passengers.
        may_count = name in names.SOME_NUMBER and np.nanmax(values, initial=0) < 1000
        counts = may_count and (spread := ValueCounts(values)).repeat and spread.effect_on(outcomes) == "gradual"
        return None if counts else "entity"
    if name in names.ROW_NUMBER:
        return "serial"
    if (
        source.spec.stated_type
        or source.series.dtype == pl.Duration
        or not len((spread := ValueCounts(values)).numbers)
    ):
        return None
    # A ship's tonnage repeats as a code does, and the ship's own ways may hide its effect.
    if name in names.QUANTITY and name not in names.CODE:
        return None
    may_name = name in names.ENTITY_OR_AMOUNT or (name in names.SOME_NUMBER and name not in names.COUNT)
    may_be_codes = spread.may_be_codes or (spread.repeat and source.is_padded)
    if not (may_be_codes or may_name or name in names.CODE or name in names.SERIAL):
        return None
    effect = spread.effect_on(outcomes)
    # Identifiers are handed out in order, or have one length.
    is_irregular = len(spread.numbers) >= MANY and not (spread.are_one_size or spread.are_sequence)
    if name in names.CODE:
        return None if is_irregular and (effect == "gradual" or not spread.repeat) else "code"
    # No amount has one such length, and Unix times lie close together.
    if may_be_codes and spread.digits > _KEY_DIGITS + 1 and spread.numbers[-1] > 1.3 * spread.numbers[0]:
        return "entity"
    if (effect == "gradual" and (spread.repeat or not spread.are_sequence)) or (is_irregular and not spread.repeat):
        return None
    if may_name and (name in names.ENTITY_OR_AMOUNT or len(spread.numbers) >= MANY):
        # Some entities are far busier than others, but unlike common amounts they are no neighbours, or far from 0.
        lowest = spread.numbers[0]
        if spread.are_even or (len(spread.numbers) >= MANY and (lowest >= 10_000 or (lowest > 0 and not spread.crowd))):
            return "entity"
    if may_be_codes and spread.digits >= _KEY_DIGITS and name not in names.DATE and name not in names.TIME:
        return "entity"
    return "code" if may_be_codes and effect == "erratic" else "serial" if name in names.SERIAL else None


def _counts_rows(source: RawColumn) -> bool:
    """Whether it is a frame's index in a file that does not say so. That of joined frames starts again."""
    steps = np.diff(source.plain[0][:5000]) if source.name in names.FRAME_INDEX else np.zeros(0)
    return not source.spec.stated_type and len(steps) > 2 and bool(np.mean(steps == 1) > 0.8)


def _has_fractions(source: RawColumn) -> bool:
    if has_fractions(source.plain[0]):
        return True
    return not source.series.dtype.is_numeric() and any(
        re.search(r"\d[.,]\d{0,1}[1-9](?!\d)", cell_text(cell)) for cell in sample_cells(source.series, 200)
    )


def group_codes(source: RawColumn) -> Ints:
    """Codes from 0. A row without a value is a group of its own."""
    cells, codes = source.distinct
    keys = [label_key(cell_text(cell)) for cell in cells]
    seen: dict[str, int] = {}
    is_label = source.type == "category"
    positions = [seen.setdefault(key, len(seen)) if key and (is_label or not is_missing(key)) else -1 for key in keys]
    groups = np.array(positions, dtype=np.intp)[codes]
    alone = groups < 0
    groups[alone] = len(seen) + np.arange(np.count_nonzero(alone))
    return groups


def duplicate_groups(x: Floats, features: Sequence[Feature]) -> Ints | None:
    """A code for each set of rows with the same features, or None unless there are far more than chance would give.

    Duplicates, as from oversampling, reward memorising if they span folds. Rows equal by chance are separate cases.
    """
    hashes = pl.DataFrame(x, orient="row").hash_rows().to_numpy()
    ordered = np.sort(hashes)
    copies = np.count_nonzero(ordered[1:] == ordered[:-1])
    if copies < _MIN_DUPLICATE_SHARE * len(x):
        return None
    _, first, codes = np.unique(hashes, return_index=True, return_inverse=True)
    by_column: dict[str, float] = {}  # The parts of a date are far from independent, so only the finest counts.
    for feature, values in zip(features, x.T, strict=True):
        by_column[feature.column] = min(by_column.get(feature.column, 1), tie_chance(values[first]))
    tie_chances = sorted(by_column.values())
    by_chance = len(x) ** 2 / 2 * np.prod(tie_chances[:_CHANCE_FEATURES])
    if copies < _MIN_TIMES_CHANCE * by_chance:
        return None
    return np.argsort(np.argsort(first))[codes]  # In the rows' order, so that no model depends on the hash function.


def tie_chance(values: Floats | Ints) -> float:
    return float(((np.unique(values, return_counts=True)[1] / len(values)) ** 2).sum())
