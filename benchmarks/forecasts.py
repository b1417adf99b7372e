"""Quantiles of each airline's delays from October on, learned on March to September: Plaintree and LightGBM."""

import sys

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import mean_pinball_loss

import plaintree
from benchmarks.common import print_row
from benchmarks.schedules import schedule

CARRIERS = ["UA", "B6", "EV", "DL", "AA", "MQ", "US", "9E", "WN"]
LEVELS = [0.1, 0.5, 0.9]
DELAY = {"start": "announced", "end": "actual", "unit": "minutes"}


def scores(delays, quantiles):
    """The pinball loss, and the coverage and width of the 80% interval."""
    low, _, high = quantiles
    losses = [mean_pinball_loss(delays, own, alpha=level) for own, level in zip(quantiles, LEVELS, strict=True)]
    return np.array([np.mean(losses), np.mean((low <= delays) & (delays <= high)), np.mean(high - low)])


def lightgbm_scores(table, delays, is_later):
    """One model for each level. It gets no month or date, and the better of having and not having the aircraft."""
    announced, results = pl.col("announced").dt, []
    table = table.with_columns(hour=announced.hour(), weekday=announced.weekday()).drop("announced", "actual")
    for features in (table, table.drop("aircraft")):
        labels = [at for at, dtype in enumerate(features.dtypes) if dtype == pl.String]
        x = features.with_columns(pl.col(pl.String).rank("dense")).to_numpy()
        peers = (lightgbm.LGBMRegressor(objective="quantile", alpha=level, verbose=-1, n_jobs=1) for level in LEVELS)
        fitted = (peer.fit(x[~is_later], delays[~is_later], categorical_feature=labels) for peer in peers)
        results.append(scores(delays[is_later], [peer.predict(x[is_later]) for peer in fitted]))
    return min(results, key=lambda result: result[0])


def compare(carrier):
    table = schedule(carrier)
    is_later = (table["announced"] >= pl.Series(["2013-10-01"]).str.to_datetime()).to_numpy()
    delays = (table["actual"] - table["announced"]).dt.total_minutes().to_numpy()
    fields = {"durations": {"delay": DELAY}, "validation": {"time": "announced", "gap": 1}, "extreme_targets": "keep"}
    model = plaintree.fit(table.filter(~is_later), target="delay", progress=False, **fields)
    answers = model.predict(table.filter(is_later).drop("actual"), quantiles=LEVELS, reasons=False)
    own = scores(delays[is_later], [answers[f"quantile_{level}"].to_numpy() for level in LEVELS])
    return own, lightgbm_scores(table, delays, is_later), model.report().forecast.interval.covered.value


if __name__ == "__main__":
    headings = "Pinball loss", "Over LightGBM's", "80% interval held", "Stated", "Width, minutes"
    print_row("Airline", *headings, header=True)
    ratios = []
    for carrier in sys.argv[1:] or CARRIERS:
        own, peer, stated = compare(carrier)
        ratios.append(own[0] / peer[0])
        loss, held, width = (
            f"{a:{form}} / {b:{form}}" for a, b, form in zip(own, peer, (".2f", ".0%", ".0f"), strict=True)
        )
        print_row(carrier, loss, f"{ratios[-1]:.3f}", held, f"{stated:.0%}", width)
    print(f"\nEach pair is Plaintree / LightGBM. The mean ratio is {np.mean(ratios):.3f}.")
