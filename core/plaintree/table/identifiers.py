"""Columns that name rows rather than describe them, and the groups of rows that they form."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from plaintree.arrays import Ints
from plaintree.errors import Notice
from plaintree.table.cells import cell_text, quoted, sample_cells
from plaintree.table.infer import Source, has_fractions
from plaintree.table.labels import label_key, label_of
from plaintree.table.numbers import is_missing

_THING = (
    r"(?:card|customer|client|user|account|patient|subject|member|employee|person|passenger|student|household"
    r"|vessel|ship|device|session|order|transaction|booking|invoice|tail)"
)
_IDENTITY = re.compile(
    rf"(?:.* )?(?:id|uuid|guid|mmsi|imo|iban|ssn|vin|e ?mail)|id .*|(?:.* )?{_THING} ?(?:id|name|number|num|no|nr|key)"
    rf"|{_THING}"
)
"""Names of columns that say who or what a row is about."""
_SERIAL = re.compile(
    r"(?:row |level )?(?:index|idx)|row|rowid|rownames?|record|obs|unnamed.*|name|phone|serial|level 0"
    r"|(?:.* )?(?:key|no|nr|number|ref)|"
)
"""Names that suggest an identifier only if most values are distinct."""
_MANY_THINGS = 30
_MOST_LABELS = 1000


@dataclass(frozen=True)
class Verdict:
    left_out: Notice | None = None
    group_rank: int = 0
    """How surely rows with the same value belong together; 0 if not."""
    repeated: bool = False
    """Each label has several rows, so the column can serve if there is no other."""


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def names_a_thing(name: str) -> bool:
    return _IDENTITY.fullmatch(_words(name)) is not None


def _left_out(code: str, name: str, why: str) -> Notice:
    return Notice(code=code, message=f"{quoted(name)} is left out: {why}. List it in `features` to use it.")


def judge(source: Source) -> Verdict:
    name, series = source.name, source.series
    if series.dtype == pl.Binary and any(isinstance(cell, list | dict) for cell in source.distinct[0]):
        nested = sum(isinstance(cell, list | dict) for cell in sample_cells(series, 200))
        if nested > min(200, len(series) - series.null_count()) / 2:
            message = f"{quoted(name)} is left out: it holds lists or objects. Make a column of each part to use it."
            return Verdict(Notice(code="nested_column", message=message))
    kind = source.type
    if kind is None:
        return Verdict(Notice(code="empty_column", message=f"{quoted(name)} is left out: it has no values."))
    is_thing = names_a_thing(name)
    named = is_thing or _SERIAL.fullmatch(_words(name)) is not None
    if kind not in ("number", "category") or (kind == "number" and (not named or _has_fractions(source))):
        return Verdict()

    n_values = len(series) - series.null_count()
    n_distinct = series.n_unique() - bool(series.null_count())
    mostly_distinct = n_distinct > n_values / 2 and n_distinct >= (3 if named else 10)
    many_things = is_thing and n_distinct >= _MANY_THINGS
    if kind == "number":
        dropped = mostly_distinct
    else:
        unique = n_distinct == n_values or n_distinct >= _MANY_THINGS or named
        dropped = (mostly_distinct and unique) or many_things or n_distinct > _MOST_LABELS
    if not dropped:
        return Verdict(group_rank=2 if many_things else 0)

    counts = f"{n_distinct:,} distinct values in {n_values:,} rows"
    texts = [cell_text(cell) for cell in sample_cells(series, 100)]
    if not named and sum(len(text.split()) for text in texts) >= 4 * len(texts):
        notice, rank = _left_out("free_text", name, f"it looks like free text, with {counts}"), 0
    else:
        notice = _left_out("identifier", name, f"it looks like an identifier, with {counts}")
        rank = 0 if n_distinct == n_values else 3 if is_thing and "name" not in _words(name) else 1 + is_thing
    # A column whose type was stated is wanted.
    return Verdict(None if source.spec.stated_type else notice, rank, repeated=not mostly_distinct)


def _has_fractions(source: Source) -> bool:
    if has_fractions(source.plain[0]):
        return True
    return not source.series.dtype.is_numeric() and any(
        re.search(r"\d[.,]\d{0,1}[1-9](?!\d)", cell_text(cell)) for cell in sample_cells(source.series, 200)
    )


def group_codes(source: Source) -> Ints:
    """Codes from 0. A row without a value is a group of its own."""
    cells, codes = source.distinct
    keys = [label_key(label_of(cell_text(cell))) for cell in cells]
    seen: dict[str, int] = {}
    is_label = source.type == "category"
    absent = [not key or (not is_label and is_missing(key)) for key in keys]
    positions = [-1 if gone else seen.setdefault(key, len(seen)) for key, gone in zip(keys, absent, strict=True)]
    groups = np.array(positions, dtype=np.intp)[codes]
    alone = groups < 0
    groups[alone] = len(seen) + np.arange(np.count_nonzero(alone))
    return groups
