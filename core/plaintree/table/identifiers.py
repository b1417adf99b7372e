"""Detection of columns that are no features (identifiers, free text), and of rows to hold out together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Notice
from plaintree.table.cells import cell_text, quoted, sample_cells
from plaintree.table.infer import RawColumn, has_fractions
from plaintree.table.labels import label_key, label_of
from plaintree.table.numbers import is_missing
from plaintree.table.schema import Feature

_ENTITY = (
    r"(?:card|customer|client|user|account|patient|subject|member|employee|person|passenger|student|household"
    r"|vessel|ship|device|session|order|transaction|booking|invoice|tail)"
)
_ENTITY_NAME = re.compile(
    rf"(?:.* )?(?:id|uuid|guid|mmsi|imo|iban|ssn|vin|e ?mail)|id .*|(?:.* )?{_ENTITY} ?(?:id|name|number|num|no|nr|key)"
    rf"|{_ENTITY}"
)
"""Names of columns that say who or what a row is about."""
_NUMBERED_NAME = re.compile(
    r"(?:.* )?(?:(?:cust|acct?|emp|usr|merchant|terminal|store|shop|branch|supplier|vendor|seller|buyer|driver|agent"
    r"|vehicle|machine|product|item|policy|claim|contract|loan|case|ticket|flight|phone|serial|reference"
    r"|berth|truck|container|subscriber|borrower|tenant|payer|payee|plate|imo)"
    rf" ?(?:id|number|num|no|nr|nbr|key|ref|code)|{_ENTITY} ?(?:nbr|ref|code))"
)
"""Further such names, for whole numbers. Under these names text may well be a useful label."""
_BARE_NAME = re.compile(
    r"cust|acct|merchant|terminal|store|shop|supplier|vendor|seller|buyer|driver|agent|cardholder|sku"
    r"|payer|payee|policy ?holder|account ?holder|beneficiary|counter ?party|(?:licen[cs]e |number )?plate|subscriber"
    r"|borrower|lender|debtor|creditor|tenant|landlord|claimant|insured|applicant|sender|recipient|receiver|owner"
    r"|shipper|consignee|carrier|broker|dealer|provider|employer|operator|truck|trailer|container|berth|vehicle"
)
"""These may also name an amount, so the numbers must be spread as identifiers are."""
_SUFFIXED_NAME = re.compile(r".+ (?:no|nr|nbr|num|number)")
_COUNTING_NAME = re.compile(
    r"(?:.* )?(?:minute|hour|day|week|wk|month|quarter|year|period|install?(?:ment)?|seq|sequence|step|round|cycle|lap"
    r"|attempt|try|retry|visit|trial|iteration|epoch|episode|revision|version|floor|level|page|rank|atomic|mass|copy"
    r"|octane|cetane|reynolds|total|[a-z]+[^isu ]s) \w+|(?:total|avg|average|mean|min|max) .*"
)
"""Among names with such a suffix, those of a place in a sequence or of a count, as in `week no` and `rooms number`."""
_CODE_NAME = re.compile(r"(?:.* )?(?:code|zip|zipcode|postcode|mcc)")
_SERIAL_NAME = re.compile(
    r"(?:row |level )?(?:index|idx)|row|rowid|rownames?|record|obs|unnamed.*|name|phone|serial|level 0"
    r"|(?:.* )?(?:key|no|nr|number|ref)|"
)
"""Names that suggest an identifier only if most values are distinct."""
_MANY_ENTITIES = 30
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


def name_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def is_entity_name(name: str) -> bool:
    return _ENTITY_NAME.fullmatch(name_words(name)) is not None


def _left_out(code: str, name: str, reason: str) -> Notice:
    return Notice(code=code, message=f"{quoted(name)} is left out: {reason}. List it in `features` to use it.")


def screen_column(source: RawColumn, weighted: bool = False) -> Screening:
    """If the rows are `weighted`, a value that comes only twice may stand for many cases."""
    name, series = source.name, source.series
    if series.dtype == pl.Binary and any(isinstance(cell, list | dict) for cell in source.distinct[0]):
        nested = sum(isinstance(cell, list | dict) for cell in sample_cells(series, 200))
        if nested > min(200, len(series) - series.null_count()) / 2:
            message = f"{quoted(name)} is left out: it holds lists or objects. Make a column of each part to use it."
            return Screening(Notice(code="nested_column", message=message))
    kind = source.type
    if kind is None:
        return Screening(Notice(code="empty_column", message=f"{quoted(name)} is left out: it has no values."))
    words = name_words(name)
    is_entity = is_entity_name(name) or (kind == "number" and _numbers_entities(source, words))
    is_code = kind == "number" and _CODE_NAME.fullmatch(words) is not None
    named = is_entity or is_code or _SERIAL_NAME.fullmatch(words) is not None
    if kind not in ("number", "category") or (kind == "number" and (not named or _has_fractions(source))):
        return Screening()

    n_values = len(series) - series.null_count()
    n_distinct = series.n_unique() - bool(series.null_count())
    mostly_distinct = n_distinct > n_values / 2 and n_distinct >= (3 if named else 10)
    many_entities = is_entity and n_distinct >= _MANY_ENTITIES
    names_things = kind == "number" and (is_entity or is_code) and not source.spec.stated_type
    as_labels = names_things and not mostly_distinct and 2 < n_distinct <= _MAX_LABELS
    if kind == "number":
        dropped = mostly_distinct or many_entities or (is_code and n_distinct > _MAX_LABELS)
    else:
        unique = n_distinct == n_values or n_distinct >= _MANY_ENTITIES or named
        dropped = (mostly_distinct and unique) or many_entities or n_distinct > _MAX_LABELS
    if not dropped:
        return Screening(as_labels=as_labels)

    counts = f"{n_distinct:,} distinct values in {n_values:,} rows"
    texts = [cell_text(cell) for cell in sample_cells(series, 100)]
    if not named and sum(len(text.split()) for text in texts) >= 4 * len(texts):
        notice, rank = _left_out("free_text", name, f"it looks like free text, with {counts}"), 0
    else:
        notice = _left_out("identifier", name, f"it looks like an identifier, with {counts}")
        rank = 0 if n_distinct == n_values else 3 if is_entity and "name" not in words else 1 + is_entity
    repeated = not mostly_distinct or (weighted and n_distinct < n_values)
    # Stating a column's type asks for it to be used.
    return Screening(None if source.spec.stated_type else notice, rank, repeated, as_labels)


def _numbers_entities(source: RawColumn, words: str) -> bool:
    if _NUMBERED_NAME.fullmatch(words):
        return True
    is_bare = _BARE_NAME.fullmatch(words) is not None
    if not is_bare and (not _SUFFIXED_NAME.fullmatch(words) or _COUNTING_NAME.fullmatch(words)):
        return False
    numbers, counts = np.unique((values := source.plain[0])[~np.isnan(values)], return_counts=True)
    if len(numbers) < (1 if is_bare else _MANY_ENTITIES):
        return False
    # Amounts crowd around a usual size, while the rows of entities are spread over all their numbers.
    if np.abs(counts.cumsum() / counts.sum() - np.linspace(0, 1, len(counts) + 1)[1:]).max() < 0.12:
        return True
    # Some entities are far busier than others, but unlike common amounts they are no neighbours, or far from 0.
    logs = np.log(counts) - np.log(counts).mean()
    is_smooth = logs[1:] @ logs[:-1] > 0.25 * (logs @ logs)
    return len(numbers) >= _MANY_ENTITIES and bool(numbers[0] >= 10_000 or (numbers[0] > 0 and not is_smooth))


def _has_fractions(source: RawColumn) -> bool:
    if has_fractions(source.plain[0]):
        return True
    return not source.series.dtype.is_numeric() and any(
        re.search(r"\d[.,]\d{0,1}[1-9](?!\d)", cell_text(cell)) for cell in sample_cells(source.series, 200)
    )


def group_codes(source: RawColumn) -> Ints:
    """Codes from 0. A row without a value is a group of its own."""
    cells, codes = source.distinct
    keys = [label_key(label_of(cell_text(cell))) for cell in cells]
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
