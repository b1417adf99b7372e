"""Splitting rows into folds that respect groups, time and class shares."""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.table.cells import counted
from plaintree.table.dataset import Dataset

PERIODS_PER_FOLD = 4


class Fold(NamedTuple):
    train: Ints
    test: Ints


def make_folds(dataset: Dataset, count: int, seed: int) -> list[Fold]:
    """Up to `count` folds, fewer (or none) if the table has too few rows, groups or distinct times.

    scikit-learn's splitters refuse such tables and rare classes, and cannot honour time and groups together.
    """
    if dataset.times is not None:
        return _usable(_forward_in_time(dataset, count))
    assign = _assign_rows if dataset.groups is None else _assign_groups
    return _folds_of(assign(dataset, count, np.random.default_rng(seed)), count)


def enough_folds(dataset: Dataset, count: int, seed: int, held_out_rows: int) -> list[Fold]:
    """Only enough of the `count` folds to test about `held_out_rows`: the last, which in time train on the most."""
    folds = make_folds(dataset, count, seed)
    return folds[-1 - int(np.searchsorted(np.cumsum([len(fold.test) for fold in folds[::-1]]), held_out_rows)) :]


def interleaved_folds(dataset: Dataset, count: int) -> list[Fold]:
    """Folds that test every row. In time they take periods in turn, so that neighbouring rows stay together."""
    if dataset.times is None:
        return make_folds(dataset, count, 0)
    times = dataset.times
    if dataset.groups is not None:
        firsts = np.full(dataset.groups.max() + 1, np.inf)
        np.minimum.at(firsts, dataset.groups, times)
        times = firsts[dataset.groups]
    row_folds = np.searchsorted(np.sort(times), times) * PERIODS_PER_FOLD * count // len(times) % count
    return _folds_of(row_folds, count)


def _folds_of(row_folds: Ints, count: int) -> list[Fold]:
    folds = (Fold(np.flatnonzero(row_folds != fold), np.flatnonzero(row_folds == fold)) for fold in range(count))
    return _usable(folds)


def _usable(folds: Iterable[Fold]) -> list[Fold]:
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def make_holdout(dataset: Dataset, share: float, seed: int) -> list[Fold]:
    """One fold that tests about this share of the rows, or none if the table does not allow it."""
    if dataset.times is not None:
        start = np.sort(dataset.times)[-max(1, round(share * dataset.n_rows))]
        fold = _time_fold(dataset, start, np.inf)
    else:
        tested = _systematic_sample(dataset, share, np.random.default_rng(seed))
        fold = Fold(np.flatnonzero(~tested), np.flatnonzero(tested))
    return _usable([fold])


def describe_scheme(dataset: Dataset, folds: Sequence[Fold], holdout: float | None = None) -> str:
    count = len(folds)
    grouped = f", keeping each {dataset.group_column} together" if dataset.group_column else ""
    if dataset.times is not None:
        unit = f"day{'s' * (dataset.gap != 1)}" if dataset.times_are_days else "in that column's units"
        gap = f" with a gap of {dataset.gap:g} {unit}" if dataset.gap else ""
        cut = f"a hold-out of the last {100 * holdout:g}%" if holdout else f"{counted(count, 'fold')} forward"
        shares = dict.fromkeys(f"{pick(len(fold.train) for fold in folds) / dataset.n_rows:.0%}" for pick in (min, max))
        trained = "" if holdout else f", trained on {' to '.join(shares)} of the rows"
        return f"{cut} in {dataset.time_column}{gap}{grouped}{trained}"
    kind = "stratified" if dataset.schema.target.kind == "classes" else "random"
    return f"a {kind} hold-out of {100 * holdout:g}%{grouped}" if holdout else f"{count} {kind} folds{grouped}"


def sampling_units(dataset: Dataset) -> tuple[Ints, Ints]:
    """Each row's sampling unit (its group, or else the row itself), and each unit's stratum (its rarest class)."""
    if dataset.groups is None:
        return np.arange(dataset.n_rows), _strata(dataset)
    row_units, strata = np.unique(dataset.groups, return_inverse=True)[1], _strata(dataset)
    rarest = np.full(row_units.max() + 1, strata.max())
    np.minimum.at(rarest, row_units, strata)
    return row_units, rarest


def _systematic_sample(dataset: Dataset, share: float, rng: np.random.Generator) -> Flags:
    """Evenly spaced picks from units that are shuffled within their strata."""
    row_units, strata = sampling_units(dataset)
    order = np.lexsort((rng.random(len(strata)), strata))
    picked = np.empty(len(order), np.bool_)
    picked[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    return picked[row_units]


def _strata(dataset: Dataset) -> Ints:
    """Each row's class, numbered from the rarest; all 0 for other targets."""
    if dataset.schema.target.kind != "classes":
        return np.zeros(dataset.n_rows, np.int64)
    classes = dataset.y[:, 0].astype(np.int64)
    return np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]


def _assign_rows(dataset: Dataset, count: int, rng: np.random.Generator) -> Ints:
    order = rng.permutation(dataset.n_rows)
    order = order[np.argsort(_strata(dataset)[order], kind="stable")]
    row_folds = np.empty(dataset.n_rows, np.int64)
    row_folds[order] = np.arange(dataset.n_rows) % count
    return row_folds


def _assign_groups(dataset: Dataset, count: int, rng: np.random.Generator) -> Ints:
    """Give each group, largest first, to the fold that so far has least of the group's rarest class."""
    (row_groups, rarest), strata = sampling_units(dataset), _strata(dataset)
    sizes = np.bincount(row_groups)
    shares = np.bincount(row_groups, strata == rarest[row_groups])
    order = np.lexsort((rng.random(len(sizes)), -shares, rarest))
    group_folds = np.empty(len(sizes), np.int64)
    loads, stratum = [(0.0, 0, fold) for fold in range(count)], 0
    for group, group_stratum, share, size in zip(
        *(array.tolist() for array in (order, rarest[order], shares[order], sizes[order])), strict=True
    ):
        if group_stratum != stratum:
            loads, stratum = sorted((0.0, rows, fold) for _, rows, fold in loads), group_stratum
        load, rows, group_folds[group] = lightest = loads[0]
        heapq.heapreplace(loads, (load + share, rows + size, lightest[2]))
    return group_folds[row_groups]


def forward_starts(times: Floats, count: int) -> Floats:
    """Cut the later half of the rows into periods. A model of fewer rows says little about one of them all."""
    return np.unique(np.sort(times)[np.arange(count, 2 * count) * len(times) // (2 * count)])


def _forward_in_time(dataset: Dataset, count: int) -> list[Fold]:
    """Each period is tested after training on all that came before it."""
    assert dataset.times is not None
    starts = forward_starts(dataset.times, count)
    return [_time_fold(dataset, start, end) for start, end in zip(starts, [*starts[1:], np.inf], strict=True)]


def _time_fold(dataset: Dataset, start: float, end: float) -> Fold:
    times, groups = dataset.times, dataset.groups
    assert times is not None
    train, test = times < start - dataset.gap, (times >= start) & (times < end)
    if groups is not None:
        train &= ~np.isin(groups, groups[test])
    return Fold(np.flatnonzero(train), np.flatnonzero(test))
