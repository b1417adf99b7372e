"""How often the coverage warning is raised on simulated port calls, and what recalibrating achieves.

    python -m benchmarks.coverage

Each day has 20 calls, each is asked about three times, and a tenth never take place. The log ends on its last day, with
the late ships still at sea. The model serves the true 80% interval and median of the time before the change.
"""

import warnings
from datetime import datetime, timedelta

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri

import plaintree
from plaintree.arrays import Floats
from plaintree.assess.arrivals import Arrivals, due_outcomes
from plaintree.assess.served_intervals import find_slip, measure_intervals
from plaintree.errors import PlaintreeWarning
from plaintree.model.model import Model
from plaintree.recalibrating import Forecasts, recalibrate

CALLS_A_DAY, ASKS, NEVER = 20, 3, 0.1
RUNS, RECALIBRATIONS = 1000, 30
LEVELS = (0.1, 0.5, 0.9)
WEATHER = {"none": (0.0, 0.0), "daily": (0.2, 0.0), "lasting": (0.2, 0.6)}
"""The share of the variance of a ship's luck that is its day's, and the correlation of one day with the next."""


def delays(luck: Floats, growth: float = 1.0) -> Floats:
    """In hours, from a standard normal: a fifth are early, three in ten exactly on time, and 2% over five days late."""
    return np.asarray(8 * np.minimum(luck + 0.84, 0) + growth * 18 * np.expm1(np.maximum(luck, 0)))


def fit_model() -> Model:
    start, hours = datetime(2024, 1, 1), delays(np.random.default_rng(0).normal(size=3000))
    starts = [start + timedelta(hours=row) for row in range(len(hours))]
    rows = [
        {"size": row % 7, "announced": at, "actual": at + timedelta(minutes=round(60 * late))}
        for row, (at, late) in enumerate(zip(starts, hours, strict=True))
    ]
    durations = {"delay": {"start": "announced", "end": "actual"}}
    return plaintree.fit(rows, "delay", durations=durations, features=["size"], algorithm="cart", progress=False).model


def simulate_log(rng: np.random.Generator, n_days: int, weather: tuple[float, float], growth: float) -> Arrivals:
    (shared, lasting), days = weather, np.repeat(np.arange(n_days), CALLS_A_DAY)
    daily = lfilter([(1 - lasting**2) ** 0.5], [1, -lasting], rng.normal(size=n_days + 20))[20:]
    y = delays(shared**0.5 * daily[days] + (1 - shared) ** 0.5 * rng.normal(size=len(days)), growth)
    starts = 86400 * (days + rng.random(len(days)))
    y[(starts + 3600 * y > 86400 * n_days) | (rng.random(len(y)) < NEVER)] = np.nan
    calls = Arrivals(y, np.arange(len(y)), starts, np.full(len(y), -np.inf), np.ones(len(y)))
    return calls.subset(np.repeat(calls.cases, ASKS))


def judge(model: Model, log: Arrivals) -> tuple[bool, float, float]:
    """Whether it warns; the share above the interval that it reports, and that among the outcomes that are in."""
    judged = due_outcomes(model, log, np.zeros(len(log.y)), np.inf, is_complete=True).judged
    quantiles = {level: np.full(len(judged.y), delays(ndtri(level))) for level in LEVELS}
    intervals, arrived = measure_intervals(judged, quantiles), log.y[~np.isnan(log.y)]
    above = intervals[0].above if intervals else np.nan
    return find_slip(judged, quantiles) is not None, above, float(np.mean(arrived > delays(ndtri(0.9))))


def above_once_recalibrated(model: Model, log: Arrivals, future: Floats) -> float:
    """The share of future delays that are above the new 90% quantile."""
    assert model.uncertainty
    x, predictions = np.zeros((len(log.y), 1)), np.zeros(len(log.y))
    forecasts = Forecasts(log, model.uncertainty.distributions(x, predictions).regions, predictions)
    new = recalibrate(model, forecasts, None, is_complete=True).model.uncertainty
    assert new
    return float(np.mean(future > new.distributions(x[:1], predictions[:1]).quantiles([0.9])[0, 0]))


def main() -> None:
    warnings.simplefilter("ignore", PlaintreeWarning)
    model, rng = fit_model(), np.random.default_rng(0)
    print("delays  truly above  weather  days  warned  reported above  above, of those that are in  once recalibrated")
    for growth in (1, 2, 3):
        true = np.mean((future := delays(rng.normal(size=10**6), growth)) > delays(ndtri(0.9)))
        for name, weather in WEATHER.items():
            for n_days in (30, 90):
                runs = [judge(model, simulate_log(rng, n_days, weather, growth)) for _ in range(RUNS // growth**2)]
                warned, above, plain = np.nanmean(runs, axis=0)
                logs = (simulate_log(rng, n_days, weather, growth) for _ in range(RECALIBRATIONS))
                after = np.mean([above_once_recalibrated(model, log, future) for log in logs])
                shares = f"{warned:7.1%} {above:15.1%} {plain:28.1%} {after:18.1%}"
                print(f"{growth:5}x {true:12.1%}  {name:7} {n_days:5} {shares}", flush=True)


if __name__ == "__main__":
    main()
