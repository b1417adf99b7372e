"""Describe the rows that traffic is compared with: those of training, or those of a table that is given later."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from plaintree.arrays import Floats, Ints
from plaintree.assess.estimates import effective_rows
from plaintree.assess.traffic import BUCKET_BITS, Buckets, Histogram, buckets_of
from plaintree.errors import Fault, InputError
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.reference import LARGEST_VALUE, QUANTILE_LEVELS, Distribution, Reference, ScoreDistribution
from plaintree.predict.engine import Engine
from plaintree.predict.policy import Banding, Decider, Policy
from plaintree.table.cells import Headers, counted
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoder, Rows
from plaintree.table.history import Completed, Earlier, HistoryColumns
from plaintree.table.identifiers import group_codes
from plaintree.table.infer import RawColumn
from plaintree.table.schema import MONTHS, WEEKDAYS, Column, Feature, cell_feature
from plaintree.table.table import Table
from plaintree.table.targets import read_amounts

SAMPLE_ROWS = 10_000
BINS, FEWEST_BINS, ROWS_PER_BIN = 10, 4, 12
MAX_LABELS, FEW_LABELS, ROWS_PER_LABEL, ROWS_AMONG_MANY = 20, 10, 5, 20
"""Of many labels, the commonest are so partly by luck, and would seem to fall. So they need more rows for a bin."""
TAIL_ROWS, TAIL_SHARE = 3, 0.001
"""The usual range ends at the third value from each end or further in, so that it tells no single row's value."""
MIN_TABLE_ROWS = 20

_CENTRED_ROWS, _MOST_WARM_UP = 500, 0.75
_YEAR, _YEARS_AHEAD = 365.25, 30
_PERIODS = {"quarter": 4, "month": 12, "mo": 12, "week": 53, "weekday": 7, "dow": 7, "day": 366, "hour": 24}
_YEARS = {"year", "yr"}
_AMOUNT_WORDS = re.compile(r"per|last|past|prev\w*|n|num\w*|count|sum|total|mean|avg|birth|\d+")
_YEAR_AND_MONTH = re.compile(r"(19|20)\d\d[-/ ]?([01]\d|q[1-4]|w\d\d)")


class ReferenceSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    weight: str | None = Field(default=None, description="A column of case weights.")
    group: str | None = Field(default=None, description="A column whose rows are not independent of each other.")
    time: str | None = Field(default=None, description="A number column that rises as time passes, which is no drift.")
    held_out: bool = Field(default=False, description="True if the model was trained on none of these rows.")


class ExpectedBands(BaseModel):
    names: list[str]
    views: list[list[float]]
    """Each band's share among held-out rows and among the training rows, as far as they are known."""
    is_sure: bool
    """False for an ensemble unless both are."""


def with_reference(model: Model, training: Dataset, held_out: tuple[Floats, Floats] | None) -> Model:
    """`held_out` has outputs for rows that the model, or a fold's, had not seen, and those rows' weights."""
    sample = _after_warm_up(model, training).sample(SAMPLE_ROWS)
    buckets = Buckets(model, _centres(sample.x[:: 1 + sample.n_rows // _CENTRED_ROWS]))
    reference = _describe(model, buckets, sample, buckets.for_intervals, {}, held_out if len(model.trees) > 1 else None)
    return replace(model, training=model.training.model_copy(update={"reference": reference}))


def _after_warm_up(model: Model, training: Dataset) -> Dataset:
    """Without the first rows, whose history is cut short by the table's start, unless they are most of it."""
    is_warm = np.ones(training.n_rows, np.bool_)
    for history in model.schema.histories(model.interval_features).values():
        days = training.times if training.time_column == history.time.name else None
        for index, (column, part) in enumerate(model.schema.origins):
            if days is None and column.name == history.time.name and part in ("date", None):
                days = training.x[:, index]
        if days is not None and len(known := days[~np.isnan(days)]):
            start = known.min() + history.known_after + (history.window or 0)
            is_warm &= days >= min(start, np.quantile(known, _MOST_WARM_UP))
    return training if is_warm.all() or not is_warm.any() else training.subset(np.flatnonzero(is_warm))


def _centres(x: Floats) -> Floats:
    """The middle of each column's interquartile range, rounded to a power of two of about its width."""
    ordered, n_known = np.nan_to_num(np.sort(x, axis=0)), (~np.isnan(x)).sum(axis=0)
    low, high = (ordered[n_known * quarters // 4, np.arange(x.shape[1])] / 2 for quarters in (1, 3))
    step = np.ldexp(1.0, np.frexp(np.maximum(high - low, np.abs(high) * 1e-3 * (high == low)))[1] - 1)
    return np.asarray(np.round((low + high) / step) * step)


def table_reference(model: Model, table: Table, spec: ReferenceSpec) -> Reference:
    """The table needs no target. Columns that only intervals use may be absent, and are then not described."""
    table, unread = with_history(model, table)
    buckets, headers, schema = buckets_of(model), Headers(table.names), model.schema
    features = [
        index
        for index in buckets.for_intervals
        if index in buckets.used or all(headers.find(column.name) for column in schema.inputs([index]))
    ]
    encoded = Encoder(schema, features).encode(table)
    weights = _weights(table, spec, [*unread, *encoded.faults])
    groups = None if spec.group is None else group_codes(RawColumn(table, headers.require(spec.group, "group")))
    unseen: dict[int, float] = dict.fromkeys(features, 0.0)
    for row, indices in encoded.unseen.items():
        for index in indices:
            unseen[index] += weights[row]
    time = None if spec.time is None else Headers(column.name for column in schema.columns).find(spec.time)
    if spec.time is not None:
        headers.require(spec.time, "time")
    rows = Dataset(schema, encoded.x, np.empty((len(weights), 0)), weights, groups=groups, time_column=time)
    sample = _after_warm_up(model, rows.subset(np.flatnonzero(weights))).sample(SAMPLE_ROWS)
    shares = {index: weight / weights.sum() for index, weight in unseen.items()}
    held_out = (model.outputs(sample.x), sample.weights) if spec.held_out else None
    return _describe(model, buckets, sample, features, shares, held_out)


def expected_bands(
    model: Model, policy: Policy, load_table: Callable[[], Table] | None, spec: ReferenceSpec, is_training: bool
) -> ExpectedBands:
    """From the scores that the model stores, where they can tell, and from the reference's table, if there is one."""
    scores, is_ensemble, views = model.assessment.scores, len(model.trees) > 1, []
    is_held_out = spec.held_out
    if is_training and scores and scores.steps and not (policy.amount or policy.overrides):
        views.append(Banding(policy, model).shares())
        is_held_out = not scores.in_sample
    if load_table and (is_ensemble or not views):
        with suppress(InputError):  # It may lack a column that only the policy reads.
            views.append(_table_bands(model, policy, load_table(), spec))
    is_sure = not is_ensemble or (is_held_out and (len(views) == 2 or not is_training))
    return ExpectedBands(names=[band.name for band in policy.bands], views=views, is_sure=is_sure)


def with_history(model: Model, table: Table, earlier: Rows | None = None) -> Completed:
    """The table's rows are each other's history, as in a fit."""
    return HistoryColumns(model.schema.histories(model.interval_features)).complete(table, Earlier(earlier, True))


def _table_bands(model: Model, policy: Policy, table: Table, spec: ReferenceSpec) -> list[float]:
    table, unread = (decider := Decider(model, policy)).history.complete(table, Earlier(None, True))
    predictions = Engine(model).predict(table, skip_errors=True, decider=decider, faults=unread)
    assert predictions.decisions
    weights = _weights(table, spec, predictions.encoded.faults)
    return list(_shares(np.bincount(predictions.decisions.bands, weights, len(policy.bands))))


def _weights(table: Table, spec: ReferenceSpec, faults: list[Fault]) -> Floats:
    """0 for a row that the model cannot read, as its traffic would not count either."""
    weights = np.ones(table.n_rows)
    if spec.weight is not None:
        weights = np.array(read_amounts(RawColumn(table, Headers(table.names).require(spec.weight, "weight"))).values)
        if bad := np.flatnonzero(~(weights >= 0)).tolist():
            wrong = [Fault(row=row, field=spec.weight, message="Expected a weight of 0 or more.") for row in bad[:20]]
            raise InputError.in_rows(wrong, table.origin.place)
    failed = list({fault.row or 0 for fault in faults})
    if 2 * len(failed) > table.n_rows:
        raise InputError.in_rows(faults, table.origin.place)
    weights[failed] = 0
    if (n_rows := int(np.count_nonzero(weights))) < MIN_TABLE_ROWS:
        raise InputError(f"The table has {counted(n_rows, 'usable row')}, and a reference needs {MIN_TABLE_ROWS}.")
    return np.asarray(weights / weights.max())


def _describe(
    model: Model,
    buckets: Buckets,
    rows: Dataset,
    features: Collection[int],
    unseen: dict[int, float],
    held_out: tuple[Floats, Floats] | None,
) -> Reference:
    groups = None if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
    rows = replace(rows, weights=rows.weights / rows.weights.max(), groups=groups)
    outputs, rules = model.outputs(rows.x), np.empty(0, np.int64)
    if len(model.trees) == 1:
        leaves, ids = model.only_tree.leaves(rows.x), model.only_tree.rule_ids
        whole = leaves != FRACTIONAL
        rules = np.bincount(ids[leaves[whole]], rows.weights[whole], ids.max() + 1)[1:]
        held_out = held_out or _with_new_labels(model, rows)
    scores = [
        _describe_score(buckets, slot, rows, outputs[:, k], held_out and (held_out[0][:, k], held_out[1]))
        for k, slot in zip(buckets.outputs, buckets.score_slots, strict=True)
    ]
    return Reference(
        rows=min([_rounded(effective_rows(rows.weights)), *(score.rows for score in scores)]),
        features={
            rows.schema.features[index].name: _describe_feature(buckets, index, rows, unseen.get(index, 0.0))
            for index in features
        },
        scores=tuple(scores),
        rules=_shares(rules),
    )


def _with_new_labels(model: Model, rows: Dataset) -> tuple[Floats, Floats] | None:
    """The outputs and weights of the rows as if each label that only one of them has were unseen."""
    x = None
    for index in model.used_features:
        if rows.schema.origins[index][0].type == "category":
            codes = np.nan_to_num(rows.x[:, index] + 1).astype(np.int64)
            if (is_lone := np.bincount(codes)[codes] == 1).any():
                x = rows.x.copy() if x is None else x
                x[is_lone, index] = np.nan
    return None if x is None else (model.outputs(x), rows.weights)


def _describe_feature(buckets: Buckets, index: int, rows: Dataset, unseen: float) -> Distribution:
    feature, values, weights = rows.schema.features[index], rows.x[:, index], rows.weights
    histogram, places = _histogram(buckets, index, values, weights)
    empty = float(weights @ np.isnan(rows.x[:, cell_feature(rows.schema.features, index)]) / weights.sum())
    fields: dict[str, Any] = {"missing": _rounded(min(max(empty - unseen, 0), 1))}
    if feature.levels:
        n_rows, codes = np.bincount(places[places >= 0], minlength=len(histogram.closed)), histogram.closed.astype(int)
        fewest = ROWS_PER_LABEL if len(codes) <= FEW_LABELS else ROWS_AMONG_MANY
        common = [at for at in (-histogram.sizes[0]).argsort(kind="stable") if n_rows[at] >= fewest]
        common = sorted(common[:MAX_LABELS])
        bins = np.full(len(codes), len(common))
        bins[common] = np.arange(len(common))
        fields["outside"] = _rounded(
            np.delete(histogram.sizes[0], common).max(initial=0) / (histogram.sizes.sum() or 1)
        )
        if rows.schema.origins[index][0].type == "category":  # Good and Turing: new labels are as common as lone ones.
            unseen = min(unseen + float(histogram.sizes[0, n_rows == 1].sum() / weights.sum()), 1)
            histogram = histogram._replace(sizes=histogram.sizes * (n_rows > 1))
        fields |= {"labels": [feature.levels[codes[at]] for at in common], "unseen": _rounded(unseen)}
        fields |= _calendar_labels(feature) if rows.schema.origins[index][1] is None else {}
        n_bins = len(common) + 1
    else:
        fields |= {"edges": (edges := _edges(histogram, int((places >= 0).sum())))}
        fields |= {"anchor": buckets.anchors[index], "quantiles": histogram.quantiles(QUANTILE_LEVELS)}
        bins, n_bins = histogram.between(edges), len(edges) + 1
        if len(bins):
            usual = _usual_range(histogram, places)
            grows = feature.column == rows.time_column or accumulates(rows.schema.origins[index][0])
            if calendar := _calendar_range(feature, usual, grows, values):
                usual, fields["calendar"] = calendar, True
            fields |= {"usual": usual, "outside": _rounded(histogram.outside(*usual)[0] / histogram.sizes.sum())}
    if rows.schema.origins[index][1] is not None:
        fields |= {"calendar": True} | ({} if feature.kind == "date" else {"usual": None, "outside": 0})
    shares = _shares(histogram.binned(bins, n_bins)[0])
    return Distribution(rows=_independent_rows(rows, bins, places), shares=shares, **fields)


def _describe_score(
    buckets: Buckets, slot: int, rows: Dataset, scores: Floats, held_out: tuple[Floats, Floats] | None
) -> ScoreDistribution:
    histogram, places = pooled, _ = _histogram(buckets, slot, scores, rows.weights)
    if held_out:
        new_scores, new_weights = (part[:: 1 + len(part) // SAMPLE_ROWS] for part in held_out)
        both = np.r_[rows.weights / rows.weights.sum(), new_weights / new_weights.sum()]
        pooled = _histogram(buckets, slot, np.r_[scores, new_scores], both)[0]
    edges = _edges(pooled, rows.n_rows)

    def shares(of: Histogram) -> tuple[float, ...]:
        return _shares(of.binned(of.between(edges), len(edges) + 1)[0])

    # Of the buckets, as that of traffic will be.
    mean = histogram.middles @ (parts := histogram.sizes[0] / histogram.sizes.sum())
    return ScoreDistribution(
        rows=_independent_rows(rows, histogram.between(edges), places),
        anchor=buckets.anchors[slot],
        edges=edges,
        shares=shares(histogram),
        mean=mean,
        deviation=np.hypot.reduce((histogram.middles - mean) * np.sqrt(parts), initial=0),
        held_out=shares(_histogram(buckets, slot, new_scores, new_weights)[0]) if held_out else None,
    )


def _histogram(buckets: Buckets, slot: int, values: Floats, weights: Floats) -> tuple[Histogram, Ints]:
    """With each row's position in it, or -1."""
    found = buckets.of(slot, values) + 1
    is_taken = np.zeros(1 + (1 << BUCKET_BITS), np.bool_)
    is_taken[found] = True
    taken = is_taken[1:].nonzero()[0]
    closed, open_ends = buckets.ends(slot, taken)
    order = (closed / 2 + open_ends / 2).argsort()
    positions = np.empty(len(is_taken), np.int32)
    positions[0], positions[taken[order] + 1] = -1, np.arange(len(taken))
    places = positions[found]
    sizes = np.bincount(places + 1, weights, 1).astype(np.float64)
    return Histogram(closed[order], open_ends[order], sizes[None, 1:]), places


def _edges(histogram: Histogram, n_rows: int) -> tuple[float, ...]:
    """About deciles. A value that is as common as a bin has one to itself, and the rest has at least a few."""
    if not n_rows or not len(histogram.closed):
        return ()
    shares, lows, highs = histogram.sizes[0] / histogram.sizes.sum(), histogram.lows, histogram.highs
    n_bins = min(BINS, max(FEWEST_BINS, 2 * n_rows // ROWS_PER_BIN))
    is_common = shares >= max(1 / n_bins, min(ROWS_PER_BIN / n_rows, 0.5))
    totals = (shares * ~is_common).cumsum()
    n_rest = max(round(n_bins * totals[-1]), min(FEWEST_BINS, int(n_rows * totals[-1] / ROWS_PER_BIN)))
    cuts = np.abs(totals[:, None] - totals[-1] * np.arange(1, n_rest) / max(n_rest, 1)).argmin(axis=0)
    edges = np.unique(np.r_[lows[is_common], highs[is_common], highs[cuts]])
    return tuple(np.sort(np.r_[edges, lows[is_common & (lows == highs)]]).tolist())


def _usual_range(histogram: Histogram, places: Ints) -> tuple[float, float]:
    totals = np.bincount(places[places >= 0]).cumsum()
    tail = min(max(TAIL_ROWS, TAIL_SHARE * totals[-1]), totals[-1] / 2)
    first, last = totals.searchsorted(tail), totals.searchsorted(totals[-1] - tail, "right")
    return float(histogram.middles[first]), float(histogram.middles[last])


def accumulates(column: Column) -> bool:
    """Whether it is a history without a window, whose values rise as time passes."""
    return bool(column.history and not column.history.window and column.history.take not in ("mean", "last"))


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _calendar_range(
    feature: Feature, usual: tuple[float, float], grows: bool, values: Floats
) -> tuple[float, float] | None:
    """For a date, and for a number that is named and sized like a part of one, the values that time may bring."""
    low, high = usual
    if feature.kind == "date":
        return low - max(high - low, _YEAR), high + _YEARS_AHEAD * _YEAR
    if grows:
        return low - min(high - low, low + LARGEST_VALUE), LARGEST_VALUE
    words = name_words(feature.column)
    if not words or any(map(_AMOUNT_WORDS.fullmatch, words)):
        return None
    # As in `day_of_week`, `MonthClaimed` and `order_month`.
    leads = len(words) > 1 and (words[1] in ("of", "sold") or words[1].endswith("ed"))
    unit, lowest, highest = words[0] if leads else words[-1], np.nanmin(values), np.nanmax(values)
    if unit == "hour":  # Training has seen whole days.
        return usual if 0 <= lowest <= highest <= _PERIODS[unit] else None
    if np.nansum(values % 1):
        return None
    if unit in _PERIODS and 0 <= lowest <= highest <= _PERIODS[unit]:
        return min(1, int(lowest)), _PERIODS[unit]
    if unit in _YEARS and 1900 <= lowest <= highest <= 2200 and (len(words) == 1 or highest - lowest <= 10):
        return int(lowest) - 1, int(highest) + _YEARS_AHEAD
    return None


def _calendar_labels(feature: Feature) -> dict[str, Any]:
    """Labels that name months or days. If training lacked some, time will bring them as unseen labels."""
    labels = [level.lower().rstrip(".") for level in feature.levels]
    for names in (MONTHS, WEEKDAYS):
        named = [name for label in labels for name in names if len(label) > 2 and name.lower().startswith(label)]
        if len(named) > 0.8 * len(labels):
            return {"calendar": True} | ({} if len(set(named)) == len(names) else {"unseen": None})
    return {"calendar": True, "unseen": None} if all(map(_YEAR_AND_MONTH.fullmatch, labels)) else {}


def _independent_rows(rows: Dataset, bins: Ints, places: Ints) -> float:
    """The rows over Rao and Scott's mean design effect of the bins' shares, which weights and groups raise."""
    known = places >= 0
    weights = rows.weights[known]
    if not len(weights) or (rows.groups is None and weights.min() == weights.max()):
        return len(weights)
    row_bins = np.unique(bins, return_inverse=True)[1][places[known]]
    units, n_bins = np.arange(len(weights)) if rows.groups is None else rows.groups[known], row_bins.max() + 1
    cells = np.bincount(units * n_bins + row_bins, weights / weights.sum(), (units.max() + 1) * n_bins)
    shares = (cells := cells.reshape(-1, n_bins)).sum(axis=0)
    variance = (((cells - cells.sum(axis=1, keepdims=True) * shares) ** 2).sum(axis=0) / shares).sum()
    return _rounded(min(effective_rows(weights), (n_bins - 1) / variance if n_bins > 1 and variance else np.inf))


def _shares(sizes: Floats | Ints) -> tuple[float, ...]:
    return tuple(map(_rounded, (sizes / (sizes.sum() or 1)).tolist()))


def _rounded(number: float) -> float:
    return float(f"{number:.5g}")
