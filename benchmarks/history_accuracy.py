"""Average precision on later simulated payments: the page with and without history, and LightGBM on its features."""

import sys
from datetime import timedelta

import lightgbm
import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score

import plaintree
from benchmarks.common import print_row
from benchmarks.payments import HISTORY, REPORTED, payments

TRAINING_DAYS = 80
CAREFUL = {"n_estimators": 400, "learning_rate": 0.02, "num_leaves": 15, "min_child_samples": 50, "reg_lambda": 5}
"""With so rare a class, LightGBM's defaults overfit."""


def scores(seed):
    """Testing starts once the last training payment's outcome is known."""
    table = payments(seed=seed)
    end = table["at"].min() + timedelta(TRAINING_DAYS)
    is_training, is_test = table["at"] < end, table["at"] >= end + timedelta(REPORTED["known_after"])
    training, test = table.filter(is_training), table.filter(is_test)
    fields = {"target": "fraud", "validation": {"folds": 0}, "progress": False}
    raw, page = (plaintree.fit(training, history=history, **fields) for history in ({}, HISTORY))
    asked = test.drop("fraud")
    chances = [model.predict(asked, earlier=table, reasons=False)["probability_1"] for model in (raw, page)]
    at = pl.col("at").dt
    x = pl.concat([table.select("amount", hour=at.hour(), weekday=at.weekday()), page.history(table)], how="horizontal")
    for settings in ({}, CAREFUL):
        peer = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1, **settings).fit(
            x.filter(is_training).to_numpy(), training["fraud"]
        )
        chances.append(peer.predict_proba(x.filter(is_test).to_numpy())[:, 1])
    return page, [float(average_precision_score(test["fraud"], chance)) for chance in chances]


if __name__ == "__main__":
    print_row("Seed", "Page, raw table", "Page with history", "LightGBM, defaults", "LightGBM, careful", header=True)
    results = []
    for seed in map(int, sys.argv[1:] or range(5)):
        page, precisions = scores(seed)
        results.append(precisions)
        print_row(seed, *precisions)
    print_row("Mean", *np.mean(results, axis=0).tolist())
    print(f"\n{page.page()}")
