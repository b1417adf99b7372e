"""Ships that are still at sea when the table is taken."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from scipy import stats

import plaintree
from plaintree.errors import InputError
from plaintree.fitting import FitSpec, read_dataset
from plaintree.retraining import settled_spec
from plaintree.table.censoring import kaplan_meier
from plaintree.table.frames import from_frame

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DELAY = {"start": "announced", "end": "actual"}
TRUTH = {False: stats.lognorm(0.8, scale=np.exp(2)), True: stats.lognorm(0.8, scale=np.exp(3.5))}
LEVELS = [0.1, 0.5, 0.9]


def calls(days, seed=0, cancelled=0.0, count=3000):
    """As the table stands after so many days. It lists the calls of two more."""
    rng = np.random.default_rng(seed)
    storm, announced = rng.random(count) < 0.3, rng.uniform(0, 24 * (days + 2), count)
    actual = announced + np.where(storm, *(TRUTH[kind].rvs(count, random_state=rng) for kind in (True, False)))
    status = np.select([rng.random(count) < cancelled, actual > 24 * days], ["omitted", "at sea"], "arrived")
    moment = lambda name: datetime(2024, 1, 1) + pl.duration(seconds=(pl.col(name) * 3600).cast(int))  # noqa: E731
    return pl.DataFrame({"storm": storm, "announced": announced, "actual": actual, "status": status}).with_columns(
        announced=moment("announced"), actual=pl.when(pl.col("status") == "arrived").then(moment("actual"))
    )


def fit(table, delay=DELAY, **fields):
    settings = {"algorithm": "cart", "features": ["storm"], "validation": {"folds": 2}} | fields
    return plaintree.fit(table, target="delay", durations={"delay": delay}, progress=False, **settings)


def read(table, delay=DELAY, **fields):
    return read_dataset(from_frame(table), FitSpec(target="delay", durations={"delay": delay}, **fields))


def notices(fitted):
    return {notice.code: notice.message for notice in fitted.notices}


def standard_scores(model, table):
    """Each quantile's error, in the standard errors of a sample of only the calls that were watched for so long."""
    scores, watched = [], (table["actual"].max() - table["announced"]).dt.total_hours()
    for storm, truth in TRUTH.items():
        [answer] = model.predict([{"storm": storm, "announced": "2024-03-01"}], quantiles=LEVELS)
        for level, true in zip(LEVELS, truth.ppf(LEVELS), strict=True):
            count = ((table["storm"] == storm) & (watched > true) & (table["status"] != "omitted")).sum()
            error = (level * (1 - level) / count) ** 0.5 / truth.pdf(true)
            scores.append((answer["quantiles"][str(level)] - true) / error)
    return np.array(scores)


@pytest.mark.parametrize(
    ("days", "cancelled", "delay"),
    [
        (8, 0, DELAY),
        (8, 0.1, DELAY | {"cancelled": {"column": "status", "labels": ["Omitted"]}}),
        (30, 0.1, DELAY),
    ],
)
def test_quantiles_are_right_within_their_sampling_error(days, cancelled, delay):
    tables = [calls(days, seed, cancelled) for seed in range(4)]
    scores = np.array([standard_scores(fit(table, delay), table) for table in tables])
    assert np.abs(scores).max() < 3
    assert np.abs(scores.mean(axis=0)).max() < 3 / len(tables) ** 0.5


def test_leaving_them_out_would_lose_the_longest_delays():
    table = calls(8, count=20_000)
    whole, arrived = (read(own, features=["storm"]) for own in (table, table.drop_nulls()))
    assert whole.y[whole.x == 1].mean() == pytest.approx(TRUTH[True].mean(), rel=0.05)
    assert arrived.y[arrived.x == 1].mean() < 0.85 * TRUTH[True].mean()


def test_a_table_is_evaluated_with_them():
    model, table = fit(calls(200, 1, count=500)), calls(8, 2, count=20_000)
    calm, storm = model.predict([{"storm": kind, "announced": "2024-03-01"} for kind in TRUTH])
    true = 0.7 * (TRUTH[False].mean() - calm["prediction"]) + 0.3 * (TRUTH[True].mean() - storm["prediction"])
    assert model.evaluate(table).residuals.mean.value == pytest.approx(true, abs=1)
    assert model.evaluate(table.drop_nulls()).residuals.mean.value < true - 3


def test_the_curve_is_that_of_scipy():
    rng = np.random.default_rng(0)
    true, watched = rng.poisson(10, 500).astype(float), rng.integers(0, 40, 500).astype(float)
    ended, bounds = true[true <= watched], watched[true > watched]
    times, survival = kaplan_meier(ended, np.ones(len(ended)), bounds, np.ones(len(bounds)))
    assert survival[1:] == pytest.approx(stats.ecdf(stats.CensoredData(ended, right=bounds)).sf.evaluate(times))


def test_each_lasts_longer_than_it_has_and_the_long_overdue_never_took_place():
    table = calls(200, cancelled=0.2)
    dataset = read(table, features=["storm"])
    kept = table[dataset.rows].with_columns(delay=dataset.y[:, 0]).filter(pl.col("actual").is_null())
    lasted = (table["actual"].max() - kept["announced"]).dt.total_seconds() / 3600
    assert 5 < len(kept) < 30
    assert (kept["delay"] >= lasted).all()
    assert dataset.y.mean() == pytest.approx(0.3 * TRUTH[True].mean() + 0.7 * TRUTH[False].mean(), rel=0.06)
    assert "will not take place" in notices(dataset)["no_end"]
    assert "missing_target" not in notices(dataset)


def test_what_is_filled_in_on_arrival_is_no_feature():
    table = calls(8).with_columns(berth=pl.when(pl.col("actual").is_not_null()).then(pl.int_range(3000) % 7 + 0.5))
    dataset = read(table)
    assert [column.name for column in dataset.schema.columns] == ["storm", "announced"]
    assert "Left out 'status' and 'berth'" in notices(dataset)["known_later"].replace(",", " and", 1)
    assert "every forecast is wrong" in notices(read(table, features=["storm", "berth"]))["known_later"]


def test_a_later_cutoff_means_that_they_have_lasted_longer():
    table = calls(8, count=600)
    usual, later = (read(table, DELAY | own, features=["storm"]) for own in ({}, {"cutoff": datetime(2024, 1, 9, 12)}))
    assert "(2024-01-08, its latest 'actual')" in notices(usual)["no_end"]
    assert "(2024-01-09)" in notices(later)["no_end"]
    assert later.y.mean() > usual.y.mean()


def test_retraining_forgets_the_cutoff():
    table, sent = calls(8, count=100), {"durations": {"delay": DELAY | {"cutoff": "2024-01-09"}}}
    assert settled_spec(fit(table).model, sent, from_frame(table))["durations"] == {"delay": DELAY}


def test_weights_count_and_may_be_unknown_before_arrival():
    table = calls(8, count=600).with_columns(boxes=2.5, moved=pl.when(pl.col("actual").is_not_null()).then(2.5))
    plain, weighted, unknown = (read(table, features=["storm"], weight=name) for name in (None, "boxes", "moved"))
    assert weighted.y.mean() == pytest.approx(plain.y.mean(), rel=0.05)
    assert unknown.n_rows == table["actual"].count()


@pytest.mark.parametrize(
    ("delay", "message"),
    [
        ({"cutoff": "2024-01-05"}, "goes on until 2024-01-08, after the `cutoff`"),
        ({"cutoff": "soon"}, "is no time"),
        ({"cancelled": {"column": "status"}}, "List the labels that mark a cancelled row"),
        ({"cancelled": {"column": "state"}}, "state"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(delay, message):
    with pytest.raises(InputError, match=message):
        read(calls(8, count=100), DELAY | delay)
