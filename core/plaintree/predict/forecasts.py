"""Quantiles, a prediction interval and chances for a numeric target; for a duration also given that it is `now`."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, field_validator

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.errors import InputError, Notice
from plaintree.model.model import Model
from plaintree.model.uncertainty import Distributions, Uncertainty
from plaintree.predict.times import LONGEST_TIME, Now, Timeline, Times, TimeWindow, Timing, warn_of
from plaintree.table.cells import quoted
from plaintree.table.encode import Encoded, Encoder
from plaintree.table.schema import SECONDS_IN

Level = Annotated[float, Field(ge=1e-6, le=1 - 1e-6)]

UNAFFECTED = 0.9999
"""With so much of its chance still to come, a row keeps the model's own prediction."""
_FEW_ROWS, _FEW_SHARE = 5, 0.1
"""If the similar rows that took as long as a row has are fewer than both, its forecast rests on extrapolation."""
_OVERDUE = Notice(
    code="overdue", message="Hardly any similar row took as long as this one has, so the answer is a guess."
)
_NONE, _NOTHING = np.empty(0), np.empty((0, 0))


class ForecastSpec(BaseModel):
    quantiles: list[Level] | None = Field(
        default=None, max_length=100, description="For a numeric target: levels such as 0.9, whose quantiles to add."
    )
    interval: Level | None = Field(
        default=None, description="For a numeric target: add the central interval that holds this share, such as 0.8."
    )
    exceeds: list[Annotated[float, Field(ge=-1e150, le=1e150)]] | None = Field(
        default=None, max_length=100, description="For a numeric target: add the chance that it is above each of these."
    )
    times: bool = Field(
        default=False,
        description="For a duration: add the prediction, quantiles and interval as timestamps. `now` and `windows` "
        "imply it.",
    )
    windows: list[TimeWindow] | None = Field(
        default=None,
        max_length=100,
        description="For a duration: add the chance that it ends in each, such as a shift.",
    )
    now: str | None = Field(
        default=None,
        max_length=LONGEST_TIME,
        description="For a duration: forecast on condition that it has not ended by this time, unless the row's end "
        "says that it has.",
        examples=["2024-12-02T09:30"],
    )

    @field_validator("windows")
    @classmethod
    def _distinct(cls, windows: list[TimeWindow] | None) -> list[TimeWindow] | None:
        if len(set(keys := [window.key for window in windows or ()])) < len(keys):
            raise ValueError(f"two windows are called {quoted(max(keys, key=keys.count))}; give each its own name")
        return windows

    @property
    def forecast(self) -> "ForecastSpec | None":
        """Itself, unless it asks for nothing."""
        return self if self.times or self.needs_distribution else None

    @property
    def needs_distribution(self) -> bool:
        return bool(self.quantiles or self.interval or self.exceeds or self.windows or self.now is not None)

    @property
    def needs_times(self) -> bool:
        return bool(self.times or self.windows or self.now is not None)

    @property
    def levels(self) -> list[float]:
        """Those of `quantiles`, and then those of the interval's ends."""
        return [*(self.quantiles or ()), *(central_levels(self.interval) if self.interval else ())]


def central_levels(share: float) -> tuple[float, float]:
    return (1 - share) / 2, (1 + share) / 2


class Waiting(NamedTuple):
    """What `now` tells of each row."""

    prediction: Floats
    """In place of the model's own."""
    remaining: Floats
    """The chance that it had of lasting until now."""
    outcomes: Floats
    """The duration of a row that has ended, which is its whole answer; else NaN."""
    overdue: Ints
    ended: Ints
    """These two list rows."""


class Forecast(NamedTuple):
    """Each array has a row for each row, unless nothing of its kind was asked for."""

    spec: ForecastSpec
    distributions: Distributions
    """The prediction log keeps each row's region and `after`, and the levels of `spec`."""
    quantiles: Floats
    """At `spec.levels`."""
    exceeds: Floats
    windows: Floats
    """NaN for a row without a start."""
    waiting: Waiting | None


def forecast_encoder(model: Model) -> Encoder:
    require_uncertainty(model)
    return Encoder(model.schema, model.interval_features)


def require_uncertainty(model: Model) -> Uncertainty:
    if model.uncertainty is None:
        target = model.schema.target
        remedy = "Fit it with validation, on at least 10 rows."
        if target.kind != "numbers" or len(target.names) > 1:
            remedy = "They apply to a model of one numeric target."
        raise InputError(f"This model has no out-of-sample residuals for quantiles, intervals or chances. {remedy}")
    return model.uncertainty


def make_forecast(
    model: Model, spec: ForecastSpec, encoded: Encoded, outputs: Floats, timing: Timing | None
) -> Forecast:
    assert model.uncertainty
    distributions, waiting, windows = model.uncertainty.distributions(encoded.x, outputs.ravel()), None, _NOTHING
    if timing and timing.now:
        distributions, waiting = _given_now(model, timing, timing.now, distributions, outputs.ravel())
        warn_of(encoded, _OVERDUE, waiting.overdue)
    quantiles = distributions.quantiles(levels) if (levels := spec.levels) else _NOTHING
    exceeds = distributions.chances_above(spec.exceeds) if spec.exceeds else _NOTHING
    if timing and spec.windows:
        # Worked out as the training targets were, so that an edge and a spike at the same time are the same number.
        edges = timing.between.elapsed(timing.starts[:, None], timing.edges)
        windows = _window_chances(edges, distributions.chances_from(edges), waiting.outcomes if waiting else _NONE)
    if timing and waiting and len(ended := waiting.ended):
        outcomes = waiting.outcomes[ended, None]
        if levels:
            quantiles[ended] = outcomes
        if spec.exceeds:
            exceeds[ended] = outcomes > spec.exceeds
        message = f"{quoted(timing.between.end.name)} has been reached, so the answer is what happened."
        warn_of(encoded, Notice(code="ended", message=message), ended)
    return Forecast(spec, distributions, quantiles, exceeds, windows, waiting)


def _given_now(
    model: Model, timing: Timing, now: Now, before: Distributions, predictions: Floats
) -> tuple[Distributions, Waiting]:
    outcomes, after = _elapsed(timing.starts, now.ends, now.moments, SECONDS_IN[timing.between.unit])
    remaining = before.chances_above(after[:, None]).ravel()
    given = Distributions(before.uncertainty, before.regions, before.shifts, after)
    revised, moved, overdue, ended = _sort_out(predictions, outcomes, after, remaining, for_kernel(before.similar))
    if len(moved):
        level = model.schema.target.level
        old, new = (
            some.mean() if level is None else some.quantiles([level]).ravel()
            for some in (of_rows(before, moved), of_rows(given, moved))
        )
        _move(revised, moved, old, new, remaining, after)
    return given, Waiting(revised, remaining, outcomes, overdue, ended)


def of_rows(distributions: Distributions, rows: Ints | list[int]) -> Distributions:
    """`rows` are distinct and in order."""
    uncertainty, regions, shifts, after = distributions
    if len(rows) == len(regions):
        return distributions
    return Distributions(uncertainty, regions[rows], shifts[rows], after[rows])


def make_times(
    timeline: Timeline, timing: Timing, encoded: Encoded, outputs: Floats, forecast: Forecast | None
) -> Times:
    predictions = forecast.waiting.prediction if forecast and forecast.waiting else outputs.ravel()
    return timeline.times(timing, predictions, forecast.quantiles if forecast else _NOTHING, encoded)


# For one row, each of these is several times as quick as NumPy's separate calls.


@kernel
def _elapsed(starts: Floats, ends: Floats, now: Floats, unit: int) -> tuple[Floats, Floats]:
    """The durations of the rows that have ended, and how long each other row has lasted if that is known."""
    outcomes, after = np.empty(len(starts)), np.empty(len(starts))
    for row, start in enumerate(starts):
        outcomes[row] = (ends[row] - start) / unit
        after[row] = (now[row] - start) / unit if np.isnan(ends[row]) and not np.isnan(start) else -np.inf
    return outcomes, after


@kernel
def _sort_out(
    predictions: Floats, outcomes: Floats, after: Floats, remaining: Floats, similar: Floats
) -> tuple[Floats, Ints, Ints, Ints]:
    """The predictions with the known outcomes in their place; the rows that move, are overdue, and have ended."""
    revised, rows, counts = predictions.copy(), np.empty((3, len(after)), np.int64), np.zeros(3, np.int64)
    for row, left in enumerate(remaining):
        moves, ended = left < UNAFFECTED or predictions[row] < after[row], not np.isnan(outcomes[row])
        for kind, holds in enumerate((moves, left < _FEW_SHARE and left * similar[row] < _FEW_ROWS, ended)):
            rows[kind, counts[kind]] = row
            counts[kind] += holds
        if ended:
            revised[row] = outcomes[row]
    return revised, rows[0, : counts[0]], rows[1, : counts[1]], rows[2, : counts[2]]


@kernel
def _move(predictions: Floats, rows: Ints, old: Floats, new: Floats, remaining: Floats, after: Floats) -> None:
    """A prediction is not exactly the statistic of its distribution, which went from `old` to `new`.

    Their gap fades as the chance is used up: an early `now` changes nothing, and a late one gives the new statistic.
    """
    for at, row in enumerate(rows):
        shifted = max(predictions[row] + new[at] - old[at], after[row])
        predictions[row] = max(remaining[row] * shifted + (1 - remaining[row]) * new[at], after[row])


@kernel
def _window_chances(edges: Floats, reaching: Floats, outcomes: Floats) -> Floats:
    """`reaching` has the chance of reaching each of a row's edges. `outcomes` may be empty."""
    chances = np.empty((len(edges), edges.shape[1] // 2))
    for row, own in enumerate(edges):
        for k in range(chances.shape[1]):
            if np.isnan(own[0]):
                chances[row, k] = np.nan
            elif len(outcomes) and not np.isnan(outcomes[row]):
                chances[row, k] = own[2 * k] <= outcomes[row] < own[2 * k + 1]
            else:
                chances[row, k] = max(reaching[row, 2 * k] - reaching[row, 2 * k + 1], 0.0)
    return chances
