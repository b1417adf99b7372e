"""One table from several with the same columns, such as daily files."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from plaintree.errors import InputError, Notice
from plaintree.table.cells import CellError, Headers, cells_of, counted, listed, quoted, series_of, text_series
from plaintree.table.labels import label_key, label_of, read_flag
from plaintree.table.table import Mark, Origin, Table, joint_decimal

_BEYOND_CHANCE = 10
_REMEDY = "Store the tables in one form, or join them yourself."


def join_tables(tables: Mapping[str, Table]) -> Table:
    """The rows of each in turn. The keys name the tables in messages."""
    (first_name, first), *others = tables.items()
    if not others:
        return first
    headers = [_matching_headers(first_name, first, *named) for named in tables.items()]
    columns, marks = {}, dict[str, Mark]()
    for name in first.names:
        parts = [(table, own[name]) for table, own in zip(tables.values(), headers, strict=True)]
        columns[name] = _joined([table.columns[header] for table, header in parts])
        if len({_vocabulary(table.columns[header]) for table, header in parts} - {None}) > 1:
            spellings = listed(sorted(set(text_series(columns[name].unique().drop_nulls()))))
            raise InputError(f"The tables write yes and no differently in {quoted(name)}: {spellings}. {_REMEDY}")
        decimals = [table.decimal_of(header) for table, header in parts if table.has_decimal_text(header)]
        _agreed(f"the decimal mark of {quoted(name)}", [mark for mark in decimals if mark != "doubtful"])
        kinds = [table.origin.marks.get(header) for table, header in parts]
        if "percent" in kinds:  # Elsewhere 5 may well stand for the 5% that a sheet stores as 0.05.
            _agreed(f"whether {quoted(name)} is shown as a percentage", [kind == "percent" for kind in kinds])
        marks |= {name: kinds[0]} if kinds[0] and len(set(kinds)) == 1 else {}
    origins = [table.origin for table in tables.values()]
    stated = {
        option: _agreed(f"`read.{option}`", [getattr(origin.stated, option) for origin in origins])
        for option in ("decimal", "date_order")
    }
    origin = Origin(
        typed=all(origin.typed for origin in origins),
        stated=origins[-1].stated.model_copy(update=stated),
        decimal=joint_decimal(origins),
        marks=marks,
        notices=tuple(dict.fromkeys(notice for origin in origins for notice in origin.notices)),
    )
    return _without_overlap(Table(columns, origin), [table.n_rows for table in tables.values()])


def _without_overlap(table: Table, sizes: list[int]) -> Table:
    """Exports often overlap, and a row that comes twice would count twice in history, and be tested on itself.

    Twins within one table are separate cases, and tell how many would match across the tables by chance.
    """
    cells = pl.DataFrame({str(at): series for at, series in enumerate(table.columns.values())})
    rows = pl.DataFrame({"key": cells.hash_rows(), "table": np.repeat(np.arange(len(sizes)), sizes)})
    is_first = rows.select(pl.col("table") == pl.col("table").first().over("key")).to_series()
    twins, within = _n_pairs(rows.group_by("key", "table").len()["len"].to_list()), _n_pairs(sizes)
    by_chance = twins * (_n_pairs([table.n_rows]) - within) / max(within, 1)
    if (~is_first).sum() <= _BEYOND_CHANCE * by_chance:
        return table
    message = f"Left out {counted(int((~is_first).sum()), 'row')} that an earlier table has too."
    notices = (*table.notices, Notice(code="overlapping_tables", message=message))
    columns = {name: series.filter(is_first) for name, series in table.columns.items()}
    return Table(columns, table.origin.model_copy(update={"notices": notices}))


def _n_pairs(sizes: list[int]) -> int:
    return sum(size * (size - 1) // 2 for size in sizes)


def _matching_headers(first_name: str, first: Table, name: str, table: Table) -> dict[str, str]:
    """A column that one table lacks is more likely a broken export than a day of missing values."""
    headers = Headers(table.names)
    found = {own: header for own in first.names if (header := headers.find(own, first.columns)) is not None}
    extra = [header for header in table.names if header not in found.values()]
    for lacking, having, columns in ((name, first_name, first.columns.keys() - found), (first_name, name, extra)):
        if columns:
            raise InputError(f"The table {lacking} lacks {listed(sorted(columns))}, which {having} has. {_REMEDY}")
    return found


def _joined(parts: list[pl.Series]) -> pl.Series:
    if len({part.dtype for part in parts}) == 1:
        return pl.concat(parts, rechunk=True)
    return series_of(list(chain.from_iterable(map(cells_of, parts))))


def _vocabulary(series: pl.Series) -> frozenset[str] | None:
    """The two words of a column that says yes or no, or None for any other column."""
    cells = cells_of(series.slice(0, 1000).unique())
    with suppress(CellError):
        words = frozenset(label_key(label_of(cell)) for cell in cells if not math.isnan(read_flag(cell)))
        return words if len(words) == 2 else None
    return None


def _agreed(subject: str, values: Sequence[Any]) -> Any:
    if len(distinct := set(values) - {None}) > 1:
        raise InputError(f"The tables differ in {subject}. {_REMEDY}")
    return next(iter(distinct), None)
