"""The coverage of recent forecasts, its warning and recalibration, on simulated ships whose true delays are known."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from scipy.stats import CensoredData, ecdf

import plaintree
from benchmarks.coverage import WEATHER, delays, judge, simulate_log
from plaintree.assess.arrivals import Arrivals, due_outcomes
from plaintree.errors import InputError
from plaintree.recalibrating import Forecasts, recalibrate

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")
DURATIONS = {"delay": {"start": "announced", "end": "actual"}}
LEVELS = [0.001, 0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.999]


def calls(n, seed, growth=1.0, shift=0.0, a_day=25):
    """Each seed has a year of its own. Large ships are twice as late."""
    rng, rows = np.random.default_rng(seed), []
    for row, (size, luck) in enumerate(zip(rng.uniform(0, 2, n).round(3), rng.normal(size=n), strict=True)):
        announced = datetime(2010 + seed, 1, 1) + timedelta(minutes=row * 1440 // a_day)
        delay = timedelta(minutes=round(60 * (delays(luck, growth * (1 + (size > 1))) + shift)))
        rows.append({"size": size, "announced": announced, "actual": announced + delay})
    return rows


def as_known_at_the_end(rows):
    """The late ships are at sea, and one call in ten never takes place."""
    end = rows[-1]["announced"]
    return [row | {"actual": None} if row["actual"] > end or not i % 10 else row for i, row in enumerate(rows)]


def hours_late(rows):
    return np.array([(row["actual"] - row["announced"]) / timedelta(hours=1) for row in rows])


def quantiles(model, rows, levels=LEVELS):
    return np.array([[*answer["quantiles"].values()] for answer in model.predict(rows, quantiles=levels)])


def share_above(model, rows, level=0.9):
    return np.mean(hours_late(rows) > quantiles(model, rows, [level])[:, 0])


@pytest.fixture(scope="module")
def model():
    return plaintree.fit(calls(2000, 0), "delay", durations=DURATIONS, features=["size"], algorithm="cart")


@pytest.fixture(scope="module")
def recalibrated(model):
    return model.recalibrate(as_known_at_the_end(calls(2500, 1, growth=2.5)))


def test_it_restores_the_coverage_of_later_rows_and_says_so(model, recalibrated):
    later, found = calls(4000, 2, growth=2.5), recalibrated.recalibration
    assert share_above(model, later) > 0.2
    assert share_above(recalibrated, later) == pytest.approx(0.1, abs=0.025)
    for side, stated in ((model, found.before[1]), (recalibrated, found.after[1])):
        assert (stated.level, stated.above) == (0.8, pytest.approx(share_above(side, later), abs=0.025))
    assert found.pinball_loss_change.high < 0 < found.too_recent
    assert recalibrated.report().coverage[1].covered == found.after[1].covered


def test_it_keeps_the_predictions_and_the_spike_and_survives_saving(model, recalibrated):
    rows, loaded = calls(200, 3), plaintree.load(recalibrated.to_json())
    assert loaded.predict(rows) == model.predict(rows)
    assert (str(loaded.page()), loaded.recalibration) == (str(model.page()), recalibrated.recalibration)
    assert (quantiles(loaded, rows) == quantiles(recalibrated, rows)).all()
    assert (np.diff(quantiles(loaded, rows, np.linspace(0.001, 0.999, 100))) >= 0).all()
    on_time = [a["exceeds"]["-1e-09"] - a["exceeds"]["0"] for a in loaded.predict(rows, exceeds=[-1e-9, 0])]
    assert np.mean(on_time) == pytest.approx(0.3, abs=0.04)


def test_recalibrating_again_and_again_keeps_the_document_small(recalibrated):
    again = recalibrated
    for seed in (4, 5, 6):
        again = again.recalibrate(calls(1000, seed, growth=2.5))
    assert len(again.to_json()) < 1.2 * len(recalibrated.to_json())
    assert [notice.code for notice in again.warnings].count("recalibrated") == 1


def test_a_shift_beyond_all_that_training_saw_is_followed(model):
    moved, later = model.recalibrate(calls(2000, 1, shift=200)), calls(2000, 2, shift=200)
    assert [share_above(moved, later, level) for level in (0.1, 0.9)] == pytest.approx([0.9, 0.1], abs=0.07)


def test_the_largest_outcome_leaves_no_trace(model):
    rows = calls(400, 1, growth=2, a_day=1)
    worst = int(hours_late(rows[:300]).argmax())
    rows[worst]["actual"] = rows[worst]["announced"] + timedelta(hours=1234.5)
    values = model.recalibrate(rows).model.uncertainty.tree.values
    assert np.abs(values - 1234.5).min() > 0.01


def test_conditional_forecasts_of_a_calibrated_model_leave_it_calibrated(model):
    """Ships that are asked about only once they are 10 hours late."""
    rows = calls(6000, 1)
    y, after = hours_late(rows), np.where(np.arange(len(rows)) % 4, 10.0, -np.inf)
    starts = np.array([row["announced"].timestamp() for row in rows])
    made = model.predictor.engine.predict(rows, forecast=plaintree.predict.forecasts.ForecastSpec(interval=0.8))
    asked = y > after
    arrivals = Arrivals(y, np.arange(len(y)), starts, after, np.ones(len(y))).subset(asked)
    forecasts = Forecasts(arrivals, made.forecast.distributions.regions[asked], made.outputs[asked, 0])
    new, later = plaintree.FittedModel(recalibrate(model.model, forecasts, None, True).model), calls(4000, 2)
    assert [share_above(new, later, level) for level in (0.7, 0.9)] == pytest.approx([0.3, 0.1], abs=0.03)


@pytest.mark.parametrize(
    ("rows", "fields", "cause"),
    [
        (calls(90, 1, a_day=1), {}, "needs the outcomes of 100 forecasts"),
        (as_known_at_the_end(calls(500, 1, a_day=500)), {}, "There are .* Too recent to count"),
        (calls(10, 1, a_day=1) * 30 + calls(1, 2), {}, "There are 300, for 10"),
        (calls(2000, 1), {"days": 2}, "There are 50"),
        (calls(2000, 0), {}, "was fitted on"),
        (calls(200, 1), {"hours": 3}, "no such field"),
    ],
)
def test_a_table_that_cannot_tell_is_refused(model, rows, fields, cause):
    with pytest.raises(InputError, match=cause):
        model.recalibrate(rows, **fields)


def numbers(seed, noise, n=1500):
    x, errors = np.random.default_rng(seed).normal(size=(2, n))
    return [{"x": a.round(1), "y": 10 * np.sign(a.round(1)) + noise * b} for a, b in zip(x, errors, strict=True)]


def test_a_plain_number_is_recalibrated_too_and_by_little_if_the_outcomes_are_few_and_fit():
    plain, later = plaintree.fit(numbers(0, 1), "y", algorithm="cart"), numbers(2, 3)
    low, high = quantiles(plain.recalibrate(numbers(1, 3)), later, [0.1, 0.9]).T
    y = np.array([row["y"] for row in later])
    assert [np.mean(y < low), np.mean(y > high)] == pytest.approx([0.1, 0.1], abs=0.03)
    calm, wild = ([plain.recalibrate(numbers(seed, noise, 120)) for seed in range(3, 9)] for noise in (1, 3))
    assert np.mean([own.recalibration.strength for own in calm]) < 0.3
    assert min(own.recalibration.strength for own in wild) > 0.95
    moves = [quantiles(own, later[:9], [0.1, 0.9]) - quantiles(plain, later[:9], [0.1, 0.9]) for own in calm]
    assert np.abs(moves).mean() < 0.05


def test_the_weights_are_kaplan_and_meiers(model):
    log = simulate_log(np.random.default_rng(0), 40, WEATHER["none"], 3)
    due = due_outcomes(model.model, log, np.zeros(len(log.y)), np.inf, is_complete=False)
    waited = (np.nanmax(log.moments + 3600 * log.y) - log.moments) / 3600
    is_open = np.isnan(log.y) & (waited >= np.sort(waited)[due.too_recent])
    curve = ecdf(CensoredData(due.judged.y, right=waited[is_open])).cdf
    assert due.judged.share(due.judged.y <= 50) == pytest.approx(curve.evaluate(50) / curve.evaluate(1e9))


def test_the_warning_is_rare_without_a_change_and_not_fooled_by_ships_at_sea(model):
    rng = np.random.default_rng(0)
    calm, grown = (
        np.mean([judge(model.model, simulate_log(rng, 30, WEATHER["daily"], growth)) for _ in range(n)], axis=0)
        for growth, n in ((1, 150), (3, 50))
    )
    assert calm[0] <= 0.02
    assert grown[0] > 0.75
    assert [calm[1], grown[1]] == pytest.approx([0.1, 0.266], abs=0.015)
    assert grown[2] < 0.24


def test_an_edit_says_that_it_undoes_the_recalibration(recalibrated):
    assert "the 80% interval holds" in " ".join(str(recalibrated).split())
    edited = recalibrated.edit({"action": "set", "rule": 1, "amount": 5})
    codes = {notice.code for notice in edited.warnings}
    assert (edited.recalibration, codes & {"recalibrated", "recalibration_lost"}) == (None, {"recalibration_lost"})


def test_an_edit_on_a_table_keeps_quantiles_that_do_not_follow_the_prediction():
    def half_on_time(seed):
        return [row | {"actual": row["announced"]} if at % 2 else row for at, row in enumerate(calls(1500, seed))]

    model = plaintree.fit(half_on_time(0), "delay", durations=DURATIONS, algorithm="cart", progress=False)
    model = model.recalibrate(half_on_time(1))
    assert not model.model.uncertainty.relative
    edited = model.edit({"action": "set", "rule": 1, "amount": 5}, half_on_time(2))
    assert edited.model.uncertainty is model.model.uncertainty
    assert edited.recalibration == model.recalibration
    assert "recalibration_lost" not in {notice.code for notice in edited.warnings}
