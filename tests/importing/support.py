"""Small tables for other libraries to learn from, and rows that are hard on an import."""

import math
import warnings

import lightgbm as lgb
import numpy as np
import pandas as pd
import xgboost as xgb

import plaintree
from tests.support import records

PORTS = ["Riga", "Oslo", "NA", "Cork", "O'Hare", "Bari, IT", "10", "9"]
SIZES = ["S", "M", "L", "XL"]


def ships(count=300, seed=0, gaps=0.15):
    """A frame with each kind of column, and a score that depends on every one and on their gaps."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(0, 2, count),
            "port": pd.Categorical(rng.choice(PORTS, count), PORTS),
            "change": rng.normal(size=count).round(1) * (rng.random(count) < 0.7),
            "code": rng.choice([0, 1, 2, 5, 33, 70], count).astype(float),
            "size": pd.Categorical(rng.choice(SIZES, count), SIZES, ordered=True),
            "member": rng.random(count) < 0.4,
            "whole": rng.normal(size=count).round(2),
        }
    )
    score = np.log(frame.amount) / 2 + frame.change + 2 * (frame.change == 0) + frame.member + frame.whole
    score += 2 * (frame.port.cat.codes % 3 == 0) + frame["size"].cat.codes + 2 * frame.code.isin([1, 33])
    for name in ("amount", "port", "change", "code", "size"):
        is_gap = rng.random(count) < gaps
        frame[name], score = frame[name].mask(is_gap), score + rng.normal(0, 2) * is_gap
    return frame, (score + rng.normal(0, 0.3, count)).to_numpy()


def as_codes(frame):
    return frame.apply(lambda cells: cells.cat.codes.replace(-1, np.nan) if cells.dtype == "category" else cells)


def classes(score, count=2):
    return np.digitize(score, np.quantile(score, np.arange(1, count) / count))


def around(threshold):
    """The threshold, and its neighbours in 32 and 64 bits and the points at which the first round."""
    narrow = np.float32(threshold)
    sides = [float(np.nextafter(narrow, np.float32(end))) for end in (-np.inf, np.inf)]
    points = [float(threshold), float(narrow), *sides, *((side + float(narrow)) / 2 for side in sides)]
    return [near for point in points for near in (point, *(math.nextafter(point, end) for end in (-1e308, 1e308)))]


def hard_rows(frame, thresholds, seed, count=400):
    """Rows like the frame's with cells on the original's `thresholds` (by column), zeros, gaps and unknown codes."""
    rng = np.random.default_rng(seed)
    rows = frame.iloc[rng.integers(len(frame), size=count)].reset_index(drop=True)
    for name in ("amount", "change", "whole", "code"):
        edges = [near for at in thresholds.get(name, ()) if abs(at) < 1e38 for near in around(at)]
        edges = [-1.0, -7.0, 3.0, 71.0, 5000.0] if name == "code" else [*edges, 0.0, *around(1e-35), *around(-1e-35)]
        rows[name] = rows[name].mask(rng.random(count) < 0.5, rng.choice(edges, count)).mask(rng.random(count) < 0.1)
    return rows


def as_records(frame):
    return records(**{name: frame[name].astype(object).tolist() for name in frame})


def imported(source, **fields):
    """By way of its document, as the service keeps it."""
    with warnings.catch_warnings(action="ignore", category=plaintree.PlaintreeWarning):
        return plaintree.load(plaintree.import_model(source, **fields).to_json())


def assert_same_numbers(model, rows, expected, tolerance=1e-12):
    """As a frame and as records, which are read in different ways. Of two classes, the second's chance may be given."""
    table = plaintree.table.frames.from_frame(rows)
    for given in (table, as_records(rows)):
        outputs = model.predictor.engine.predict(given).outputs
        wanted = np.reshape(expected, (len(rows), -1))
        np.testing.assert_allclose(outputs[:, -wanted.shape[1] :], wanted, rtol=tolerance, atol=tolerance)


def train_lightgbm(frame, y, rounds=6, categorical="auto", **params):
    small = {"num_leaves": 12, "min_data_in_leaf": 4, "min_data_per_group": 4, "cat_smooth": 1, "learning_rate": 0.4}
    data = lgb.Dataset(frame, y, categorical_feature=categorical, group=params.pop("group", None))
    return lgb.train({"verbose": -1, "num_threads": 1} | small | params, data, rounds)


def train_xgboost(data, rounds=6, **params):
    return xgb.train({"nthread": 1, "max_depth": 4, "min_child_weight": 0.1} | params, data, rounds)


def matrix(frame, y=None, **options):
    return xgb.DMatrix(frame, y, enable_categorical=True, nthread=1, **options)
