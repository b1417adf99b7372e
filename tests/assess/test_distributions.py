"""The predictive distribution of a schedule's delays, and its report."""

from datetime import datetime

import numpy as np
import orjson
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import mean_pinball_loss

import plaintree
from plaintree.assess.regions import quantile_knots
from plaintree.errors import InputError
from plaintree.model.document import from_json, to_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ON_TIME, LATE = {"liner": 0.7, "feeder": 0.2}, {"liner": stats.expon(0, 10), "feeder": stats.expon(0, 30)}
LEVELS = [0.1, 0.5, 0.9]


def calls(count, seed, first_day=0, stormy_month=None):
    """A call is exactly on time, or else late by an exponential time. Its service sets both."""
    rng = np.random.default_rng(seed)
    service, day = rng.choice([*ON_TIME], count), first_day + np.sort(rng.integers(0, 200, count))
    late = np.where(service == "liner", *(LATE[name].rvs(count, random_state=rng) for name in ON_TIME))
    delay = late * (rng.random(count) > np.vectorize(ON_TIME.get)(service))
    table = pl.DataFrame({"service": service, "day": day, "lead": rng.integers(1, 14, count), "delay": delay})
    reported = datetime(2024, 1, 1) + pl.duration(days="day")
    announced = reported + pl.duration(days="lead")
    delay = pl.col("delay") + 50 * announced.dt.month().eq_missing(stormy_month)
    actual = announced + pl.duration(seconds=(3600 * delay).cast(int))
    return table.select("service", reported=reported, announced=announced, actual=actual)


def fit(table, **fields):
    settings = {"algorithm": "cart", "validation": {"time": "reported"}, "extreme_targets": "keep"} | fields
    durations = {"delay": {"start": "announced", "end": "actual"}}
    return plaintree.fit(table, target="delay", durations=durations, progress=False, **settings)


def asked(service, day="2025-03-10"):
    return [{"service": service, "reported": day, "announced": day}]


@pytest.fixture(scope="module")
def model():
    return plaintree.FittedModel(from_json(to_json(fit(calls(4000, 0)).model)))


@pytest.mark.parametrize("service", ON_TIME)
def test_the_spike_at_on_time_and_the_tail_are_kept(model, service):
    [answer] = model.predict(asked(service), quantiles=[0.1, 0.9], exceeds=[-0.01, 0, 20])
    late = 1 - ON_TIME[service]
    assert list(answer["exceeds"].values()) == pytest.approx([1, late, late * LATE[service].sf(20)], abs=0.08)
    assert answer["quantiles"]["0.1"] == 0
    assert answer["quantiles"]["0.9"] == pytest.approx(LATE[service].isf(0.1 / late), rel=0.25)


def test_quantiles_never_cross_and_agree_with_the_chances(model):
    rng, uncertainty = np.random.default_rng(0), model.model.uncertainty
    x = rng.integers(0, 2, (200, len(model.model.schema.features))).astype(float)
    levels = np.sort(rng.random(50))
    for after in (None, rng.uniform(-5, 400, 200)):
        distributions = uncertainty.distributions(x, np.zeros(200), after)
        quantiles = distributions.quantiles(levels)
        assert (np.diff(quantiles) >= 0).all()
        assert (distributions.chances_above(quantiles) <= 1 - levels + 1e-9).all()
        assert (distributions.chances_from(quantiles) >= 1 - levels - 1e-9).all()


def test_the_report_is_that_of_the_served_answers_and_holds_later(model):
    later = calls(3000, 1, first_day=220)
    answers = model.predict(later.drop("actual"), quantiles=LEVELS)
    delays = ((later["actual"] - later["announced"]).dt.total_seconds() / 3600).to_numpy()
    low, median, high = (answers[f"quantile_{level}"].to_numpy() for level in LEVELS)
    losses = [mean_pinball_loss(delays, own, alpha=a) for own, a in zip((low, median, high), LEVELS, strict=True)]
    measured, stated = model.evaluate(later).forecast, model.report().forecast
    assert measured.pinball.value == pytest.approx(np.mean(losses))
    assert measured.interval.covered.value == pytest.approx(np.mean((low <= delays) & (delays <= high)))
    assert measured.interval.mean_width == pytest.approx(np.mean(high - low))
    assert (measured.announced.mae, measured.median.mae) == pytest.approx((delays.mean(), 2 * losses[1]))
    assert stated.pinball.value == pytest.approx(measured.pinball.value, rel=0.12)
    assert stated.interval.covered.value == pytest.approx(measured.interval.covered.value, abs=0.03)
    assert stated.pinball.value < 0.9 * stated.baseline_pinball


def test_the_report_is_broken_down_by_lead_time(model):
    report = model.report()
    bands = report.forecast.by_lead_time
    assert [band.low for band in bands[1:]] == [band.high for band in bands[:-1]]
    assert (len(bands), bands[0].low, bands[-1].high) == (4, 24, 13 * 24)
    assert sum(band.rows for band in bands) == report.forecast.rows
    assert "the announced time is right" in str(report)


def test_a_prediction_that_is_no_better_than_the_announced_time_gets_a_warning(model):
    liners = fit(calls(1000, 0).filter(pl.col("service") == "liner"))
    always_late = fit(calls(500, 0).with_columns(pl.col("actual") + pl.duration(hours=48)))
    assert "no_better_than_announced" in [warning.code for warning in liners.model.warnings]
    assert "no_better_than_announced" not in [warning.code for warning in always_late.model.warnings]


def test_a_month_that_was_seen_once_sets_no_later_forecast():
    stormy = fit(calls(2000, 0, stormy_month=3))
    march, may = (stormy.predict(asked("feeder", day), quantiles=LEVELS)[0] for day in ("2025-03-10", "2025-05-12"))
    assert march["quantiles"] == may["quantiles"]


def test_a_strong_prediction_keeps_its_residuals():
    rng = np.random.default_rng(0)
    miles = rng.uniform(100, 3000, 1000)
    voyages = calls(1000, 0).with_columns(miles=miles, minutes=(miles * 4 + rng.normal(0, 30, 1000)).astype(int))
    voyages = voyages.with_columns(actual=pl.col("announced") + pl.duration(minutes="minutes")).drop("minutes")
    [answer] = fit(voyages, algorithm="auto").predict([asked("liner")[0] | {"miles": 1500}], interval=0.8)
    assert tuple(answer["interval"].values()) == pytest.approx(stats.norm(100, 0.5).interval(0.8), abs=0.5)


def test_whole_numbers_keep_their_own_chances():
    counts = np.random.default_rng(0).poisson(2, 5000).astype(float)
    logits, quantiles = quantile_knots(counts, np.ones(5000))
    assert (np.diff(logits) > 0).all()
    for count in range(5):
        assert stats.logistic.cdf(logits[quantiles == count].max()) == pytest.approx(np.mean(counts <= count), abs=1e-3)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("logits", 0, 1), 39.0, "logits must rise"),
        (("logits",), [[0.0]], "list of lists of 1 numbers"),
        (("scorers", 0, "tests", "feature", 0), 99, "unknown feature"),
        (("scorers", 0, "values"), 3, "lists of numbers"),
        (("scorers",), [], "unknown feature"),
    ],
)
def test_a_damaged_distribution_is_refused(model, path, value, message):
    part = (document := orjson.loads(to_json(model.model)))["uncertainty"]
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    with pytest.raises(InputError, match=message):
        from_json(orjson.dumps(document))


def test_a_model_that_knows_only_the_spread_says_that_its_quantiles_are_of_use():
    rng = np.random.default_rng(0)
    storm = rng.random(1000) < 0.5
    table = pl.DataFrame({"storm": storm, "delay": rng.normal(0, np.where(storm, 30, 1))})
    settings = {"algorithm": "cart", "params": {"cp": 0, "max_depth": 1}, "progress": False}
    warnings = {warning.code: warning.message for warning in plaintree.fit(table, "delay", **settings).warnings}
    assert "Do not rely on it for one number. Its quantiles did better" in warnings["no_skill"]


def test_a_delay_is_tested_on_later_rows_by_default():
    """Each service runs for one week, whose delay random folds would take for the service's own."""
    table, rng = calls(1500, 0), np.random.default_rng(0)
    spells = (table["announced"].dt.ordinal_day() // 7).to_numpy()
    late = pl.Series(3600 * (rng.exponential(20, spells.max() + 1)[spells] + rng.exponential(2, len(spells))))
    table = table.with_columns(
        service=pl.Series([f"week {spell}" for spell in spells]),
        actual=pl.col("announced") + pl.duration(seconds=late.cast(int)),
    )
    fields = {"features": ["service"], "validation": {"auto_group": False}}
    model = fit(table, **fields)
    assert model.report().scheme.startswith("5 folds forward in announced")
    assert "no_skill" in {notice.code for notice in model.warnings}
    as_number = table.select("service", delay=late)
    assert plaintree.fit(as_number, "delay", algorithm="cart", progress=False, **fields).metrics.skill > 0.8


@pytest.mark.parametrize(
    ("change", "validation"),
    [
        (lambda table: table[::5], {}),
        (lambda table: table.with_columns(announced=datetime(2024, 1, 1)), {}),
        (lambda table: table.with_columns(pl.col("actual") + pl.duration(days=300)), {}),
        (lambda table: table, {"group": "reported"}),
    ],
    ids=["few rows", "one day", "long durations", "a group"],
)
def test_other_durations_get_random_folds(change, validation):
    assert fit(change(calls(1000, 0)), validation=validation).report().scheme.startswith("5 random folds")
