"""Quantiles, a prediction interval and chances for a numeric target; for a duration also given that it is `now`."""

from collections import Counter
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, field_validator

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import InputError, Notice
from plaintree.model.model import Model
from plaintree.model.uncertainty import Distributions, Uncertainty
from plaintree.predict.times import Now, Timeline, TimeWindow, Timing, warn_of
from plaintree.table.cells import quoted
from plaintree.table.encode import Encoded, Encoder

Level = Annotated[float, Field(ge=1e-6, le=1 - 1e-6)]

UNAFFECTED = 0.9999
"""With so much of its chance still to come, a row keeps the model's own prediction."""
_FEW_ROWS, _FEW_SHARE = 5, 0.1
"""If the similar rows that took as long as a row has are fewer than both, its forecast rests on extrapolation."""
_OVERDUE = Notice(
    code="overdue", message="Hardly any similar row took as long as this one has, so the answer is a guess."
)
_NOTHING = np.empty((0, 0))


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
        max_length=100,
        description="For a duration: forecast on condition that it has not ended by this time, unless the row's end "
        "says that it has.",
        examples=["2024-12-02T09:30"],
    )

    @field_validator("windows")
    @classmethod
    def _distinct(cls, windows: list[TimeWindow] | None) -> list[TimeWindow] | None:
        if windows and len(counts := Counter(window.key for window in windows)) < len(windows):
            raise ValueError(f"two windows are called {quoted(counts.most_common(1)[0][0])}; give each its own name")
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
    overdue: Flags
    outcomes: Floats
    """The duration of a row that has ended, which is its whole answer; else NaN."""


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


class Times(NamedTuple):
    timeline: Timeline
    timing: Timing
    moments: Floats
    """Of the prediction, and then of the forecast's quantiles."""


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
    distributions, waiting, windows = model.uncertainty.distributions(encoded.x, outputs[:, 0]), None, _NOTHING
    if timing and timing.now:
        distributions, waiting = _given_now(model, timing, timing.now, distributions, outputs[:, 0])
        warn_of(encoded, _OVERDUE, waiting.overdue)
    quantiles = distributions.quantiles(levels) if (levels := spec.levels) else _NOTHING
    exceeds = distributions.chances_above(spec.exceeds) if spec.exceeds else _NOTHING
    if timing and timing.edges:
        # Worked out as the training targets were, so that an edge and a spike at the same time are the same number.
        edges = timing.between.elapsed(timing.starts[:, None], np.array(timing.edges))
        chances = distributions.chances_from(edges)
        if waiting:
            np.copyto(chances, waiting.outcomes[:, None] >= edges, where=~np.isnan(waiting.outcomes)[:, None])
        windows = np.maximum(chances[:, ::2] - chances[:, 1::2], 0)
        windows[np.isnan(timing.starts)] = np.nan
    if timing and waiting and (ended := ~np.isnan(waiting.outcomes)).any():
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
    outcomes = timing.between.elapsed(timing.starts, now.ends)
    elapsed = timing.between.elapsed(timing.starts, np.array(now.moment))
    after = np.where(np.isnan(outcomes) & ~np.isnan(elapsed), elapsed, -np.inf)
    remaining, given = before.chances_above(after[:, None])[:, 0], before._replace(after=after)
    revised = np.where(np.isnan(outcomes), predictions, outcomes)
    if len(rows := np.flatnonzero((remaining < UNAFFECTED) | (predictions < after))):
        # The model's prediction is not exactly the statistic of its distribution. Their gap fades as the chance is
        # used up, so that an early `now` changes nothing and a late one gives the statistic of what remains.
        level, left, floor = model.schema.target.level, remaining[rows], after[rows]
        old, new = (
            some.mean() if level is None else some.quantiles([level])[:, 0]
            for some in (of_rows(before, rows), of_rows(given, rows))
        )
        moved = np.maximum(predictions[rows] + new - old, floor)
        revised[rows] = np.maximum(left * moved + (1 - left) * new, floor)
    return given, Waiting(revised, remaining, remaining < np.minimum(_FEW_ROWS / before.similar, _FEW_SHARE), outcomes)


def of_rows(distributions: Distributions, rows: Ints | list[int]) -> Distributions:
    uncertainty, regions, shifts, after = distributions
    return Distributions(uncertainty, regions[rows], shifts[rows], after[rows])


def make_times(
    timeline: Timeline, timing: Timing, encoded: Encoded, outputs: Floats, forecast: Forecast | None
) -> Times:
    durations = forecast.waiting.prediction[:, None] if forecast and forecast.waiting else outputs
    if forecast and forecast.quantiles is not _NOTHING:
        durations = np.concatenate([durations, forecast.quantiles], axis=1)
    return Times(timeline, timing, timeline.moments(timing, durations, encoded))
