"""Importing models of 500 trees with 255 leaves, and predicting with them against the originals, on one thread."""

import time
from functools import partial

import lightgbm as lgb
import numpy as np
import xgboost as xgb

import plaintree
from benchmarks.common import in_turns, print_row, simulated
from plaintree.parallel import limit_threads

TREES, LEAVES, ROWS, SINGLE_ROWS = 500, 255, 10_000, 100


def processor_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def table(rows, untidy, seed):
    """If untidy, three of the 20 columns are codes of up to 30 labels, and a tenth of five others is missing."""
    x, y = simulated(rows, 20, "regression", seed)
    if untidy:
        x[:, 3:6] = (x[:, 3:6] * 5 + 15).clip(0, 29).round()
        x[:, 6:11][np.random.default_rng(seed).random((rows, 5)) < 0.1] = np.nan
    return x, y


def lightgbm(x, y, labelled):
    params = {"num_leaves": LEAVES, "min_data_in_leaf": 5, "learning_rate": 0.03, "verbose": -1, "num_threads": 1}
    booster = lgb.train(params, lgb.Dataset(x, y, categorical_feature=labelled), TREES)
    return booster.model_to_string().encode(), partial(booster.predict, num_threads=1)


def xgboost(x, y, labelled):
    kinds = ["c" if column in labelled else "q" for column in range(x.shape[1])]
    params = {"max_leaves": LEAVES, "max_depth": 0, "grow_policy": "lossguide", "eta": 0.03, "nthread": 1}
    booster = xgb.train(params, xgb.DMatrix(x, y, feature_types=kinds, enable_categorical=True), TREES)
    return bytes(booster.save_raw("json")), booster.inplace_predict


def race(train, untidy):
    content, original = train(*table(20_000, untidy, 0), [3, 4, 5] * untidy)
    model, (x, _) = plaintree.import_model(content), table(ROWS, untidy, 1)
    engine, names = model.predictor.engine, [column.name for column in model.model.schema.columns]
    records = [
        {name: None if np.isnan(cell) else cell for name, cell in zip(names, row, strict=True)} for row in x.tolist()
    ]
    error = np.abs((result := engine.predict(records)).outputs[:, 0] - original(x)).max()
    model.predict(records[:1])
    calls = [
        partial(original, x),
        partial(model.model.outputs, result.encoded.x),
        lambda: [original(x[row : row + 1]) for row in range(SINGLE_ROWS)],
        lambda: [engine.predict([record]) for record in records[:SINGLE_ROWS]],
        lambda: [model.predict([record]) for record in records[:SINGLE_ROWS]],
        partial(plaintree.import_model, content),
    ]
    times, _ = in_turns([partial(processor_seconds, call) for call in calls], rounds=3)
    batches, singles = (ROWS / of / 1000 for of in times[:2]), (of / SINGLE_ROWS * 1e6 for of in times[2:5])
    return len(content) / 1e6, times[5], *(f"{figure:.0f}" for figure in (*batches, *singles)), float(error)


def main():
    batch, single = (
        ("Original, 1,000 rows/s", "Plaintree"),
        ("Original, µs for one row", "Plaintree", "With its reason"),
    )
    print_row("Model", "MB", "Seconds to import", *batch, *single, "Largest difference", header=True)
    with limit_threads(1):
        for name, train in {"LightGBM": lightgbm, "XGBoost": xgboost}.items():
            for untidy in (False, True):
                print_row(name + ", untidy" * untidy, *race(train, untidy))


if __name__ == "__main__":
    main()
