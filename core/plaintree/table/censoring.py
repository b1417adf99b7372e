"""Rows of a duration target that have no end: still under way at the table's cut-off, or never to take place.

Leaving them all out would lose the longest durations. Each that is under way gets a target drawn from the Kaplan-Meier
curve beyond what it has lasted. The curve levels off at the share that never ends, as in a mixture cure model.
`assess/pending.py` then does the same by each row's features.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError, Notice
from plaintree.table.cells import CellError, counted, listed, quoted
from plaintree.table.dataset import Censoring
from plaintree.table.dates import DAY
from plaintree.table.durations import read_moments
from plaintree.table.reading import moment_reader
from plaintree.table.schema import Between, day_text
from plaintree.table.table import Table

NOT_DUE = 0.98
"""If this share of all rows lasts longer than a row has so far, it says nothing yet."""
LEAST_CHANCE = 0.001
MAX_STAND_INS = 10
"""One row that ended stands in for at most so many, so that a mistyped year cannot become that of many."""
MIN_PENDING, TELLING_SHARE, RARE_SHARE = 5, 0.9, 0.01


class OpenRows(NamedTuple):
    rows: Ints
    """Those that ended, and those that may be under way."""
    y: Floats
    """For all the table's rows."""
    censoring: Censoring | None
    n_open: int
    """How many rows the notices speak of."""
    notices: list[Notice]


def with_open_rows(
    between: Between, table: Table, y: Floats, ended: Ints, weights: Floats, cutoff: str | None = None
) -> OpenRows:
    """`y` and `weights` are for all the table's rows. Those without an end may join `ended`, if they have a weight."""
    starts, ends = (read_moments(column, table).values for column in (between.start, between.end))
    last = float(np.nanmax(ends[ended], initial=-np.inf))
    moment = last if cutoff is None else _read_cutoff(between, cutoff, last)
    lasted = between.elapsed(starts, np.array(moment))
    unended = np.flatnonzero(np.isnan(y) & np.isnan(ends) & np.isfinite(lasted) & (weights > 0))
    if not len(unended):
        return OpenRows(ended, y, None, 0, [])
    bounds = lasted[unended]
    times, survival = kaplan_meier(y[ended], weights[ended], bounds, weights[unended])
    # What ended in the last third of the time that any row was watched is the guess for what ends after it.
    watched = max(bounds.max(), np.nanmax(lasted[ended]))
    never = max(0.0, 2 * survival[-1] - survival[np.searchsorted(times, watched * 2 / 3, "right")])
    to_come = survival[np.searchsorted(times, bounds, "right")] - never
    is_due, chances = to_come <= NOT_DUE * (1 - never), np.nan_to_num(to_come / (to_come + never))
    kept = is_due & (chances > LEAST_CHANCE)
    notice = _notice(between, moment, cutoff is None, len(unended), round(chances[kept].sum()), int((~is_due).sum()))
    # Steps of the golden ratio spread the draws evenly among rows that have lasted about as long.
    later = to_come[kept] * ((np.argsort(np.argsort(bounds[kept], kind="stable")) + 1) * (5**0.5 - 1) / 2 % 1)
    draws = times[np.minimum(np.searchsorted(-survival[1:], -never - later), len(times) - 1)]
    if (beyond := later < survival[-1] - never).any():
        scale = np.mean(y[ended][y[ended] >= (median := np.median(y[ended]))] - median)
        excess = scale * np.log((survival[-1] - never) / later[beyond])
        draws[beyond] = np.maximum(bounds[kept][beyond], times[-1]) + excess
    y, rows = y.copy(), np.union1d(ended, unended[kept])
    y[unended[kept]] = draws
    censoring = Censoring(unended[kept], bounds[kept], chances[kept], never) if kept.any() else None
    return OpenRows(rows, y, censoring, len(unended), [notice])


def kaplan_meier(ended: Floats, weights: Floats, bounds: Floats, bound_weights: Floats) -> tuple[Floats, Floats]:
    """The distinct values that ended, and the share of all rows that outlasts each, after a first 1."""
    times, positions = np.unique(ended, return_inverse=True)
    ending = np.bincount(positions, weights)
    leaving = np.bincount(np.searchsorted(times, bounds, "right"), bound_weights, len(times) + 1)
    at_risk = ending[::-1].cumsum()[::-1] + leaving[::-1].cumsum()[::-1][1:]
    drops = -np.diff(np.cumprod(1 - ending / at_risk), prepend=1)
    most = MAX_STAND_INS * ending / (ending.sum() + leaving[1:].sum())
    return times, np.maximum(1 - np.append(0, np.minimum(drops, most).cumsum()), 0)


def tells_pending(values: Floats, is_pending: Flags, has_labels: bool) -> bool:
    """Whether the pending rows have gaps, or labels, that the others hardly have. Such a column is filled in later."""
    if np.count_nonzero(is_pending) < MIN_PENDING:
        return False
    kinds = np.nan_to_num(values + 1).astype(np.int64) if has_labels else np.isnan(values).astype(np.int64)
    among_ended = np.bincount(kinds[~is_pending], minlength=kinds.max() + 1) / np.count_nonzero(~is_pending)
    common = np.bincount(kinds[is_pending]).argsort()[-3:]
    return bool(np.isin(kinds[is_pending], common[among_ended[common] <= RARE_SHARE]).mean() >= TELLING_SHARE)


def known_later_notice(names: list[str], left_out: bool) -> Notice:
    cause = f"the rows that are still under way have gaps or labels in {listed(names)} that the others lack"
    if left_out:
        message = f"Left out {listed(names)} as known only afterwards: {cause}. List it in `features` if it is not."
    else:
        message = f"A feature seems to be known only afterwards: {cause}. If so, every forecast is wrong; remove it."
    return Notice(code="known_later", message=message)


def _read_cutoff(between: Between, cutoff: str, last: float) -> float:
    try:
        moment = moment_reader(between.end).read(cutoff)
    except CellError:
        moment = np.nan
    if np.isnan(moment):
        raise InputError.about("durations", f"The `cutoff` {quoted(cutoff)} is no time such as 2024-05-31T18:00.")
    if moment < last:
        detail = (
            f"{quoted(between.end.name)} goes on until {day_text(last / DAY)}, after the `cutoff` {quoted(cutoff)}."
        )
        raise InputError.about("durations", f"{detail} Give the time at which the table was taken, or none.")
    return float(moment)


def _notice(between: Between, moment: float, is_guessed: bool, count: int, under_way: int, early: int) -> Notice:
    source = f", its latest {quoted(between.end.name)}" * is_guessed
    parts = {
        "about {:,} count as under way, with a time drawn from similar rows that lasted longer": under_way,
        "{:,} are left out as not yet due": early,
        "about {:,} are left out as so overdue that they will not take place": count - under_way - early,
    }
    message = (
        f"Found {counted(count, 'row')} without {quoted(between.end.name)} when the table ends "
        f"({day_text(moment / DAY)}{source}): {'; '.join(text.format(n) for text, n in parts.items() if n)}."
    )
    return Notice(code="no_end", message=message)
