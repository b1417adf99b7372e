"""Each feature's typical value, against which a reason is measured: from the training rows, or else from the trees."""

from typing import TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.compiled import kernel
from plaintree.model.layout import ALONE, CATEGORICAL, NUMERIC, TreeArrays
from plaintree.model.model import Model
from plaintree.table.dataset import Dataset
from plaintree.table.numbers import PLAIN
from plaintree.table.schema import Feature

Typical: TypeAlias = dict[int, list[float]]
"""By the features in `Schema.owners`. Where several values have a claim, a reason must hold against each."""

_ROWS, _MOST_MODES = 100_000, 3
_NEAR_THE_MODE, _ROUNDS = 0.6, 5
_ESTIMATED_QUANTILES = (0.4, 0.5, 0.6)
"""Splits only hint at the median, so a reason must also hold against a value on either side."""


def typical_values(model: Model, dataset: Dataset) -> dict[str, list[float]]:
    """A number's median, among which its special codes count, and a label's mode. Labels in order have both."""
    rows = np.random.default_rng(0).integers(0, dataset.n_rows, _ROWS) if dataset.n_rows > _ROWS else slice(None)
    schema, weights, found = dataset.schema, dataset.weights[rows], {}
    is_weighted = bool(np.ptp(weights))
    for index in _used(model):
        feature, values = schema.features[index], dataset.x[:, index][rows]
        if (coded := schema.code_feature(index)) is not None:
            codes = dataset.x[:, coded][rows]
            values = np.select([codes == code for code in range(len(feature.special))], feature.special, values)
        if not (known := ~np.isnan(values)).any():
            continue
        values, shares = values[known], weights[known] if is_weighted else None
        if feature.levels:
            found[feature.name] = _typical_labels(feature, np.bincount(values.astype(np.int64), shares))
        elif is_weighted:
            found[feature.name] = [float(np.quantile(values, 0.5, weights=shares, method="inverted_cdf"))]
        else:  # Several times as quick, which shows in the time of a quick learner.
            found[feature.name] = [float(np.partition(values, middle := (len(values) - 1) // 2)[middle])]
    return found


def _typical_labels(feature: Feature, counts: Floats | Ints) -> list[float]:
    labels, order = np.flatnonzero(counts == counts.max())[:_MOST_MODES].tolist(), np.arange(len(counts))
    if are_numbers := feature.kind == "category" and all(map(PLAIN.fullmatch, feature.levels)):
        order = np.argsort([float(level) for level in feature.levels[: len(counts)]])
    if are_numbers or feature.kind == "ordinal":
        labels.append(int(order[counts[order].cumsum().searchsorted(counts.sum() / 2)]))
    return list(map(float, dict.fromkeys(labels)))


def typical_of(model: Model) -> Typical:
    """For the features that the model uses. One that it knows nothing about has no entry."""
    schema, stored = model.schema, model.training.typical
    used = _used(model)
    if not stored:
        return _estimated(model, used)
    return {index: stored[name] for index in used if (name := schema.features[index].name) in stored}


def _used(model: Model) -> list[int]:
    return sorted({model.schema.owners[index] for index in model.used_features})


def _estimated(model: Model, used: list[int]) -> Typical:
    """For an imported model or a document of version 1, from how its splits divided the training rows."""
    trees, bounds = model.joined
    offsets = np.repeat(bounds[:-1], np.diff(bounds[:, 0]), axis=0)
    splits = np.flatnonzero(trees.nodes["n_children"])
    nodes, offsets = trees.nodes[splits], offsets[splits]
    tests = trees.tests[nodes["first_test"] + offsets[:, 1]]
    tests["first_label"] += offsets[:, 3]
    nodes["first_child"] += offsets[:, 0]
    all_terms = trees.terms.copy()
    all_terms["first_label"] += np.repeat(bounds[:-1, 3], np.diff(bounds[:, 2]))
    sizes = np.ascontiguousarray(trees.nodes["rows" if trees.nodes["rows"].all() else "weight"])
    levels = _quantile_levels(nodes, tests, splits, sizes)
    order = np.lexsort((tests["threshold"], tests["feature"]))
    features, found = tests["feature"][order], {}
    for index in used:
        feature, own = model.schema.features[index], order[slice(*features.searchsorted([index, index + 1]))]
        cuts, groups = (own[tests["kind"][own] == kind] for kind in (NUMERIC, CATEGORICAL))
        if len(cuts):
            values = _quantiles(feature, tests["threshold"][cuts], levels[cuts], sizes[splits[cuts]])
        elif len(groups):
            values = _commonest(len(feature.levels), trees, nodes[groups], tests[groups], sizes)
        else:
            is_own = (all_terms["feature"] == index) & (all_terms["operator"] == ALONE)
            values = _from_terms(feature, trees, all_terms[is_own])
            if not values and (is_own.any() or len(own)):  # Only being missing matters, so any value will do.
                values = [0.0]
        if values:
            found[index] = values
    return found


@kernel
def _quantile_levels(nodes: Records, tests: Records, splits: Ints, sizes: Floats) -> Floats:
    """For each threshold, the share of all rows at or below it, if the features were independent.

    The nearest split above it on the same feature leaves it a range of shares, which it divides as it does its rows.
    """
    levels, ranges = np.zeros(len(splits)), np.empty((len(sizes), 2))
    parents = np.full(len(sizes), -1)  # as positions in `splits`
    for at in range(len(splits)):
        node, first, test = splits[at], nodes[at]["first_child"], tests[at]
        parents[first : first + nodes[at]["n_children"]] = at
        if test["kind"] != NUMERIC:
            continue
        above = parents[splits[at]]
        while above >= 0 and (tests[above]["kind"] != NUMERIC or tests[above]["feature"] != test["feature"]):
            node, above = splits[above], parents[splits[above]]
        low, high = (ranges[node, 0], ranges[node, 1]) if above >= 0 else (0.0, 1.0)
        lower, upper = first + test["flipped"], first + 1 - test["flipped"]
        levels[at] = low + (high - low) * sizes[lower] / (sizes[lower] + sizes[upper])
        ranges[lower, 0], ranges[lower, 1], ranges[upper, 0], ranges[upper, 1] = low, levels[at], levels[at], high
    return levels


def _quantiles(feature: Feature, thresholds: Floats, levels: Floats, sizes: Floats) -> list[float]:
    """Each rising threshold votes on which side a quantile lies. A split of many rows is the least biased."""
    distinct, positions = np.unique(thresholds, return_inverse=True)
    if feature.kind == "number":
        between = np.append(np.append(distinct[0], distinct[:-1] / 2 + distinct[1:] / 2), distinct[-1])
        between[-1] += 1e-6 * max(abs(between[-1]), 1)
    else:
        between = np.append(np.floor(distinct), np.floor(distinct[-1]) + 1)
    votes = (np.bincount(positions, (sizes / sizes.max()) ** 2 * (level - levels)) for level in _ESTIMATED_QUANTILES)
    values = between[[np.append(0, above.cumsum()).argmax() for above in votes]]
    return list(dict.fromkeys((values.clip(0, len(feature.levels) - 1) if feature.levels else values).tolist()))


def _commonest(n_levels: int, trees: TreeArrays, nodes: Records, tests: Records, sizes: Floats) -> list[float]:
    """The labels that may be the mode. Each branch's rows are shared among its labels as the last round had them.

    An imported split lists the labels of one branch only, and all the rest take the branch of a missing value.
    """
    counts = tests["n_labels"]
    owners = np.repeat(np.arange(len(tests)), counts)
    labels = trees.labels[np.arange(len(owners)) + (tests["first_label"] - counts.cumsum() + counts)[owners]]
    children = nodes["first_child"][owners] + labels["branch"]
    codes, rows = labels["code"], sizes[children]
    branches, shares = np.unique(children, return_inverse=True)[1], np.ones(n_levels)
    is_one_sided = (np.bincount(owners, labels["branch"] == nodes["missing"][owners]) == 0) & (nodes["missing"] >= 0)
    unlisted_rows = sizes[nodes["first_child"] + nodes["missing"]] * (is_one_sided & (counts < n_levels))
    for _ in range(_ROUNDS):
        rest = unlisted_rows / np.maximum(shares.sum() - np.bincount(owners, shares[codes]), 1e-9 * shares.sum())
        listed = rows / np.bincount(branches, shares[codes])[branches]
        shares = shares * np.maximum(np.bincount(codes, listed - rest[owners], n_levels) + rest.sum(), 0) + 1e-300
    likeliest = np.argsort(-shares, kind="stable")[:_MOST_MODES]
    return list(map(float, likeliest[shares[likeliest] > _NEAR_THE_MODE * shares.max()]))


def _from_terms(feature: Feature, trees: TreeArrays, terms: Records) -> list[float]:
    """A term's centre is its training mean: of the clipped number, or of being one of its labels."""
    if len(numbers := terms[(terms["n_labels"] == 0) & (terms["low"] < terms["high"])]):
        # Of a line's stretches, the one whose mean is nearest its middle has half of the rows on either side.
        means = numbers["centre"] + numbers["origin"]
        is_line = len(np.unique(numbers["low"])) == len(numbers) and np.isfinite(numbers["high"] - numbers["low"]).all()
        places = (means - numbers["low"]) / (numbers["high"] - numbers["low"]) if is_line else np.zeros(1)
        mean = float(means[np.abs(places - 0.5).argmin()])
        return [float(np.clip(round(mean), 0, len(feature.levels) - 1)) if feature.levels else mean]
    shares = np.full(len(feature.levels), np.nan)
    for term in terms[terms["n_labels"] > 0][::-1]:
        shares[trees.labels["code"][term["first_label"] :][: term["n_labels"]]] = term["centre"] / term["n_labels"]
    if (unlisted := np.isnan(shares)).all():
        return []
    return [float(np.where(unlisted, (1 - np.nansum(shares)) / max(unlisted.sum(), 1), shares).argmax())]
