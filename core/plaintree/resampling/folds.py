"""Splitting rows into folds that respect groups, time and class shares."""

import heapq
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Ints
from plaintree.table.dataset import Dataset


class Fold(NamedTuple):
    train: Ints
    test: Ints


def make_folds(dataset: Dataset, count: int, seed: int) -> list[Fold]:
    """Up to `count` folds, fewer (or none) if the table has too few rows, groups or moments.

    scikit-learn's splitters refuse such tables and rare classes, and cannot honour time and groups together.
    """
    if dataset.times is not None:
        folds = _forward_in_time(dataset, count)
    else:
        rng = np.random.default_rng(seed)
        fold_of = _deal_rows(dataset, count, rng) if dataset.groups is None else _deal_groups(dataset, count, rng)
        folds = [Fold(np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)) for fold in range(count)]
    return [fold for fold in folds if len(fold.train) and len(fold.test)]


def describe_scheme(dataset: Dataset, count: int) -> str:
    grouped = f", keeping each {dataset.group_column} together" if dataset.groups is not None else ""
    if dataset.times is not None:
        gap = f" with a gap of {dataset.gap:g}" if dataset.gap else ""
        return f"{count} folds forward in {dataset.time_column}{gap}{grouped}"
    return f"{count} {'stratified' if dataset.schema.target.kind == 'classes' else 'random'} folds{grouped}"


def _strata(dataset: Dataset) -> Ints:
    """Each row's class, numbered from the rarest; all 0 for other targets."""
    if dataset.schema.target.kind != "classes":
        return np.zeros(dataset.n_rows, np.int64)
    classes = dataset.y[:, 0].astype(np.int64)
    return np.argsort(np.argsort(np.bincount(classes), kind="stable"))[classes]


def _deal_rows(dataset: Dataset, count: int, rng: np.random.Generator) -> Ints:
    order = rng.permutation(dataset.n_rows)
    order = order[np.argsort(_strata(dataset)[order], kind="stable")]
    fold_of = np.empty(dataset.n_rows, np.int64)
    fold_of[order] = np.arange(dataset.n_rows) % count
    return fold_of


def _deal_groups(dataset: Dataset, count: int, rng: np.random.Generator) -> Ints:
    """Give each group, largest first, to the fold that so far has least of the group's rarest class."""
    assert dataset.groups is not None
    _, group_of, sizes = np.unique(dataset.groups, return_inverse=True, return_counts=True)
    strata = _strata(dataset)
    rarest = np.full(len(sizes), strata.max())
    np.minimum.at(rarest, group_of, strata)
    shares = np.bincount(group_of, strata == rarest[group_of])
    order = np.lexsort((rng.random(len(sizes)), -shares, rarest))
    fold_of_group = np.empty(len(sizes), np.int64)
    loads, stratum = [(0.0, 0, fold) for fold in range(count)], 0
    for group, own_stratum, share, size in zip(
        *(of.tolist() for of in (order, rarest[order], shares[order], sizes[order])), strict=True
    ):
        if own_stratum != stratum:
            loads, stratum = sorted((0.0, rows, fold) for _, rows, fold in loads), own_stratum
        load, rows, fold_of_group[group] = lightest = loads[0]
        heapq.heapreplace(loads, (load + share, rows + size, lightest[2]))
    return fold_of_group[group_of]


def _forward_in_time(dataset: Dataset, count: int) -> list[Fold]:
    """Cut time into one stretch more than there are folds, and test each on what came before it."""
    times, groups = dataset.times, dataset.groups
    assert times is not None
    starts = np.unique(np.sort(times)[np.arange(1, count + 1) * len(times) // (count + 1)])
    folds = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        train, test = times < start - dataset.gap, (times >= start) & (times < end)
        if groups is not None:
            train &= ~np.isin(groups, groups[test])
        folds.append(Fold(np.flatnonzero(train), np.flatnonzero(test)))
    return folds
