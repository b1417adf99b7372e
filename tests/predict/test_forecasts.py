import io

import numpy as np
import orjson
import polars as pl
import pytest
from scipy import stats

from plaintree.errors import InputError
from plaintree.explain.report import evaluate, report
from plaintree.model.document import from_json, to_json
from plaintree.predict.forecasts import ForecastSpec
from plaintree.table.table import from_records
from tests.support import answers, fit_rows, records, scored_file

CALM, STORM = {"far": True, "storm": False}, {"far": True, "storm": True}


def voyages(count, seed):
    """The distance sets the mean, and the weather only the spread."""
    rng = np.random.default_rng(seed)
    far, storm = rng.random((2, count)) < 0.5
    return records(far=far, storm=storm, y=10 * far + rng.normal(0, 1 + 3 * storm))


def forecast(model, rows, **asked):
    return answers(model, rows, forecast=ForecastSpec(**asked))


@pytest.fixture(scope="module")
def model():
    return from_json(to_json(fit_rows(voyages(6000, 0), validation={"folds": 5})))


def test_forecasts_follow_the_true_distribution_and_are_narrow_where_it_is(model):
    found = forecast(model, [CALM, STORM], quantiles=[0.5, 0.95], interval=0.8, exceeds=[12])
    for answer, truth in zip(found, (stats.norm(10, 1), stats.norm(10, 4)), strict=True):
        near = {"abs": 0.12 * truth.std()}
        assert answer["quantiles"] == pytest.approx({"0.5": 10, "0.95": truth.ppf(0.95)}, **near)
        assert tuple(answer["interval"].values()) == pytest.approx(truth.interval(0.8), **near)
        assert answer["exceeds"]["12"] == pytest.approx(truth.sf(12), abs=0.02)
    assert (model.used_columns, report(model).interval_columns) == (["far"], ["far", "storm"])


def test_the_chance_of_passing_a_quantile_is_its_complement_even_beyond_the_residuals(model):
    levels = [1e-5, 0.03, 0.5, 0.99, 1 - 1e-5]
    quantiles = forecast(model, [STORM], quantiles=levels)[0]["quantiles"].values()
    chances = forecast(model, [STORM], exceeds=[-1e150, *quantiles, 1e150])[0]["exceeds"].values()
    assert list(chances) == pytest.approx([1, *(1 - level for level in levels), 0])


@pytest.mark.parametrize(
    ("algorithm", "validation"), [("cart", {"time": "t"}), ("cart", {"holdout": 0.5}), ("forest", {"folds": 3})]
)
def test_the_stated_coverage_holds_on_new_rows(algorithm, validation):
    rows = [row | {"t": t} for t, row in enumerate(voyages(3000, 0))]
    fitted = fit_rows(
        rows,
        algorithm=algorithm,
        validation=validation,
        params={"n_trees": 10} if algorithm == "forest" else {},
        features=["far", "storm"],
    )
    fresh = voyages(3000, 1)
    served = [answer["interval"] for answer in forecast(fitted, fresh, interval=0.8)]
    held = np.mean([of["low"] <= row["y"] <= of["high"] for of, row in zip(served, fresh, strict=True)])
    stated, measured = (
        {of.level: of.covered.value for of in found.coverage}[0.8]
        for found in (report(fitted), evaluate(fitted, from_records(fresh)))
    )
    assert measured == pytest.approx(held)
    assert [stated, held] == pytest.approx([0.8, 0.8], abs=0.035)


def test_a_target_that_is_never_negative_has_no_negative_quantile():
    rows = [row | {"y": max(row["y"], 0)} for row in voyages(300, 0)]
    [answer] = forecast(fit_rows(rows, validation={}), [STORM | {"far": False}], quantiles=[0.001], exceeds=[-1])
    assert (answer["quantiles"], answer["exceeds"]) == ({"0.001": 0}, {"-1": 1})


def test_a_file_gets_the_same_forecasts(model):
    spec = ForecastSpec(quantiles=[0.9], interval=0.5, exceeds=[11.5])
    scored = scored_file(model, from_records([CALM, STORM]), forecast=spec)
    expected = [
        (of["quantiles"]["0.9"], *of["interval"].values(), of["exceeds"]["11.5"])
        for of in answers(model, [CALM, STORM], forecast=spec)
    ]
    columns = ["quantile_0.9", "interval_low", "interval_high", "exceeds_11.5"]
    assert pl.read_csv(io.BytesIO(scored))[columns].rows() == expected


def test_what_cannot_be_forecast_is_refused(model):
    with pytest.raises(InputError, match="field storm"):
        forecast(model, [{"far": True}], interval=0.8)
    with pytest.raises(InputError, match="Fit it with validation"):
        forecast(fit_rows(voyages(50, 0)), [CALM], interval=0.8)
    document = orjson.loads(to_json(model))
    document["uncertainty"]["tree"]["tests"]["feature"][0] = 3
    with pytest.raises(InputError, match="unknown feature"):
        from_json(orjson.dumps(document))
