"""Choose a model's predictive distribution by its pinball loss on held-out rows, and say how good it is."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.assess.estimates import weighted_mean, weighted_share
from plaintree.assess.regions import MIN_RESIDUALS, calendar_features, chunks, residual_regions, score_regions
from plaintree.assess.validation import HELD_OUT_ROWS, tested_rows
from plaintree.errors import Notice
from plaintree.model.assessment import Coverage, ForecastQuality, ForecastScores, LeadTimeScores, PointScores
from plaintree.model.model import Model
from plaintree.model.uncertainty import Uncertainty
from plaintree.parallel import in_threads
from plaintree.resampling.folds import Fold
from plaintree.resampling.losses import common_value, pinball_losses
from plaintree.table.cells import quoted
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

INTERVALS = (0.5, 0.8, 0.9, 0.95)
LEVELS = np.array([0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975])
"""The median and the ends of INTERVALS."""
MEDIAN, PINBALL = 4, [2, 4, 6]
"""Positions in LEVELS. The stated pinball loss is that of the median and the ends of the 80% interval."""
SPIKE_ALLOWANCE, LEAST_GAIN = 1.05, 0.99
"""Residuals blur a value that many rows share, so scores may then lose a little; else they must gain a little."""
FEWER_ROWS_ALLOWANCE = 1.01
"""Folds in time give residuals only for later rows, so a delay's scores, which learn from all, win a near tie."""
LEAST_COVERAGE = 0.75
LEAD_TIME_BANDS, MIN_BAND_ROWS = 4, 100


class Forecasts(NamedTuple):
    """For rows that neither the model nor its distribution had seen."""

    rows: Ints
    predictions: Floats
    quantiles: Floats
    """(rows, LEVELS)"""
    baseline_losses: Floats
    """Each row's `stated_pinball` under the quantiles of the training targets."""

    def subset(self, chosen: Any) -> "Forecasts":
        return Forecasts(*(part[chosen] for part in self))


def learn_uncertainty(
    model: Model, dataset: Dataset, folds: Sequence[Fold], predictions: Floats
) -> tuple[Uncertainty | None, Forecasts | None]:
    """The better kind of regions, and its forecasts in the folds. `predictions` are for the folds' tested rows."""
    rows = tested_rows(folds)
    by_row = np.full(dataset.n_rows, np.nan)
    by_row[rows] = predictions

    def from_residuals(fold: Fold) -> Uncertainty | None:
        known = rows[np.isin(rows, fold.train)]
        return residual_regions(dataset, known, by_row[known])

    def in_folds(learn: Callable[[Fold], Uncertainty | None]) -> Forecasts | None:
        learned = zip(folds, in_threads(learn, folds), strict=True)
        parts = [forecast(own, dataset, fold, by_row[fold.test]) for fold, own in learned if own]
        return Forecasts(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    by_residuals = in_folds(from_residuals)
    has_spike = common_value(dataset.y[:, 0]) is not None
    if len(rows) >= MIN_RESIDUALS and (has_spike or dataset.times is not None or dataset.schema.target_duration):
        unused = [feature for feature in calendar_features(dataset) if feature not in model.used_features]
        by_scores = in_folds(lambda fold: score_regions(dataset.subset(fold.train), unused))
        if by_residuals and by_scores:
            shared = by_scores.subset(np.isin(by_scores.rows, by_residuals.rows))
            has_fewer = dataset.schema.target_duration and len(rows) < dataset.n_rows
            allowance = SPIKE_ALLOWANCE if has_spike else FEWER_ROWS_ALLOWANCE if has_fewer else LEAST_GAIN
            if _loss(dataset, shared) <= allowance * _loss(dataset, by_residuals):
                return score_regions(dataset, unused), by_scores
    return residual_regions(dataset, rows, predictions), by_residuals


def forecast(uncertainty: Uncertainty, dataset: Dataset, fold: Fold, predictions: Floats) -> Forecasts:
    """For the fold's tested rows, whose `predictions` these are."""
    quantiles = [
        uncertainty.distributions(dataset.x[fold.test[chunk]], predictions[chunk]).quantiles(LEVELS)
        for chunk in chunks(len(fold.test))
    ]
    baseline = np.quantile(dataset.y[fold.train, 0], LEVELS, weights=dataset.weights[fold.train], method="inverted_cdf")
    losses = stated_pinball(dataset.y[fold.test], baseline[None])
    return Forecasts(fold.test, predictions, np.concatenate(quantiles), losses)


def judge(forecasts: Forecasts, dataset: Dataset) -> dict[str, Any]:
    """The fields of an `Assessment` that are about forecasts."""
    truth = dataset.subset(forecasts.rows, features=False)
    overall, bands = _scores(truth, forecasts), []
    for low, high, rows in _lead_time_bands(truth):
        scores = _scores(truth.subset(rows, features=False), forecasts.subset(rows))
        bands.append(LeadTimeScores(low=low, high=high, **dict(scores)))
    return {
        "coverage": [_coverage(truth, forecasts.quantiles, level) for level in INTERVALS],
        "forecast": ForecastQuality(by_lead_time=bands, **dict(overall)),
    }


def check_forecasts(quality: ForecastQuality | None, schema: Schema, rows: str = HELD_OUT_ROWS) -> list[Notice]:
    notices, between = [], schema.target_duration
    if quality and (held := quality.interval.covered).high is not None and held.high < LEAST_COVERAGE:
        message = (
            f"The 80% interval held only {held.value:.0%} of the {rows}, which differ from those that it was "
            "learned on. Expect intervals to be too narrow, and recalibrate them on recent outcomes."
        )
        notices.append(Notice(code="narrow_intervals", message=message))
    # Any other quantile than the median is meant to be off.
    if quality and between and quality.announced and schema.target.level in (None, 0.5):
        own, median, announced = quality.prediction.mae, quality.median.mae, quality.announced.mae
        message = (
            f"The prediction is no better than taking {quoted(between.start.name)} as right: on {rows} it is "
            f"off by {own:.3g} {between.unit} on average, against {announced:.3g}. The forecast's median is off by "
            f"{median:.3g}.{' To predict the median, set `loss` to absolute.' * (schema.target.level is None)}"
        )
        notices += [Notice(code="no_better_than_announced", message=message)] * (own > LEAST_GAIN * announced)
    return notices


def stated_pinball(actual: Floats, quantiles: Floats) -> Floats:
    """Each row's mean loss over PINBALL. `actual` is (rows, 1), and `quantiles` are at LEVELS."""
    return np.asarray(pinball_losses(actual - quantiles[:, PINBALL], LEVELS[PINBALL]).mean(axis=1))


def _loss(dataset: Dataset, forecasts: Forecasts) -> float:
    losses = pinball_losses(dataset.y[forecasts.rows] - forecasts.quantiles, LEVELS).mean(axis=1)
    return float(np.average(losses, weights=dataset.weights[forecasts.rows]))


def _coverage(truth: Dataset, quantiles: Floats, level: float) -> Coverage:
    actual, reach = truth.y[:, 0], 1 + INTERVALS.index(level)
    low, high = quantiles[:, MEDIAN - reach], quantiles[:, MEDIAN + reach]
    covered = weighted_share((low <= actual) & (actual <= high), truth.weights).estimate(truth.groups)
    return Coverage(level=level, covered=covered, mean_width=np.average(high - low, weights=truth.weights))


def _scores(truth: Dataset, forecasts: Forecasts) -> ForecastScores:
    def mean(values: Floats) -> float:
        return float(np.average(values, weights=truth.weights))

    def point_scores(predicted: Floats | float) -> PointScores:
        errors = truth.y[:, 0] - predicted
        return PointScores(mae=mean(np.abs(errors)), rmse=mean(errors**2) ** 0.5)

    losses = stated_pinball(truth.y, forecasts.quantiles)
    return ForecastScores(
        rows=truth.n_rows,
        pinball=weighted_mean(losses, truth.weights, "positive").estimate(truth.groups),
        baseline_pinball=mean(forecasts.baseline_losses),
        interval=_coverage(truth, forecasts.quantiles, 0.8),
        prediction=point_scores(forecasts.predictions),
        median=point_scores(forecasts.quantiles[:, MEDIAN]),
        announced=point_scores(0.0) if truth.schema.target_duration else None,
    )


def _lead_time_bands(truth: Dataset) -> list[tuple[float, float, Ints]]:
    """About equally many rows in each, between round bounds. The lower bound is inside, and so is the last upper."""
    if truth.lead_times is None or len(leads := truth.lead_times[~np.isnan(truth.lead_times)]) < 2 * MIN_BAND_ROWS:
        return []
    cuts = np.quantile(leads, np.linspace(0, 1, min(LEAD_TIME_BANDS, len(leads) // MIN_BAND_ROWS) + 1)[1:-1])
    inner = [cut for cut in sorted({float(f"{cut:.2g}") for cut in cuts}) if leads.min() < cut <= leads.max()]
    bounds, bands = [np.floor(leads.min()), *inner, np.ceil(leads.max())], np.digitize(truth.lead_times, inner)
    rows = [np.flatnonzero((bands == band) & ~np.isnan(truth.lead_times)) for band in range(len(inner) + 1)]
    return [own for own in zip(bounds, bounds[1:], rows, strict=False) if inner and len(own[2]) >= MIN_RESIDUALS]
