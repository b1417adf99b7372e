"""Write the drift report: how columns, scores, bands and rules differ from training, over time and in words."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.drift import (
    BinsTest,
    DriftTests,
    Effect,
    Effects,
    FeatureTests,
    ShareTest,
    psi,
    rare_labels,
)
from plaintree.assess.reference import ExpectedBands, ReferenceSpec, expected_bands, table_reference
from plaintree.assess.traffic import MIN_ROWS, Cohort, Histogram, Traffic, Windows, merge
from plaintree.errors import InputError, Notice
from plaintree.explain.drift_report import (
    BandDrift,
    Drift,
    DriftBin,
    DriftPeriod,
    FeatureDrift,
    LatestDrift,
    RuleDrift,
    ScoreDrift,
    Shift,
)
from plaintree.explain.importance import importance_shares
from plaintree.explain.rules import list_rules
from plaintree.explain.wording import quoted, rough_percent, rows_text
from plaintree.model.model import Model
from plaintree.model.reference import QUANTILE_LEVELS, Distribution, Reference
from plaintree.predict.engine import Engine
from plaintree.predict.forecasts import ForecastSpec
from plaintree.predict.policy import Decider, Policy
from plaintree.table.cells import Headers, listed
from plaintree.table.history import Completed
from plaintree.table.schema import DATE_RANGE, Feature, day_text
from plaintree.table.table import Table

_NAMED_COLUMNS, _NAMED_RULES = 30, 3
_USUAL_LATEST_ROWS = 500
_LONE_POLICY = "the policy"
_MOST_SWAPPED = 6
"""Among more drifted columns, two may look swapped by chance."""
_LOWER, _MEDIAN, _UPPER = map(QUANTILE_LEVELS.index, (0.25, 0.5, 0.75))


def measure_drift(
    model: Model,
    periods: Sequence[Cohort],
    latest: Sequence[Cohort] = (),
    reference: Reference | None = None,
    bands: Mapping[str, ExpectedBands] = {},
    has_history: bool = False,
) -> Drift:
    """`periods` together are the traffic, and `latest` its last cohorts. Both are oldest first."""
    stretches = list(accumulate(reversed(latest), lambda newer, older: merge([older, newer])))
    windows = Windows(model, [merge(periods), *stretches, *(periods if has_history else ())])
    positions = range(1, 1 + len(stretches))
    usual = next((at for at in positions if stretches[at - 1].rows >= _USUAL_LATEST_ROWS), len(stretches))
    further = [at for at in positions if at != usual]
    tests = DriftTests(model, reference or model.training.reference, windows, importance_shares(model), bands, further)
    writer = _Writer(tests, bands)
    clearest = max([usual, *further], key=tests.evidence.__getitem__)
    whole, newest = writer.findings(0), writer.findings(clearest) if stretches else None
    warnings = _warnings(whole, newest)
    status = "drifted" if warnings else "stable" if windows.n_counted() >= MIN_ROWS else "too_few_rows"
    notes = list(writer.notes([0, newest.window] if newest else [0]))
    if lacking := writer.lacking():
        status = status if warnings else "not_checked"
        warnings.append(Notice(code="not_checked", message=lacking))
    return Drift(
        **whole.fields | {"drifted": status == "drifted"},
        status=status,
        latest=newest and LatestDrift(**newest.fields, since=writer.start(newest.window)),
        history=[writer.period(at) for at in range(1 + len(stretches), len(tests.rows))],
        warnings=warnings,
        notes=notes,
    )


def table_drift(
    model: Model, rows: Completed, policy: Policy | None, reference: Table | None, spec: ReferenceSpec
) -> Drift:
    """A column that the table lacks counts as missing, unless only the intervals use it."""
    if reference is None and spec.model_fields_set:
        field = min(spec.model_fields_set)
        raise InputError.about(field, f"`{field}` describes the `reference` table. Give one, or remove it.")
    headers, traffic, bands = Headers(rows.rows.names), Traffic(model), {}
    further = {*(model.interval_columns or ())} - {*model.used_columns}
    forecast = ForecastSpec(interval=0.8) if further and all(map(headers.find, further)) else None
    decider = Decider(model, policy) if policy else None
    predictions = Engine(model).predict(rows.rows, True, decider=decider, forecast=forecast, faults=rows.faults)
    traffic.count(predictions, _LONE_POLICY)
    if policy:
        load_table = None if reference is None else lambda: reference
        bands[_LONE_POLICY] = expected_bands(model, policy, load_table, spec, is_training=reference is None)
    figures = None if reference is None else table_reference(model, reference, spec)
    return measure_drift(model, traffic.cohorts(), (), figures, bands)


class _Finding(NamedTuple):
    code: str
    text: str
    effect: float = 0


class _Window(NamedTuple):
    window: int
    fields: dict[str, Any]
    """Those of `DriftFindings`."""
    columns: dict[str, _Finding]
    others: dict[str, _Finding]


def _warnings(whole: _Window, newest: _Window | None) -> list[Notice]:
    """A change is told as the latest rows show it, since earlier ones dilute it."""
    columns, others, lead, tail = whole.columns, whole.others, "", ""
    if newest and (n_rows := newest.fields["rows"]) < whole.fields["rows"]:
        lead = f"In the latest {rows_text(n_rows)}, "
        if n_rows >= _USUAL_LATEST_ROWS and 2 * _largest_psi(newest) < _largest_psi(whole):
            tail = f" The latest {rows_text(n_rows)} do not show it."

    def merged(earlier: dict[str, _Finding], later: dict[str, _Finding]) -> list[_Finding]:
        found = {key: own._replace(text=_opened(own, "") + tail) for key, own in earlier.items() if key not in later}
        return [*(own._replace(text=_opened(own, lead)) for own in later.values()), *found.values()]

    found = merged(columns, newest.columns if newest and lead else {})
    if (n_further := len(found) - _NAMED_COLUMNS) > 0:
        found[_NAMED_COLUMNS:] = [_Finding("value_drift", f"{n_further:,} more drifted, with less effect.")]
    found += merged(others, newest.others if newest and lead else {})
    return [Notice(code=finding.code, message=finding.text) for finding in found]


def _largest_psi(window: _Window) -> float:
    entries = [*(entry for entry in window.fields["features"] if not entry.calendar), *window.fields["scores"]]
    return max((entry.psi or 0 for entry in entries), default=0)


def _opened(finding: _Finding, lead: str) -> str:
    """A column's name keeps its case."""
    starts_with_name = finding.code in ("value_drift", "missing_drift", "unseen_drift")
    return lead + finding.text if lead or starts_with_name else finding.text[0].upper() + finding.text[1:]


class _Writer:
    def __init__(self, tests: DriftTests, bands: Mapping[str, ExpectedBands]) -> None:
        self._tests, self._model, self._bands = tests, tests.model, bands
        self._features, target = tests.model.schema.features, tests.model.schema.target
        self._is_number = target.kind == "numbers"
        names = list(target.names)
        if target.kind == "classes":
            names = [f"{target.names[0]} = {label}" for label in tests.model.label_texts[0]]
        self._score_names = [
            f"{'' if self._is_number else 'chance of '}{names[k]}" for k in tests.windows.buckets.outputs
        ]

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self._tests)

    @cached_property
    def _rule_texts(self) -> dict[int, str]:
        return {rule.id: rule.text for rule in list_rules(self._model).rules} if self._tests.rules else {}

    def start(self, at: int) -> datetime:
        return datetime.fromtimestamp(self._tests.windows.cohorts[at].at, UTC)

    def period(self, at: int) -> DriftPeriod:
        tests = self._tests
        scores = [float(psi(test.sizes[at], test.expected[at])) for *_, test in tests.scores if test.sizes[at].any()]
        named = {self._features[own.slot].name: own for own in tests.features}
        return DriftPeriod(
            since=self.start(at),
            rows=int(tests.rows[at]),
            drifted=tests.evidence[at] > 0,
            score_psi=max(scores, default=None),
            psi={name: round(value, 4) for name, own in named.items() if (value := _psi_at(own, at)) is not None},
            drifted_features=[name for name, own in named.items() if own.evidence[at]],
        )

    def findings(self, at: int) -> _Window:
        tests = self._tests
        found = sorted((self._feature(own, at) for own in tests.features), key=lambda pair: -pair[1].effect)
        columns: dict[str, _Finding] = {}
        for entry, finding in found:
            if entry.drifted:
                columns.setdefault(entry.column, finding)
        scores = [self._score(position, at) for position in range(len(tests.scores))]
        bands = [
            BandDrift(policy=policy, name=name, **_shift(test, at))
            for policy, own in tests.bands.items()
            for name, test in zip(self._bands[policy].names, own, strict=True)
            if test.rows[at]
        ]
        rules = [RuleDrift(id=id_, text=text, **_shift(tests.rules[id_], at)) for id_, text in self._rule_texts.items()]
        others = {entry.name: _Finding("score_drift", text) for entry, text in scores if entry.drifted}
        for policy in tests.bands:
            shifts = [(f"{quoted(band.name)} takes", band) for band in bands if band.policy == policy]
            if text := _shares_text(shifts[::-1], len(shifts)):
                others[f"policy {policy}"] = _Finding("band_drift", f"under {policy}, {text}")
        by_size = sorted(rules, key=lambda rule: -_distance(rule))
        if text := _shares_text([(f"rule {rule.id} takes", rule) for rule in by_size], _NAMED_RULES):
            others["the rules"] = _Finding("rule_drift", text)
        is_known = any(rule.rows and rule.training_share is not None for rule in rules)
        fields = {
            "rows": int(tests.rows[at]),
            "drifted": bool(tests.evidence[at]),
            "features": [entry for entry, _ in found],
            "scores": [entry for entry, _ in scores],
            "bands": bands,
            "rule_shift": sum(map(_distance, rules)) / 2 if is_known else None,
            "rules": rules,
        }
        return _Window(at, fields, columns, others)

    def _feature(self, tests: FeatureTests, at: int) -> tuple[FeatureDrift, _Finding]:
        feature, then, values = self._features[tests.slot], tests.distribution, tests.values
        histogram = self._tests.windows.histogram(tests.slot).window(at)
        quantiles = [] if feature.levels else histogram.quantiles(QUANTILE_LEVELS)
        bins = _bins(values, at, _bin_texts(then, feature)) if then and values else []
        finding, change, effect = _Finding("", "", -1), None, None
        if tests.evidence[at]:
            changes = dict(self._changes(tests, at, histogram, quantiles, bins))
            change, effect = "; ".join(changes.values()), self._effects.of(tests, at, quantiles)
            name = feature.name if "value_drift" in changes else feature.column
            text = f"{name}: {change}.{self._swap_text(tests, at)}{self._effect_text(tests.slot, effect)}"
            size = effect.size / self._effects.scales[effect.score] if effect else 0
            finding = _Finding(next(iter(changes)), text, size)
        entry = FeatureDrift(
            feature=feature.name,
            column=feature.column,
            rows=int(tests.missing.rows[at]),
            drifted=change is not None,
            change=change,
            effect=effect and effect.size,
            psi=_psi_at(tests, at),
            p_value=values.p_value[at] if values and values.sizes[at].any() else None,
            calendar=bool(then and then.calendar),
            median=quantiles[_MEDIAN] if quantiles else None,
            training_median=then.quantiles[_MEDIAN] if then and then.quantiles else None,
            bins=bins,
            missing=Shift(**_shift(tests.missing, at)),
            unseen=Shift(**_shift(tests.unseen, at)),
        )
        return entry, finding

    def _changes(
        self, tests: FeatureTests, at: int, histogram: Histogram, quantiles: list[float], bins: list[DriftBin]
    ) -> Iterator[tuple[str, str]]:
        """Each with its warning's code."""
        missing = Shift(**_shift(tests.missing, at))
        has_more_gaps = (missing.share or 0) > (missing.training_share or 0)
        if missing.drifted and has_more_gaps:
            yield "missing_drift", f"missing in {_against(missing)}"
        if tests.unseen.evidence[at]:
            share = rough_percent(tests.unseen.hits[at] / tests.unseen.rows[at])
            yield "unseen_drift", f"a label that training never saw in {share} of the rows"
        elif any(test and test.evidence[at] for test in (tests.values, tests.outside)):
            yield "value_drift", self._value_change(tests, at, histogram, quantiles) or _bin_change(bins)
        elif (stuck := tests.stuck) and stuck.share.evidence[at]:
            levels, value = self._features[tests.slot].levels, int(stuck.values[at])
            shares = _against(Shift(**_shift(stuck.share, at)), "at most ")
            text = quoted(levels[value]) if levels else value
            yield "value_drift", f"{text} in {shares}, though they are not from one {stuck.unit}"
        if missing.drifted and not has_more_gaps:
            yield "missing_drift", f"missing in only {_against(missing)}"

    def _value_change(self, tests: FeatureTests, at: int, histogram: Histogram, now: list[float]) -> str | None:
        """None if the bins tell it best."""
        feature, then = self._features[tests.slot], tests.distribution
        if then and feature.levels and tests.outside and tests.outside.evidence[at]:
            label = quoted(feature.levels[int(histogram.closed[rare_labels(histogram, then, feature).argmax()])])
            return f"{label} in {_against(Shift(**_shift(tests.outside, at)), 'at most ')}"
        if not (then and then.quantiles and now and tests.values):
            return None
        gap = abs(now[_MEDIAN] - then.quantiles[_MEDIAN])
        before, after = (
            _value_text(feature, own[_MEDIAN], min(gap, _spread(own)) / 4) for own in (then.quantiles, now)
        )
        if len(histogram.closed) == 1:
            about = "" if histogram.closed[0] == histogram.open[0] or feature.kind == "whole" else "about "
            return f"always {about}{after} now, {f'median {before}' if gap else 'which was the median'} in training"
        if tests.values.evidence[at] and gap > 0.15 * _spread(then.quantiles) and before != after:
            return f"median {before} in training, {after} now"
        if then.usual and tests.outside and tests.outside.evidence[at]:
            low, high = (_value_text(feature, end, (then.usual[1] - then.usual[0]) / 10) for end in then.usual)
            return f"outside {low} to {high} in {_against(Shift(**_shift(tests.outside, at)))}"
        return None

    def _swap_text(self, tests: FeatureTests, at: int) -> str:
        """Where the medians of two numbers each moved into the other's middle half."""

        def moved_to(own: FeatureTests, other: FeatureTests) -> bool:
            if not (own.values and own.values.evidence[at] and own.distribution and other.distribution):
                return False
            if not (own.distribution.quantiles and other.distribution.quantiles):
                return False
            histogram = self._tests.windows.histogram(own.slot).window(at)
            median = int(histogram.sizes[0].cumsum().searchsorted(histogram.sizes.sum() / 2))
            low, high = histogram.lows[median], histogram.highs[median]
            was, became = (
                low <= of.quantiles[_UPPER] and high >= of.quantiles[_LOWER]
                for of in (own.distribution, other.distribution)
            )
            return bool(became and not was)

        drifted = [other for other in self._tests.features if other.values and other.values.evidence[at]]
        if len(drifted) > _MOST_SWAPPED:
            return ""
        names = [self._features[own.slot].name for own in drifted if moved_to(tests, own) and moved_to(own, tests)]
        return f" It may have been swapped with {names[0]}." if len(names) == 1 else ""

    def _effect_text(self, slot: int, effect: Effect | None) -> str:
        if slot not in self._tests.windows.buckets.used:
            return " Only the intervals use it."
        if not effect or effect.size < 0.001 * self._effects.scales[effect.score]:
            return ""
        is_one_way = abs(effect.net) >= 0.9 * effect.size
        verb = "moves" if not is_one_way else "raises" if effect.net > 0 else "lowers"
        amount = _number_text(effect.size * (1 if self._is_number else 100), 2)
        amount += "" if self._is_number else f" percentage point{'s' * (amount != '1')}"
        return f" This {verb} {self._score_phrase(effect.score)} by about {amount}."

    def _score_phrase(self, position: int) -> str:
        return f"the {'predicted ' * self._is_number}{self._score_names[position]}"

    def _score(self, position: int, at: int) -> tuple[ScoreDrift, str]:
        slot, then, test = self._tests.scores[position]
        histogram = self._tests.windows.histogram(slot).window(at)
        mean = float(histogram.middles @ (histogram.sizes[0] / histogram.sizes.sum())) if histogram.sizes.size else None
        entry = ScoreDrift(
            name=self._score_names[position],
            drifted=test.evidence[at] > 0,
            psi=None if mean is None else psi(test.sizes[at], test.expected[at]),
            p_value=None if mean is None else test.p_value[at],
            mean=mean,
            training_mean=then.mean,
            bins=_bins(test, at, _bin_texts(then, None, as_percent=not self._is_number)),
        )
        if not entry.drifted or mean is None:
            return entry, ""
        if abs(mean - then.mean) < 0.1 * then.deviation:
            return entry, f"{self._score_phrase(position)} is {_bin_change(entry.bins)}."
        before, now = (
            _value_text(None, value, then.deviation / 10) if self._is_number else rough_percent(value)
            for value in (then.mean, mean)
        )
        return entry, f"{self._score_phrase(position)} averages {now}, against {before} in training."

    def lacking(self) -> str | None:
        used, tests = self._tests.windows.buckets.used, self._tests
        names = [self._features[own.slot].name for own in tests.features if own.slot in used and not own.distribution]
        parts = [f"the values of {listed(names)}"] * bool(names) + ["the scores"] * (not tests.scores)
        if not parts:
            return None
        return (
            f"Could not check {', or '.join(parts)}, since the model does not say what they were like in training. "
            "Give it a table of such rows as its reference."
        )

    def notes(self, windows: list[int]) -> Iterator[str]:
        tests, used = self._tests, self._tests.windows.buckets.used
        if tests.follows_calendar[windows].any():
            names = [self._features[slot].name for slot, moved in tests.moved.items() if moved[windows].any()]
            yield (
                f"The change in {listed(names)} is taken for time passing, so scores, bands and rules count as "
                "drifted only if a column has."
            )
        for own in tests.features:
            if (
                own.distribution
                and own.distribution.unseen is None
                and own.distribution.calendar
                and own.unseen.hits[0]
            ):
                yield (
                    f"{self._features[own.slot].name} has new labels in {rows_text(int(own.unseen.hits[0]))}. They are "
                    "taken for months or days that training lacked, and are not checked."
                )
        if len(self._model.trees) > 1 and any(then.held_out is None for _, then, _ in tests.scores):
            yield "Only the scores' average is tested, since no held-out rows show how they spread on new ones."
        for policy, bands in self._bands.items():
            if not bands.views:
                yield f"The bands of {policy} are not checked, since their shares can be worked out only from a table."
            elif not bands.is_sure:
                yield f"The bands of {policy} count as drifted only if a column or the score has."
        for own in tests.features:
            if own.slot not in used and not own.distribution:
                yield f"{self._features[own.slot].name}, which only the intervals use, has no training figures."


def _shift(test: ShareTest, at: int) -> dict[str, Any]:
    share = test.hits[at] / test.rows[at] if test.rows[at] else None
    return {
        "rows": int(test.hits[at]),
        "share": share,
        "training_share": test.expected,
        "drifted": test.evidence[at] > 0,
    }


def _psi_at(tests: FeatureTests, at: int) -> float | None:
    """Counts that an earlier release stored have rows but no values."""
    if tests.psi is None or not tests.values:
        return None
    has_gaps_only = 0 < tests.missing.rows[at] == (tests.missing.hits + tests.unseen.hits)[at]
    return float(tests.psi[at]) if tests.values.sizes[at].any() or has_gaps_only else None


def _distance(shift: Shift | DriftBin) -> float:
    return abs((shift.share or 0) - (shift.training_share or 0))


def _against(shift: Shift | DriftBin, bound: str = "") -> str:
    now, then = rough_percent(shift.share or 0), rough_percent(shift.training_share or 0)
    return f"{now} of the rows, against {bound}{then} in training"


def _shares_text(shifts: Sequence[tuple[str, Shift]], most: int) -> str:
    clauses = [f"{opening} {_against(shift)}" for opening, shift in shifts if shift.drifted]
    rest = f" {len(clauses) - most:,} more drifted." if len(clauses) > most else ""
    return f"{'; '.join(clauses[:most])}.{rest}" if clauses else ""


def _spread(quantiles: Sequence[float]) -> float:
    return quantiles[_UPPER] - quantiles[_LOWER]


def _bin_change(bins: Sequence[DriftBin]) -> str:
    """The bin that gained most."""
    gainer = max(bins, key=lambda entry: (entry.share or 0) - entry.training_share)
    return f"{gainer.text} in {_against(gainer)}"


def _bins(test: BinsTest, at: int, texts: Sequence[str]) -> list[DriftBin]:
    total = test.sizes[at].sum()
    return [
        DriftBin(text=text, share=size / total if total else None, training_share=expected)
        for text, size, expected in zip(texts, test.sizes[at].tolist(), test.expected[at].tolist(), strict=True)
        if size or expected
    ]


def _bin_texts(then: Distribution, feature: Feature | None, as_percent: bool = False) -> list[str]:
    if not then.edges:
        return [*map(quoted, then.labels), "another label" if then.labels else "any value"]
    gaps: Floats = np.diff(then.edges)
    scale = float(gaps[gaps > 0].min()) / 2 if gaps.any() else abs(then.edges[0]) / 100
    ends = [
        f"{_number_text(100 * edge, 3)}%" if as_percent else _value_text(feature, edge, scale) for edge in then.edges
    ]
    texts = [low if low == high else f"between {low} and {high}" for low, high in pairwise(ends)]
    for at, (low, high) in enumerate(pairwise(then.edges)):  # A common value has a bin of one bucket.
        within = [value for value in then.quantiles if low <= value <= high]
        if len(set(within)) == 1 < len(within) and 0 < high - low <= abs(within[0]) / 7:
            texts[at] = f"about {_value_text(feature, within[0], 0)}"
    return [f"below {ends[0]}", *texts, f"above {ends[-1]}"]


def _value_text(feature: Feature | None, value: float, precision: float) -> str:
    """Rounded to a power of ten that is no more than `precision`, unless that is 0."""
    if feature and feature.kind == "date":
        return day_text(np.clip(value, *DATE_RANGE))
    return _number_text(round(value, -int(np.floor(np.log10(precision)))) if precision > 0 else value, 12)


def _number_text(value: float, digits: int) -> str:
    return f"{float(f'{value:.{digits}g}') + 0.0:,.15g}"
