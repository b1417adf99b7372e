"""Measure served predictions against their later outcomes, and against a shadow model's."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.assess import diagnostics
from plaintree.assess.metrics import all_scores, measure
from plaintree.assess.segments import Bands, table_breakdowns
from plaintree.assess.validation import HeldOut, ScoringOptions, with_own_baseline
from plaintree.errors import Fault, Notice
from plaintree.model.assessment import Breakdown, Estimate, Measurements
from plaintree.model.integrity import LARGEST
from plaintree.model.model import Model
from plaintree.predict.engine import label_probabilities
from plaintree.table.cells import series_of
from plaintree.table.dataset import Dataset
from plaintree.table.reading import moment_reader, read_series
from plaintree.table.schema import Between, Schema, Target
from plaintree.table.table import Table
from plaintree.table.targets import encode_target

CountedAnswers: TypeAlias = Literal["all", "first", "last"]
"""Which of the answers for one id count."""
_ROWS = "served rows with an outcome"
_MAX_DIFFERENCE = 1e100  # so that sums stay finite


class Choice(NamedTuple):
    """A policy's band, or a label."""

    rank: int
    """0 for the one that flags nothing."""
    name: str


class LiveRows(NamedTuple):
    """What a model answered for some rows, and what then happened."""

    model: Model
    outputs: Floats
    y: Floats
    """As in `Dataset`."""
    cases: Ints
    """A code for each row's id. The answers for one id share an outcome, so they count as one observation."""

    def subset(self, rows: Ints) -> "LiveRows":
        return LiveRows(self.model, self.outputs[rows], self.y[rows], self.cases[rows])


def counted_answers(cases: Ints, which: CountedAnswers) -> Ints:
    """The positions of the rows that count, of rows that are in the order of time."""
    if which == "all":
        return np.arange(len(cases))
    positions = np.unique(cases if which == "first" else cases[::-1], return_index=True)[1]
    return np.sort(positions if which == "first" else len(cases) - 1 - positions)


def pair_answers(own: Sequence[tuple[str, Hashable]], other: Sequence[tuple[str, Hashable]]) -> tuple[Ints, Ints]:
    """The positions of the pairs among two versions' answers, which are an id and a request, in the order of time.

    A shadow answers the very same requests. Where the two share none for an id, its last answers are paired, then
    the ones before, and so on.
    """
    places = {answer: position for position, answer in enumerate(other)}
    pairs = {position: places[answer] for position, answer in enumerate(own) if answer in places}
    shared, waiting = {own[position][0] for position in pairs}, defaultdict(list)
    for position, (row_id, _) in enumerate(other):
        if row_id not in shared:
            waiting[row_id].append(position)
    for position in reversed(range(len(own))):
        if candidates := waiting.get(own[position][0]):
            pairs[position] = candidates.pop()
    rows, other_rows = np.array(sorted(pairs.items()), np.int64).reshape(-1, 2).T
    return rows, other_rows


class Outcomes(NamedTuple):
    y: Floats
    """As `Dataset.y` holds them; NaN where one is a time, or cannot be read."""
    ends: Floats
    """In seconds, for a duration whose outcome is the time at which it ended; else NaN."""
    faults: list[Fault]
    duration: Between | None

    @property
    def is_unread(self) -> Flags:
        return np.asarray(np.isnan(self.y).any(axis=1) & np.isnan(self.ends))

    def of_rows(self, cases: Ints, starts: Floats) -> Floats:
        """Each answer's own. One end gives each revision of an announced time another delay."""
        y, ends = self.y[cases], self.ends[cases, None]
        return np.where(np.isnan(ends), y, self.duration.elapsed(starts[:, None], ends)) if self.duration else y


def read_outcomes(schema: Schema, outcomes: Sequence[dict[str, Any]]) -> Outcomes:
    """Each is keyed by target, or by a duration's end."""
    duration, ends = schema.target_duration, np.full(len(outcomes), np.nan)
    if not outcomes:
        return Outcomes(np.empty((0, len(schema.target.names))), ends, [], duration)
    columns = {name: series_of([outcome.get(name) for outcome in outcomes]) for name in schema.target.names}
    y, faults = encode_target(schema, Table(columns))
    too_large = np.flatnonzero((np.abs(y) > LARGEST**0.5).any(axis=1))
    y[too_large] = np.nan
    faults += [Fault(row=row, message="The number is too large.") for row in too_large.tolist()]
    if duration:
        cells = series_of([outcome.get(duration.end.name) for outcome in outcomes])
        # Not adapted to the other cells, so that a time is read in one way whatever is posted with it.
        reading = read_series(cells, moment_reader(duration.end))
        ends, faults = reading.values, faults + reading.faults(duration.end.name)
    return Outcomes(y, ends, faults, duration)


def measure_served(served: LiveRows) -> tuple[Measurements, list[Notice]]:
    """The baseline is the outcomes' own best constant."""
    if not len(served.y):
        return Measurements(), []
    held, baseline = _held_out(served, served.model)
    warnings = [
        *diagnostics.check_skill(held, baseline, rows=_ROWS),
        *diagnostics.check_rare_classes(held.truth, _ROWS),
    ]
    if served.model.schema.target.classes and (served.y == served.y[0]).all():
        message = "All outcomes are the same. A row without one counts for nothing, so post the other classes too."
        warnings = [Notice(code="one_outcome", message=message)]
    return measure(held, baseline, _ROWS), warnings


def break_down_served(served: LiveRows, table: Table, by: Sequence[str], bands: Bands | None) -> list[Breakdown]:
    """`table` has a row for each served one, and every column in `by`."""
    held, rows = _held_out(served, served.model)[0], np.arange(len(served.y))
    return table_breakdowns(
        served.model, held, table, replace(held.truth, rows=rows), rows, by, (lambda _: bands) if bands else None
    )


def compare_served(first: LiveRows, second: LiveRows) -> dict[str, dict[str, Estimate]]:
    """The metrics of each on the same rows, as `own` and `other`, and their paired `difference`."""
    own, other = {}, {}
    if len(first.y) and first.model.schema.target.kind == second.model.schema.target.kind:
        own, other = (all_scores(*_held_out(served, first.model)) for served in (first, second))
    sides = {"own": own, "other": other, "difference": {k: other[k] - own[k] for k in own if k in other}}
    return {
        side: {name: score.estimate(first.cases) for name, score in scores.items()} for side, scores in sides.items()
    }


def _held_out(served: LiveRows, reference: Model) -> tuple[HeldOut, HeldOut]:
    """`reference` says which class is positive, and what mistakes cost or lose, so that two models are judged alike."""
    model, outputs, y, cases = served
    target = model.schema.target
    reference = reference if reference.schema.target.has_values_of(target) else model
    truth = Dataset(model.schema, np.empty((len(y), 0)), y, np.ones(len(y)), reference.costs, groups=cases)
    positive = reference.assessment.positive
    scoring = ScoringOptions(None if positive is None else target.classes[0].index(positive))
    return with_own_baseline(reference, truth, outputs, scoring)


def compare_with_shadow(live: Model, outputs: Floats, shadow: Model, shadow_outputs: Floats) -> dict[str, float]:
    """Totals over the rows that both scored: `rows`, the largest `difference`, and `labels`, of which some `agreed`.

    If the two have no class or number in common, all the rows count as `failed`.
    """
    first, second = _numbers_by_key(live, outputs), _numbers_by_key(shadow, shadow_outputs)
    if first.keys().isdisjoint(second):
        return {"failed": len(outputs)}
    differences = np.max([abs(np.subtract(first.get(key, 0), second.get(key, 0))) for key in first | second], axis=0)
    totals = {"rows": len(outputs), "difference": float(np.minimum(differences, _MAX_DIFFERENCE).sum())}
    if live.schema.target.classes:
        labels, shadow_labels = _labels_by_key(live, outputs), _labels_by_key(shadow, shadow_outputs)
        agreed = np.full(len(outputs), labels.keys() == shadow_labels.keys())
        for key in labels.keys() & shadow_labels.keys():
            agreed &= labels[key] == shadow_labels[key]
        totals |= {"labels": len(outputs), "agreed": int(agreed.sum())}
    return totals


def count_pairs(
    own: Ints, own_choices: Sequence[Choice], other: Ints, other_choices: Sequence[Choice]
) -> dict[tuple[Choice, Choice], int]:
    """How many rows have each pair of choices, which `own` and `other` give by position."""
    pairs, counts = np.unique(own * len(other_choices) + other, return_counts=True)
    positions = (divmod(pair, len(other_choices)) for pair in pairs.tolist())
    return {(own_choices[a], other_choices[b]): n for (a, b), n in zip(positions, counts.tolist(), strict=True)}


def chosen_labels(model: Model, outputs: Floats, flagging: Model) -> tuple[Ints, list[Choice]]:
    """For one target of classes. Of two, `flagging` says which is the positive one."""
    usual = None if flagging.positive is None else flagging.label_texts[0][1 - flagging.positive]
    choices = [Choice(int(text != usual), text) for text in model.label_texts[0]]
    return model.decide(outputs)[:, 0].astype(np.int64), choices


def _target_keys(target: Target) -> Sequence[str]:
    """A single target matches another model's under any name."""
    return target.names if len(target.names) > 1 else [""]


def _numbers_by_key(model: Model, outputs: Floats) -> dict[tuple[str, str | None], Floats]:
    target = model.schema.target
    labels: Sequence[Sequence[str | None]] = model.label_texts or [[None]] * len(target.names)
    keys = [(key, text) for key, texts in zip(_target_keys(target), labels, strict=True) for text in texts]
    return dict(zip(keys, label_probabilities(target, outputs).T, strict=True))


def _labels_by_key(model: Model, outputs: Floats) -> dict[str, Any]:
    target, codes = model.schema.target, model.decide(outputs).astype(np.int64).T
    keyed = zip(_target_keys(target), target.classes, codes, strict=True)
    return {key: np.array(labels, object)[column] for key, labels, column in keyed}
