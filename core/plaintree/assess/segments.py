"""Measure predictions in each segment of a column. `docs/fairness.md` gives the methods."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from statistics import NormalDist
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess.estimates import effective_rows, observed_quantile, weighted_mean, weighted_share
from plaintree.assess.metrics import MIN_SUMMARY_ROWS
from plaintree.assess.ranking import rank
from plaintree.assess.validation import HeldOut, ScoringOptions
from plaintree.errors import InputError
from plaintree.learners.common.rounding import roundest, roundest_threshold
from plaintree.model.assessment import BandOutcome, Breakdown, Compared, Estimate, Segment
from plaintree.model.model import HeldOutOutputs, Model
from plaintree.predict.policy import Decider, Policy
from plaintree.resampling.losses import count_groups, pinball_slopes
from plaintree.table.cells import Headers
from plaintree.table.dataset import Dataset
from plaintree.table.history import Earlier
from plaintree.table.identifiers import screen_column
from plaintree.table.infer import RawColumn
from plaintree.table.reading import feature_values
from plaintree.table.schema import Column, Feature, Schema, day_text
from plaintree.table.spec import ColumnSpec
from plaintree.table.table import Table

MIN_ROWS, MIN_SHARE = 30, 0.02
"""A label with fewer rows is pooled. A figure from fewer, or from a smaller share, is never taken as the best."""
MAX_BY, MAX_LABELS, MAX_SINGLE_NUMBERS, N_BANDS = 20, 60, 12, 5
OTHER, MISSING = "any other", "missing"


class Segments(NamedTuple):
    """A column's division of some rows."""

    column: str
    labels: list[str]
    codes: Ints
    """Each row's position in `labels`."""

    def take(self, rows: Ints | slice) -> "Segments":
        """Without the segments that these rows leave empty."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Segments(self.column, [self.labels[code] for code in used], codes)

    def pooled(self, notable: Sequence[int] = ()) -> "Segments":
        """With only the commonest labels, and those at the `notable` positions."""
        named = np.flatnonzero([label not in (OTHER, MISSING) for label in self.labels])
        commonest = named[np.argsort(-np.bincount(self.codes)[named], kind="stable")[:MAX_LABELS]]
        kept = named[np.isin(named, [*commonest, *notable])]
        if len(named) <= len(kept) + 1:
            return self
        positions = len(kept) + np.array([label == MISSING for label in self.labels], np.int64)
        positions[kept] = np.arange(len(kept))
        labels = [*(self.labels[code] for code in kept), OTHER, MISSING]
        return Segments(self.column, labels, positions[self.codes]).take(slice(None))


class Bands(NamedTuple):
    """A policy's result for some rows."""

    names: Sequence[str]
    """From the mildest to the sternest."""
    codes: Ints


AssignBands: TypeAlias = Callable[[Segments], Bands]


def read_segments(schema: Schema, table: Table, name: str, rows: Ints) -> Segments:
    """The segments of these rows in any column of the table, or in a part of a datetime."""
    headers, (part, _, whole) = Headers(table.names), name.partition(" of ")
    known = {column.name: column for column in (*schema.columns, *schema.target_columns)}
    if headers.find(name) is None and (header := headers.find(whole)):
        column, values = _read(table, header, known.get(header), rows)
        if part in column.parts:
            return segments_of(column, values, column.parts.index(part))
    header = headers.require(name, "by")
    return segments_of(*_read(table, header, known.get(header), rows))


def _read(table: Table, name: str, known: Column | None, rows: Ints) -> tuple[Column, Floats]:
    """As training read it, if it did. A breakdown is not worth refusing a table for, so odd cells make labels."""
    spec = ColumnSpec()
    if known:
        spec = ColumnSpec.model_construct(
            type=known.type,
            levels=[*known.levels] if known.type == "ordinal" else None,
            special=[*known.special] or None,
            **known.model_dump(include={"date_order", "last_year", "time_zone"}),
            decimal=known.decimal if known.fixed_decimal or known.thousands else None,
        )
    if (source := RawColumn(table, name, spec, rows)).series.null_count() == len(rows):
        return Column(name=name, type="number"), np.full(len(rows), np.nan)
    with suppress(InputError):
        typed = source.read("category" if not known and screen_column(source).as_labels else None)
        return typed.column, typed.values
    return (typed := RawColumn(table, name, rows=rows).read("category")).column, typed.values


def segments_of(column: Column, cells: Floats, position: int | None = None) -> Segments:
    """By the feature at this position among the column's: by default its only one, or its date."""
    name = column.name if position is None else column.features[position].name
    if position is None:
        position = column.parts.index("date") if "date" in column.parts else 0
    feature, values = column.features[position], feature_values(column, position, cells)
    known, codes = ~np.isnan(values), np.full(len(values), -1)
    labels, codes[known] = _divide(feature, values[known])
    for code, text in enumerate(column.codes):
        codes[feature_values(column, len(column.features) - 1, cells) == code] = len(labels)
        labels.append(f"code {text}")
    codes[codes < 0] = len(labels)
    return Segments(name, [*labels, MISSING], codes).take(slice(None))


def _divide(feature: Feature, values: Floats) -> tuple[list[str], Ints]:
    def text(value: float) -> str:
        if feature.kind == "date":
            return day_text(value)
        return feature.levels[int(value)] if feature.levels else f"{value:{',' * (abs(value) >= 1e4)}.15g}"

    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if feature.levels or len(distinct) <= MAX_SINGLE_NUMBERS:
        kept = np.flatnonzero(counts >= MIN_ROWS)
        if np.count_nonzero(counts >= MIN_SUMMARY_ROWS) <= len(kept) + 1 or len(distinct) <= N_BANDS:
            kept = np.flatnonzero(counts >= MIN_SUMMARY_ROWS)  # Pooling so few would only hide their names.
        positions = np.full(len(distinct), len(kept))
        positions[kept] = np.arange(len(kept))
        labels = [f'"{label}"' if label in (OTHER, MISSING) else label for label in map(text, distinct[kept].tolist())]
        return [*labels, OTHER], positions[codes]
    cuts = _cuts(values, distinct, feature.kind == "date")
    lower, higher = ("earlier", "later") if feature.kind == "date" else ("less", "more")
    if not (values % 1).any() and np.abs(values).max() < 1e15:
        cuts = np.unique(np.floor(cuts)).tolist()
        inner = [text(high) if low + 1 == high else f"{text(low + 1)} to {text(high)}" for low, high in pairwise(cuts)]
        last = f"{text(cuts[-1] + 1)} or {higher}"
    else:
        inner, last = [f"over {text(low)} up to {text(high)}" for low, high in pairwise(cuts)], f"over {text(cuts[-1])}"
    return [f"{text(cuts[0])} or {lower}", *inner, last], np.searchsorted(cuts, values)


def _cuts(values: Floats, distinct: Floats, are_days: bool) -> list[float]:
    """The upper ends of bands of about equal size: the roundest number, or the last day, near each quantile."""
    levels = np.arange(1, N_BANDS)[:, None] / N_BANDS + [-0.06, 0.06]
    cuts = set()
    for low, high in np.quantile(values, levels, method="inverted_cdf").tolist():
        cut = _roundest_day(low, high) if are_days else roundest(low, high)
        cuts.add(cut if cut < distinct[-1] else roundest_threshold(*distinct[-2:].tolist()))
    return sorted(cuts)


def _roundest_day(low: float, high: float) -> float:
    following = np.datetime64(int(high) + 1, "D")
    ends = (following.astype(f"datetime64[{unit}]").astype("datetime64[D]").astype(int) - 1 for unit in "YM")
    return float(next((end for end in ends if end >= low), (low + high) // 2))


def break_down(held: HeldOut, segments: Segments, bands: Bands | None = None) -> list[Breakdown]:
    """One for each target."""
    names = held.truth.schema.target.names
    return [
        Breakdown(column=segments.column, target=name, segments=_segments(held, index, segments, bands))
        for index, name in enumerate(names)
    ]


def _segments(held: HeldOut, index: int, division: Segments, bands: Bands | None) -> list[Segment]:
    truth, y, level = held.truth, held.truth.y[:, index], held.truth.schema.target.level
    actual: Any  # numbers, or whether each row is of the class
    if is_number := truth.schema.target.kind == "numbers":
        actual, predicted = y, held.outputs[:, index]
        wrong: Floats | Flags = np.abs(y - predicted)
    else:
        decided = held.decisions[:, index].astype(np.int64)
        # Without a positive class, each row is about the class that was predicted for it.
        about = decided if held.positive is None else np.full(len(y), held.positive)
        actual, predicted = y == about, held.probabilities(index)[np.arange(len(y)), about]
        wrong = y != decided
    if len(division.labels) > MAX_LABELS:
        excess = -pinball_slopes(y - predicted, truth.weights, level) if level else predicted - actual
        division = division.pooled(_notable(division, truth.weights, actual, excess, wrong, bands))
    labels, members = division.labels, [division.codes == code for code in range(len(division.labels))]
    errors = _compare(truth, wrong, members)
    by_band = list(_band_outcomes(truth, actual, members, bands)) if bands else []
    segments = []
    for at, (label, rows) in enumerate(zip(labels, members, strict=True)):
        segment = Segment(label=label, rows=int(rows.sum()))
        if segment.rows >= MIN_SUMMARY_ROWS:
            weights, groups = truth.weights[rows], None if truth.groups is None else truth.groups[rows]
            observed, mean = _estimate(truth, actual, rows), float(np.average(predicted[rows], weights=weights))
            if level:
                mean, observed = observed_quantile(truth.subset(np.flatnonzero(rows), features=False), predicted[rows])
            ranking = None if is_number or held.positive is None else rank(actual[rows], predicted[rows], weights)
            fields = {
                "actual": observed,
                "predicted": mean,
                "bias": _estimate(truth, predicted - y, rows) if is_number and not level else _bias(mean, observed),
                "error": errors[at],
                "auc": ranking and ranking.auc().estimate(groups),
                "bands": [outcomes[at] for outcomes in by_band],
            }
            segment = segment.model_copy(update=fields)
        segments.append(segment)
    return segments


def _notable(
    division: Segments, weights: Floats, actual: Any, excess: Floats, wrong: Floats | Flags, bands: Bands | None
) -> list[int]:
    """The segments in which some figure is clearly not that of all rows, the clearest first."""
    figures = [(excess, weights), (wrong, weights)]
    if bands:
        for code in range(1, len(bands.names)):
            figures += [(bands.codes >= code, weights * rows) for rows in (True, actual, ~actual)]
    count = len(division.labels)
    z = np.zeros(count)
    for values, own in figures:
        if own.any():
            gaps = values - np.average(values, weights=own)
            variances = np.bincount(division.codes, own**2, count) * np.average(gaps**2, weights=own)
            z = np.maximum(z, np.abs(np.bincount(division.codes, own * gaps, count)) / np.sqrt(variances + 1e-300))
    clearest = np.argsort(-z, kind="stable")[:MAX_LABELS]
    return [int(code) for code in clearest if z[code] > NormalDist().inv_cdf(1 - 0.025 / count)]


def _bias(predicted: float, observed: Estimate) -> Estimate:
    """From the share's own interval, which stays wide where no row is positive. The residuals' spread would not."""
    low, high = (None if end is None else predicted - end for end in (observed.high, observed.low))
    return Estimate(value=predicted - observed.value, low=low, high=high)


def _band_outcomes(truth: Dataset, positive: Flags, members: list[Flags], bands: Bands) -> Iterator[list[BandOutcome]]:
    """For each band, its outcome in each segment."""
    for code, name in enumerate(bands.names):
        shares = _compare(truth, bands.codes == code, members, more_is_better=not code)
        false_alarms = misses = list[Compared | None]([None] * len(members))
        if code:
            false_alarms = _compare(truth, bands.codes >= code, [rows & ~positive for rows in members])
            misses = _compare(truth, bands.codes < code, [rows & positive for rows in members])
        yield [
            BandOutcome(name=name, share=share, false_alarms=false_alarm, misses=miss)
            for share, false_alarm, miss in zip(shares, false_alarms, misses, strict=True)
        ]


def count_units(truth: Dataset, rows: Flags) -> float:
    """How many independent observations these rows are worth, at most."""
    effective = effective_rows(truth.weights[rows])
    return effective if truth.groups is None else min(effective, count_groups(truth.groups[rows]))


def _estimate(truth: Dataset, values: Floats | Flags, rows: Flags, is_size: bool = False) -> Estimate:
    """The mean of numbers, or the share of flags."""
    if values.dtype == np.bool_:
        statistic = replace(weighted_share(values[rows], truth.weights[rows]), trials=count_units(truth, rows))
    else:
        statistic = weighted_mean(values[rows].astype(float), truth.weights[rows], "positive" if is_size else "none")
    return statistic.estimate(None if truth.groups is None else truth.groups[rows])


def _compare(
    truth: Dataset, values: Floats | Flags, members: list[Flags], more_is_better: bool = False
) -> list[Compared | None]:
    estimates = [_estimate(truth, values, rows, is_size=True) if rows.any() else None for rows in members]
    least = MIN_SHARE * sum(truth.weights[rows].sum() for rows in members)
    sizeable = [
        own
        for own, rows in zip(estimates, members, strict=True)
        if own and truth.weights[rows].sum() >= least and round(count_units(truth, rows)) >= MIN_ROWS
    ]
    # Of equals, the one that is known most exactly.
    best = min(
        sizeable,
        key=lambda own: (-own.value, -(own.low or 0)) if more_is_better else (own.value, own.high or 0),
        default=None,
    )
    return [
        Compared(**dict(own), best=own is best, ratio=best and _ratio(own, best)) if own else None for own in estimates
    ]


def _ratio(own: Estimate, best: Estimate) -> Estimate | None:
    """The interval joins the two's own, on the scale of logarithms (Zou and Donner's MOVER)."""
    if own is best:
        return Estimate(value=1)
    if best.value <= 0 or not math.isfinite(ratio := own.value / best.value):
        return None
    if own.high is None or not best.low or not best.high:
        return Estimate(value=ratio)
    if not own.low:
        return Estimate(value=ratio, low=0, high=own.high / best.low)
    down = math.hypot(math.log(own.value / own.low), math.log(best.high / best.value))
    up = math.hypot(math.log(own.high / own.value), math.log(best.value / best.low))
    return Estimate(value=ratio, low=ratio / math.exp(down), high=ratio * math.exp(up))


def computed_features(schema: Schema, names: Sequence[str]) -> dict[str, int]:
    """Of these names, the durations and history columns, with their positions among the features."""
    origins = enumerate(schema.origins)
    return {own.name: index for index, (own, _) in origins if own.name in names and (own.between or own.history)}


def table_breakdowns(
    model: Model,
    held: HeldOut,
    table: Table,
    dataset: Dataset,
    scored: Ints,
    by: Sequence[str],
    banding: AssignBands | None,
) -> list[Breakdown]:
    """By the columns in `by`, and then by each protected one that the table has.

    `held` is of the `scored` rows of `dataset`, which must hold the `computed_features` of `by`.
    """
    assert dataset.rows is not None
    rows, computed = dataset.rows[scored], computed_features(model.schema, by)
    stored = {breakdown.column: breakdown.stand_ins for breakdown in model.assessment.breakdowns}
    headers, breakdowns = Headers(table.names), []
    protected = {header: name for name in model.training.protected if (header := headers.find(name))}
    if banding and not (by or protected):
        raise InputError.about("policy", "A `policy` is measured in each segment. Name a column in `by` too.")
    for name in dict.fromkeys([*(headers.find(name) or name for name in by), *protected]):
        if (feature := computed.get(name)) is None or headers.find(name):
            segments = read_segments(model.schema, table, name, rows)
        else:
            segments = segments_of(model.schema.origins[feature][0], dataset.x[scored, feature])
        facts = {"protected": True, "stand_ins": stored.get(protected[name])} if name in protected else {}
        bands = banding(segments) if banding else None
        breakdowns += [own.model_copy(update=facts) for own in break_down(held, segments, bands)]
    return breakdowns


def policy_banding(
    policy: Policy, model: Model, table: Table, rows: Ints, outputs: Floats, own: Floats | None = None
) -> AssignBands:
    """Decides these rows of the table by their `outputs` or, given the model's `own`, by those in that order.

    A tree has few distinct scores, and a policy cuts between them, so the folds' scores would fill its bands
    differently. Each segment therefore keeps the model's own scores, dealt to its rows by their held-out ranks.
    """
    decider = Decider(model, policy)
    table, faults = decider.history.complete(table, Earlier(None, True))
    (encoded := decider.encoder.encode(table, True)).add_faults(faults)
    matched, scored = decider.read(table, encoded, False), set(rows.tolist())
    if faults := [fault for fault in encoded.faults if fault.row in scored]:
        raise InputError.in_rows(faults, table.origin.place)
    matched, ties = matched and [matched[row] for row in rows.tolist()], np.random.default_rng(0).random(len(rows))

    def decide(scores: Floats) -> Bands:
        return Bands(decider.names.bands, decider.decide(encoded.x[rows], scores, matched).bands)

    if own is None:
        bands = decide(outputs)
        return lambda _: bands

    def decide_by_rank(segments: Segments) -> Bands:
        takers, givers = (np.lexsort((ties, side[:, decider.positive], segments.codes)) for side in (outputs, own))
        dealt = np.empty(own.shape)
        dealt[takers] = own[givers]
        return decide(dealt)

    return decide_by_rank


def held_out_breakdowns(
    model: Model, table: Table, dataset: Dataset, by: Sequence[str], policy: Policy | None
) -> list[Breakdown]:
    """From the model's `held_out` predictions. `table` and `dataset` are those of its fit."""
    assert model.held_out
    if dataset.checksum != model.held_out.checksum:
        raise InputError("The training table no longer gives the rows that this model was fitted to. Fit it again.")
    positive = model.assessment.positive
    scoring = ScoringOptions(None if positive is None else model.schema.target.classes[0].index(positive))
    held = scored_rows(model, dataset, model.held_out, scoring)
    assert held.truth.rows is not None
    rows, banding = model.held_out.rows, None
    if policy:  # An ensemble's own scores are too bold on its training rows.
        own = model.outputs(dataset.x[rows]) if len(model.trees) == 1 else None
        banding = policy_banding(policy, model, table, held.truth.rows, held.outputs, own)
    return table_breakdowns(model, held, table, dataset, rows, by, banding)


def scored_rows(model: Model, dataset: Dataset, scored: HeldOutOutputs, scoring: ScoringOptions) -> HeldOut:
    truth, folds = dataset.subset(scored.rows, features=False), np.zeros(len(scored.rows), np.int64)
    return HeldOut(truth, folds, scored.outputs, model.decide(scored.outputs), scoring)
