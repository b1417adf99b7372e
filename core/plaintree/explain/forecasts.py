"""Write forecasts into answers and columns: their numbers, their timestamps, and a sentence that gives their gist."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import kernel
from plaintree.explain import wording
from plaintree.explain.answers import Columns
from plaintree.model.uncertainty import Distributions
from plaintree.predict.engine import Predictions
from plaintree.predict.forecasts import UNAFFECTED, Forecast, ForecastSpec, Waiting, central_levels, of_rows
from plaintree.table.schema import Schema

_ENDS = ("low", "high")
_USUAL_SHARE = 0.8
_SPIKE = 0.1
"""A single value with this much of the chance is named."""
_GRID = np.arange(0.5 * _SPIKE, 2, _SPIKE) / 2
"""Levels so close that any such value is the quantile of two."""
_MOST_KEPT = 5000


class ForecastWriter:
    def __init__(self, schema: Schema) -> None:
        self._target, self._unit = schema.target.names[0], schema.target_unit
        self._between = schema.target_duration
        self._kept: dict[tuple[float, int, float], str] = {}

    def add_to(self, answers: list[dict[str, Any]], predictions: Predictions) -> None:
        forecast, levels = predictions.forecast, _level_keys(predictions)
        if forecast:
            spec = forecast.spec
            if forecast.waiting:
                for answer, revised in zip(answers, forecast.waiting.prediction.tolist(), strict=True):
                    answer["prior_prediction"], answer["prediction"] = answer["prediction"], revised
            for answer, values in zip(answers, forecast.quantiles.tolist(), strict=False):
                _add_quantiles(answer, levels, values)
            keys = _keys(*spec.exceeds or ())
            for answer, chances in zip(answers, forecast.exceeds.tolist(), strict=False):
                answer["exceeds"] = dict(zip(keys, chances, strict=True))
        if times := predictions.times:
            rows = zip(*times.timeline.texts(times), strict=True)
            for answer, (moment, *texts, zone) in zip(answers, rows, strict=True):
                answer["time"] = moment and _add_quantiles({"prediction": moment}, levels, texts) | {"zone": zone}
        if forecast:
            names = [window.key for window in forecast.spec.windows or ()]
            for answer, chances in zip(answers, forecast.windows.tolist(), strict=False):
                answer["windows"] = None if math.isnan(chances[0]) else dict(zip(names, chances, strict=True))
            for answer, outlook in zip(answers, self._outlooks(forecast), strict=True):
                answer["outlook"] = outlook

    def columns(self, predictions: Predictions, outlook: bool) -> Columns:
        """With `now`, they include `prediction`."""
        forecast, columns = predictions.forecast, dict[str, list[Any]]()
        names = quantile_names(forecast.spec) if forecast else []
        if forecast:
            if forecast.waiting:
                columns["prediction"] = forecast.waiting.prediction.tolist()
                columns["prior_prediction"] = predictions.outputs[:, 0].tolist()
            columns.update(zip(names, forecast.quantiles.T.tolist(), strict=True))
            keys = (f"exceeds_{key}" for key in _keys(*forecast.spec.exceeds or ()))
            columns.update(zip(keys, forecast.exceeds.T.tolist(), strict=True))
        if times := predictions.times:
            keys = (f"time_{name}" for name in ("prediction", *names, "zone"))
            columns.update(zip(keys, times.timeline.texts(times), strict=True))
        if forecast:
            chances = forecast.windows.T.astype(object)
            chances[np.isnan(forecast.windows.T)] = None
            keys = (f"window_{window.key}" for window in forecast.spec.windows or ())
            columns.update(zip(keys, chances.tolist(), strict=True))
            if outlook:
                columns["outlook"] = self._outlooks(forecast)
        return columns

    def append_to(self, reasons: list[str], own: Floats, waiting: Waiting) -> None:
        """Where `now` has moved the model's `own` prediction, its reason says so."""
        assert self._between
        end = self._between.end.name
        facts = zip(own.tolist(), waiting.prediction.tolist(), waiting.outcomes.tolist(), strict=True)
        for row, (prior, revised, outcome) in enumerate(facts):
            if revised != prior:
                cause = f"no {end} yet" if math.isnan(outcome) else f"{end} is known"
                change = f"{cause}, so {self._amount(revised)} in place of {wording.computed(prior)}"
                reasons[row] = f"{reasons[row]}; {change}" if reasons[row] else change

    def _amount(self, number: float) -> str:
        return wording.with_unit(wording.computed(number), self._unit)

    def _outlooks(self, forecast: Forecast) -> list[str]:
        share, distributions, waiting = forecast.spec.interval or _USUAL_SHARE, forecast.distributions, forecast.waiting
        if not waiting:
            return self._usual_outlooks(distributions, share)
        assert self._between
        remaining, outlooks = waiting.remaining.tolist(), dict[int, str]()
        if rows := [row for row, left in enumerate(remaining) if left >= UNAFFECTED]:
            some = of_rows(distributions, rows)._replace(after=np.full(len(rows), -np.inf))
            outlooks.update(zip(rows, self._usual_outlooks(some, share), strict=True))
        if rows := [row for row, left in enumerate(remaining) if left < UNAFFECTED]:
            some, overdue = of_rows(distributions, rows), set(waiting.overdue.tolist())
            facts = zip(rows, some.after.tolist(), some.similar.tolist(), self._gists(some, share), strict=True)
            for row, after, similar, gist in facts:
                when = f"{self._amount(abs(after))} {'before' if after < 0 else 'after'} {self._between.start.name}"
                basis = _basis(similar, remaining[row], row in overdue)
                outlooks[row] = f"No {self._between.end.name} yet, {when}. {basis}, {gist}."
        for row in waiting.ended.tolist():
            outcome = self._amount(waiting.outcomes[row])
            outlooks[row] = f"{self._between.end.name} is known: {self._target} was {outcome}."
        return [outlooks[row] for row in range(len(remaining))]

    def _usual_outlooks(self, distributions: Distributions, share: float) -> list[str]:
        """Rows with the same distribution share their sentence, also from one request to the next."""
        pairs = zip(distributions.regions.tolist(), distributions.shifts.tolist(), strict=True)
        keys = [(share, region, shift) for region, shift in pairs]
        if all(outlooks := list(map(self._kept.get, keys))):
            return cast("list[str]", outlooks)
        firsts: dict[tuple[float, int, float], int] = {}
        for row, key in enumerate(keys):
            firsts.setdefault(key, row)
        some = of_rows(distributions, list(firsts.values()))
        facts = zip(firsts, some.similar.tolist(), self._gists(some, share), strict=True)
        written = {key: f"{_basis(similar)}, {gist}." for key, similar, gist in facts}
        if len(self._kept) + len(written) <= _MOST_KEPT:
            self._kept.update(written)
        return [written[key] for key in keys]

    def _gists(self, distributions: Distributions, share: float) -> Iterator[str]:
        """The stated share is that between the stated ends, which is more than was asked for if a spike lies on one."""
        marks = _landmarks(distributions.quantiles(_levels(share)), distributions.after)
        reaching, passing = distributions.chances_from(marks).tolist(), distributions.chances_above(marks).tolist()
        for (low, high, spike), reached, passed in zip(marks.tolist(), reaching, passing, strict=True):
            chance = reached[2] - passed[2]
            if low < high:
                span = f"between {wording.exact(low)} and {wording.with_unit(wording.exact(high), self._unit)}"
                peak = f", and {self._exactly(spike)} in {_percent(chance)}" if chance >= _SPIKE else ""
                yield f"{self._target} is {span} in {_cases(reached[0] - passed[1])}{peak}"
            elif chance >= _SPIKE:
                yield f"{self._target} is {self._exactly(spike)} in {_cases(chance)}"
            else:
                yield f"{self._target} is about {self._amount(low)}"

    def _exactly(self, value: float) -> str:
        if self._between and not value:
            return f"exactly 0 ({self._between.end.name} equals {self._between.start.name})"
        return f"exactly {self._amount(value)}"


def quantile_names(spec: ForecastSpec) -> list[str]:
    """The columns that hold `spec.levels` in a table."""
    ends = [f"interval_{end}" for end in _ENDS] if spec.interval else []
    return [*(f"quantile_{key}" for key in _keys(*spec.quantiles or ())), *ends]


def _level_keys(predictions: Predictions) -> tuple[str, ...]:
    return _keys(*predictions.forecast.spec.quantiles or ()) if predictions.forecast else ()


@lru_cache(256)
def _keys(*numbers: float) -> tuple[str, ...]:
    return tuple(map(wording.exact, numbers))


@lru_cache(256)
def _levels(share: float) -> Floats:
    return np.array([*central_levels(share), *_GRID])


def _add_quantiles(fields: dict[str, Any], keys: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    """Values beyond the `keys` are the ends of the interval."""
    if keys:
        fields["quantiles"] = dict(zip(keys, values, strict=False))
    if len(values) > len(keys):
        fields["interval"] = {"low": values[-2], "high": values[-1]}
    return fields


def _basis(similar: float, remaining: float = 1, is_overdue: bool = False) -> str:
    if is_overdue:
        return f"Hardly any of {similar:,.0f} similar rows took longer, so as a guess"
    if (longer := round(similar * remaining)) < round(similar):
        return f"Going by the {longer:,} or so of {similar:,.0f} similar rows that took longer"
    return f"Going by {similar:,.0f} similar rows"


def _cases(share: float) -> str:
    tenths = round(10 * share)
    if 0 < tenths < 10 and abs(share - tenths / 10) < 0.02:
        return f"{tenths} of 10 cases"
    return f"{_percent(share)} of cases"


def _percent(share: float) -> str:
    return "over 99%" if share > 0.99 else wording.rough_percent(share)


@kernel
def _landmarks(quantiles: Floats, after: Floats) -> Floats:
    """From quantiles at `_levels`: the ends, rounded to 2% of the width at most, and the commonest value."""
    marks = np.empty((len(quantiles), 3))
    for row, own in enumerate(quantiles):
        low, high, commonest, longest, run = own[0], own[0], own[0], 0, 0
        for k in range(3, len(own)):
            run = run + 1 if own[k] == own[k - 1] else 0
            if run > longest:
                commonest, longest = own[k], run
        if own[1] - low > 1e-12 * max(abs(low), abs(own[1]), 1e-250):
            digits = 1 - np.floor(np.log10((own[1] - low) / 5))
            # Only whole powers of ten, so that each end is the float nearest to a short decimal.
            up, down = 10.0 ** max(digits, 0), 10.0 ** max(-digits, 0)
            first, last = np.rint(low * up / down), np.rint(own[1] * up / down)
            first += first * down / up < after[row]  # Rounding must not reach the past, nor shut a spike out.
            if longest:
                first -= own[0] <= commonest < first * down / up
                last += own[1] >= commonest > last * down / up
            low, high = first * down / up, last * down / up
        marks[row, 0], marks[row, 1], marks[row, 2] = low, high, commonest
    return marks
