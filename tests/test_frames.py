"""A frame's answers do not depend on its library or its length, though few rows and many are read in different ways."""

import warnings
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import plaintree
from plaintree.errors import InputError
from plaintree.estimators import PlaintreeClassifier

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.errors.PlaintreeWarning")
RNG, COUNT = np.random.default_rng(0), 900
START = datetime(2024, 3, 1, tzinfo=ZoneInfo("Europe/Oslo"))
FEATURES = pl.DataFrame(
    {
        "load": RNG.normal(size=COUNT).round(1),
        "cranes": RNG.integers(6, size=COUNT),
        "port": RNG.choice(["Hull", "Oslo", "Köln"], COUNT).tolist(),
        "full": RNG.random(COUNT) < 0.5,
        "at": [START + timedelta(hours=int(hours)) for hours in RNG.integers(2000, size=COUNT)],
    }
)
LATE = FEATURES.select(
    pl.col("load") + pl.col("cranes") / 3 + (pl.col("port") == "Oslo") + pl.col("full") + pl.col("at").dt.hour() / 8 > 3
).to_series()
FEATURES = FEATURES.select(column.set(pl.Series(RNG.random(COUNT) < 0.1), None) for column in FEATURES)
NEW = FEATURES.with_columns(pl.col("port").replace("Köln", "Riga"))
FRAMES = {
    "polars": NEW,
    "polars, narrow": NEW.cast({"load": pl.Float32, "port": pl.Categorical}),
    "pandas": NEW.to_pandas(),
    "pandas, nullable": NEW.to_pandas().convert_dtypes(),
    "pandas, arrow": NEW.to_pandas(use_pyarrow_extension_array=True),
    "pandas, objects": NEW.to_pandas().astype(object),
    "pandas, categories": NEW.to_pandas().astype({"port": "category", "cranes": "category"}),
}


@pytest.fixture(scope="module")
def estimator():
    return PlaintreeClassifier("cart", cp=0.001).fit(FEATURES, LATE.cast(pl.Int64))


@pytest.fixture(autouse=True)
def _several_slices(monkeypatch):
    monkeypatch.setattr("plaintree.explain.scored_file.CELLS_AT_ONCE", 2000)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_few_rows_and_many_get_the_answers_of_records(estimator, frame):
    model = estimator.fitted_model_
    assert set(model.columns) == set(NEW.columns)
    answers, whole = model.predict(NEW.to_dicts()), model.predict(frame, explain=True)
    assert list(whole["reason"]) == [answer["reason"] for answer in answers]
    assert list(whole["probability_1"]) == [answer["probabilities"]["1"] for answer in answers]
    for count in (1, 60, 300, COUNT):
        assert model.predict(frame[-count:], explain=True).equals(whole[-count:])
        assert estimator.predict_proba(frame[-count:])[:, 1].tolist() == list(whole["probability_1"][-count:])


@pytest.mark.parametrize("count", [3, COUNT])
@pytest.mark.parametrize("convert", [pl.DataFrame, pl.DataFrame.to_pandas])
def test_bad_cells_are_counted_over_the_whole_frame(estimator, count, convert):
    frame = convert(NEW[:count].with_columns(load=pl.Series(["1", "x", *["2"] * (count - 3), "y"])))
    for predict in (estimator.predict, estimator.fitted_model_.predict):
        with pytest.raises(InputError, match=r"Row 1, field load: .* 1 more row is wrong") as caught:
            predict(frame)
        assert [fault.row for fault in caught.value.faults] == [1, count - 1]
    skipped = estimator.fitted_model_.predict(frame, on_error="skip")
    assert np.flatnonzero(pd.isna(list(skipped["prediction"]))).tolist() == [1, count - 1]
    assert np.flatnonzero(pd.notna(list(skipped["error"]))).tolist() == [1, count - 1]
    assert str(skipped["prediction"].dtype) == "Int64"


def test_a_warning_counts_the_rows_of_all_slices(estimator):
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fitted_model_.predict(NEW)
    [message] = [str(warning.message) for warning in caught if "Riga" in str(warning.message)]
    assert message.endswith(f"concern {(NEW['port'] == 'Riga').sum()} rows.")


def test_labels_of_several_types_are_kept():
    rows = [{"x": x, "y": ["low", 2, 3.5][x // 10]} for x in range(30)]
    model = plaintree.fit(rows, "y", algorithm="cart", validation={"folds": 0})
    expected = [answer["prediction"] for answer in model.predict(rows)]
    assert list(model.predict(pd.DataFrame(rows * 30))["prediction"]) == expected * 30
