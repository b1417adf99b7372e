"""Traffic counts, and drift against training."""

import json
import pickle
from collections import Counter
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from plaintree.assess.traffic import LATEST_ROWS, Cohort, Traffic, Windows, latest_of
from plaintree.errors import InputError
from plaintree.explain.drift import measure_drift
from plaintree.explain.predictor import Predictor
from plaintree.fitted import FittedModel
from plaintree.model.assessment import Training
from plaintree.model.document import from_json, to_json
from plaintree.predict.forecasts import ForecastSpec
from tests.support import fit_mixed, fit_rows, mixed_rows, records
from tests.table.test_codes import CODES, coded_rows

FOREST = {"algorithm": "forest", "params": {"n_trees": 20}}
REVIEW = {"bands": [{"name": "allow"}, {"name": "review", "capacity": 0.2}]}


@pytest.fixture(scope="module")
def model():
    return from_json(to_json(fit_mixed(mixed_rows(2000, seed=0), "late")))


def traffic_of(model, rows, step=1000, **options):
    traffic, predictor = Traffic(model), Predictor(model)
    for start in range(0, len(rows), step):
        traffic.count(predictor.predict(rows[start : start + step], skip_errors=True, **options))
    return traffic.cohorts()


def drift_of(model, rows, step=1000, **options):
    cohorts = traffic_of(model, rows, step, **options)
    return measure_drift(model, cohorts, latest_of(cohorts))


def by_name(drift):
    return {entry.feature: entry for entry in drift.features}


def messages(drift):
    return [warning.message for warning in drift.warnings]


def linear_rows(count, seed, **changes):
    """`big` matters ten times as much as `small`."""
    rng = np.random.default_rng(seed)
    columns = {"big": rng.normal(2800, 400, count), "small": rng.normal(42.03, 0.02, count)}
    y = (columns["big"] - 2800) / 40 + (columns["small"] - 42.03) / 0.02 + rng.normal(0, 0.1, count)
    return records(y=y, **{name: changes.get(name, np.array)(values) for name, values in columns.items()})


@pytest.fixture(scope="module")
def linear():
    return fit_rows(linear_rows(1000, seed=0), algorithm="auto")


@pytest.mark.parametrize("step", [1, 700])
def test_the_counts_are_those_of_the_answered_rows(model, step):
    rows = mixed_rows(1000, seed=1)
    for row in rows[:90]:
        row["port"] = "Atlantis"
    for row in rows[80:100]:
        row["amount"] = "unreadable"
    drift, good = drift_of(model, rows, step), rows[:80] + rows[100:]
    features, answers = by_name(drift), Predictor(model).answer(good)
    assert drift.rows == 980
    assert Counter({rule.id: rule.rows for rule in drift.rules}) == Counter(answer["rule"] for answer in answers)
    assert (features["port"].unseen.rows, drift.warnings[0].code) == (80, "unseen_drift")
    for name, feature in features.items():
        assert feature.missing.rows == sum(row[name] is None for row in good)
        assert feature.missing.training_share == np.mean([row[name] is None for row in mixed_rows(2000, seed=0)])
    sizes = Counter(row["size"] for row in good if row["size"])
    assert {entry.text: entry.share for entry in features["size"].bins} == {
        size: count / sizes.total() for size, count in sizes.items()
    }
    assert drift.scores[0].mean == pytest.approx(np.mean([a["probabilities"]["yes"] for a in answers]), abs=0.01)


def test_every_value_lies_in_its_bucket(linear):
    rng = np.random.default_rng(0)
    extremes = [0, -0.0, 1e-300, -1e-300, 1e299, -1e299, 21.015, 42.03]
    values = np.r_[extremes, rng.normal(42, 0.1, 200), rng.normal(0, 40, 200), rng.lognormal(0, 30, 200)]
    buckets = Windows(linear, traffic_of(linear, [{"big": 1, "small": 1}])).buckets
    for slot in buckets.used:
        closed, open_ends = buckets.ends(slot, buckets.of(slot, values))
        assert ((np.minimum(closed, open_ends) <= values) & (values <= np.maximum(closed, open_ends))).all()
        distances = np.minimum(np.abs(values), np.abs(values - buckets.anchors[slot]))
        assert (np.abs(open_ends - closed) <= distances / 7.99).all()


def test_the_psi_is_that_of_the_training_deciles(linear):
    before, rows = linear_rows(1000, seed=0), linear_rows(5000, seed=1, big=lambda x: x + 200, small=lambda x: x + 0.02)
    for name, feature in by_name(drift_of(linear, rows)).items():
        then, now = (np.array([row[name] for row in table]) for table in (before, rows))
        shares = np.bincount(np.quantile(then, np.arange(1, 10) / 10).searchsorted(now)) / len(now)
        assert feature.psi == pytest.approx(((shares - 0.1) * np.log(shares / 0.1)).sum(), rel=0.05)
        assert feature.median == pytest.approx(np.median(now), abs=0.1 * then.std())


def test_labels_are_tested_by_the_g_test_of_both_samples():
    model = fit_rows(records(x=["a", "b"] * 100, y=[0, 1] * 100))
    [feature] = drift_of(model, records(x=["a"] * 130 + ["b"] * 70)).features
    expected = chi2_contingency([[130, 70], [100, 100]], correction=False, lambda_="log-likelihood").pvalue
    assert feature.p_value == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("fields", [{}, FOREST, FOREST | {"validation": {"folds": 3}}])
def test_neither_new_rows_nor_the_training_rows_raise_an_alarm(fields):
    model = fit_mixed(training := mixed_rows(300, seed=0), "late", **fields)
    tables = [training * 10, *(mixed_rows(count, seed) for seed, count in enumerate([120, 3000] * 3, 1))]
    assert {FittedModel(model).drift(rows, policy=REVIEW).status for rows in tables} == {"stable"}


def test_a_few_rows_give_no_verdict(linear):
    drift = drift_of(linear, linear_rows(99, seed=1, big=np.zeros_like))
    assert (drift.status, drift.drifted, drift.warnings) == ("too_few_rows", False, [])


def test_changes_are_worded_and_ranked_by_their_effect(linear):
    drift = drift_of(linear, linear_rows(2000, seed=1, big=lambda x: x + 200, small=lambda x: x + 0.04), step=2000)
    big, small = drift.features
    assert (big.feature, big.effect, small.effect) == ("big", pytest.approx(5, rel=0.2), pytest.approx(2, rel=0.3))
    assert small.psi > big.psi
    assert messages(drift)[0].startswith("big: median 2,770 in training, 2,990 now. This raises the predicted y by")
    assert [warning.code for warning in drift.warnings] == ["value_drift", "value_drift", "score_drift"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.zeros_like, "always 0 now, median 2,800 in training"),
        (lambda x: x * 0 - 1, "always about -1 now"),
        (lambda x: x / 1000, "median 2,800 in training, 2.8 now"),
        (lambda x: x * np.nan, "missing in 100% of the rows, against 0% in training"),
        (lambda x: np.where(np.arange(len(x)) % 20, x, x * 100), "outside 1,"),
        (lambda x: 2800 + (x - 2800) / 3, " of the rows, against 1"),
    ],
)
def test_a_broken_feed_is_named(linear, change, words):
    drift = drift_of(linear, linear_rows(500, seed=1, big=change))
    assert [entry.feature for entry in drift.features if entry.drifted] == ["big"]
    assert words in messages(drift)[0]


def test_swapped_columns_are_named(linear):
    rows = [{"big": row["small"], "small": row["big"]} for row in linear_rows(300, seed=1)]
    assert "It may have been swapped with small." in messages(drift_of(linear, rows))[0]


def test_a_rare_flag_that_is_stuck_is_named():
    flags = (np.arange(4000) % 70 == 0).astype(int)
    model = fit_rows(records(flag=flags, y=flags * 5.0), task="regression")
    assert by_name(drift_of(model, [{"flag": 0}] * 2000))["flag"].drifted


def test_scores_and_bands_show_a_change_that_no_column_does():
    x = np.random.default_rng(0).normal(size=(2, 1000))
    model = FittedModel(fit_rows(records(a=x[0], b=x[1], y=x.sum(axis=0) > 1.2)))
    drift = model.drift(
        records(a=x[0], b=-x[0]), policy={"bands": [{"name": "pass"}, {"name": "stop", "min_score": 0.5}]}
    )
    assert [warning.code for warning in drift.warnings] == ["score_drift", "band_drift", "rule_drift"]
    scores = [answer["probabilities"]["true"] for answer in model.predict(records(a=x[0], b=x[1]))]
    assert drift.bands[1].training_share == pytest.approx(np.mean(np.array(scores) >= 0.5))


@pytest.mark.parametrize("step", [1, 130, 500])
def test_a_fresh_shift_is_not_hidden_by_earlier_rows(linear, step):
    traffic, predictor = Traffic(linear), Predictor(linear)
    traffic.count(predictor.predict(linear_rows(20_000, seed=1)))
    rows = linear_rows(500, seed=2, big=lambda x: x + 200)
    for start in range(0, 500, step):
        traffic.count(predictor.predict(rows[start : start + step]))
    drift = measure_drift(linear, traffic.cohorts(), latest_of(traffic.cohorts()))
    assert (drift.drifted, by_name(drift)["big"].drifted, by_name(drift.latest)["big"].drifted) == (True, False, True)
    assert messages(drift)[0].startswith("In the latest 500 rows, big: median 2,770 in training, 2,970 now")


def test_a_mended_feed_is_told_from_a_broken_one_and_a_sorted_file_from_both(linear):
    drift = drift_of(linear, linear_rows(2000, seed=1, big=np.zeros_like) + linear_rows(2000, seed=2))
    assert (drift.drifted, drift.latest.drifted) == (True, False)
    assert messages(drift)[0].endswith("The latest 1,000 rows do not show it.")
    assert not drift_of(linear, sorted(linear_rows(3000, seed=3), key=lambda row: row["big"]), step=3000).drifted


def test_counts_stay_small_and_whole_however_many_requests_come(linear):
    cohorts = traffic_of(linear, linear_rows(20_000, seed=1), step=100)
    assert sum(cohort.rows for cohort in cohorts) == 20_000 == sum(s.sizes.sum() for s in cohorts) / 3
    assert sum(cohort.rows for cohort in latest_of(cohorts)) == LATEST_ROWS
    assert len(pickle.dumps(cohorts)) < 100_000


def test_counts_without_values_are_no_all_clear(linear):
    drift = measure_drift(linear, [Cohort(0, Counter(rows=5000))])
    assert (drift.status, [entry.psi for entry in drift.features]) == ("too_few_rows", [None, None])


def test_weights_that_undo_sampling_are_respected():
    def population(count, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=count)
        return records(x=x, y=rng.random(count) < 1 / (1 + np.exp(4 - 2 * x)))

    sample = [
        row | {"w": 1 if row["y"] else 10} for at, row in enumerate(population(8000, 0)) if row["y"] or not at % 10
    ]
    model = fit_rows(sample, weight="w")
    assert [drift_of(model, rows).drifted for rows in (population(5000, 1), sample)] == [False, True]


def test_rows_of_one_group_count_for_less():
    def visits(seed):
        sizes = np.random.default_rng(seed).normal(size=30).repeat(40)
        return records(ship=np.arange(30).repeat(40), size=sizes, y=sizes)

    model = fit_rows(visits(0), validation={"folds": 0, "group": "ship"})
    assert model.training.reference.features["size"].rows == pytest.approx(30, rel=0.1)


def test_labels_that_are_often_new_raise_no_alarm():
    def shops(seed):
        codes = np.random.default_rng(seed).zipf(1.5, 600)
        return records(shop=[f"s{code}" for code in codes], y=codes == 1)

    drift = drift_of(fit_rows(shops(0), columns={"shop": {"type": "category"}}), shops(1))
    assert (drift.status, drift.features[0].unseen.share > 0.05) == ("stable", True)


def test_many_rare_labels_raise_no_alarm_until_one_takes_over():
    def states(count, seed):
        codes = np.random.default_rng(seed).integers(0, 50, count)
        return records(state=[f"s{code}" for code in codes], y=codes % 2)

    models = [fit_rows(states(300, seed), columns={"state": {"type": "category"}}) for seed in range(4)]
    assert [drift_of(model, states(2000, seed=9), step=2000).features[0].drifted for model in models] == [False] * 4
    assert messages(drift_of(models[0], [{"state": "s7"}] * 200))[0].startswith(
        "state: s7 in 100% of the rows, against"
    )


@pytest.mark.parametrize(
    ("name", "cell", "columns"),
    [
        ("at", date.isoformat, {"at": {"type": "datetime", "parts": ["month"]}}),
        ("at", date.isoformat, {"at": {"type": "datetime", "parts": ["date"]}}),
        ("order_month", lambda day: day.month, {}),
        ("season", lambda day: f"{day:%b}", {"season": {"type": "category"}}),
    ],
)
def test_a_month_that_has_passed_is_no_drift(name, cell, columns):
    def orders(first, last, seed, scale=1):
        rng = np.random.default_rng(seed)
        days = [date(2024, 1, 1) + timedelta(int(day)) for day in rng.integers(first, last, 600)]
        x = rng.normal(5, 1, 600)
        return records(**{name: list(map(cell, days))}, x=x * scale, y=x + [day.month for day in days])

    model = fit_rows(orders(0, 180, seed=0), columns=columns)
    for first in (160, 190):
        drift = drift_of(model, orders(first, first + 10, seed=1))
        assert (drift.status, drift.features[0].calendar, drift.features[0].psi > 1) == ("stable", True, True)
    assert messages(drift_of(model, orders(190, 200, seed=1, scale=2)))[0].startswith("x: median")
    assert drift_of(model, [row | {name: None} for row in orders(190, 200, seed=1)]).drifted


@pytest.mark.parametrize("window", [10, None])
@pytest.mark.parametrize("validation", [{}, {"group": "card"}])
def test_history_that_has_filled_up_is_no_drift_but_history_that_is_lost_is(window, validation):
    rng = np.random.default_rng(0)
    days, cards = np.sort(rng.uniform(0, 40, 4000)), rng.integers(0, 100, 4000)
    rows = records(at=[f"{date(2024, 1, 1) + timedelta(day)} 12:00" for day in days], card=cards, y=days.clip(max=10))
    history = {"recent": {"by": "card", "time": "at", "take": "count", "window": window}}
    fields = {"history": history, "validation": {"folds": 0} | validation, "features": ["recent", "date of at"]}
    model = FittedModel(fit_rows(rows[:3000], algorithm="forest", params={"n_trees": 3}, **fields))
    assert model.drift(rows[-300:], earlier=rows[:-300]).status == "stable"
    assert messages(model.drift(rows[-300:]))[0].startswith("recent: median ")


def test_a_count_of_days_may_rise_once_it_is_named_as_the_time():
    rows = records(t=np.arange(900) + 0.5, y=np.arange(900))
    model = FittedModel(fit_rows(rows[:600], validation={"time": "t"}, features=["t"]))
    statuses = [model.drift(rows[600:], **fields).status for fields in ({}, {"reference": rows[:600], "time": "t"})]
    assert [*statuses, model.drift(rows[600:], reference=rows[:600]).status] == ["stable", "stable", "drifted"]


def test_a_date_that_time_cannot_bring_is_drift():
    days = [(date(2024, 1, 1) + timedelta(day)).isoformat() for day in range(300)]
    model = fit_rows(records(at=days, y=np.arange(300)), columns={"at": {"type": "datetime", "parts": ["date"]}})
    assert "1970-" in messages(drift_of(model, [{"at": "1970-01-01"}] * 200))[0]


def hourly_rows(hours, seed, as_parts, change=lambda moment: moment):
    rng = np.random.default_rng(seed)
    moments = [datetime(2024, 1, 1) + timedelta(hours=int(hour), minutes=20) for hour in hours]
    y = [moment.hour + 4 * moment.weekday() + rng.normal() for moment in moments]
    moments = list(map(change, moments))
    if as_parts:
        return records(order_hour=[at.hour for at in moments], order_day=[f"{at:%a}" for at in moments], y=y)
    return records(at=list(map(str, moments)), y=y)


@pytest.mark.parametrize("as_parts", [False, True])
def test_an_hour_or_a_day_that_is_stuck_is_drift_but_one_hours_traffic_is_not(as_parts, monkeypatch):
    model = fit_rows(hourly_rows(np.arange(2016) // 2, 0, as_parts))

    def live(hours, per_hour, **options):
        cohorts = []
        for hour in hours:
            monkeypatch.setattr("time.time", lambda hour=hour: 1.8e9 + 3600 * hour)
            cohorts += traffic_of(model, hourly_rows([hour] * per_hour, hour, as_parts, **options))
        return measure_drift(model, cohorts, latest_of(cohorts), has_history=True)

    for hours, per_hour in [([0], 500), (range(20, 30), 150), (range(0, 200, 5), 10)]:
        assert live(hours, per_hour).status == "stable"
    week = np.arange(504) % 168
    at_midnight = drift_of(model, hourly_rows(week, 1, as_parts, lambda at: at.replace(hour=0, minute=0)))
    assert ": 0 in 100% of the rows, against at most " in messages(at_midnight)[0]
    assert "not from one hour" in messages(live(range(5), 50, change=lambda _: datetime(1970, 1, 1)))[0]
    on_monday = live(range(0, 120, 5), 10, change=lambda at: at.replace(day=1))
    assert "not from one day" in messages(on_monday)[0]


def test_a_column_that_only_intervals_use_is_checked():
    def rows(seed, scale=1):
        x, noise = (rng := np.random.default_rng(seed)).random((2, 1500))
        return records(x=x, noise=noise * scale, y=20 * (x > 0.5) + rng.normal(0, 0.1 + 3 * (noise > 0.5)))

    model = fit_rows(rows(0), params={"max_depth": 1}, validation={"folds": 3})
    assert (model.used_columns, model.interval_columns) == (["x"], ["x", "noise"])
    assert drift_of(model, rows(1, scale=10)).status == "stable"
    for drift in (
        drift_of(model, rows(1, scale=10), forecast=ForecastSpec(interval=0.8)),
        FittedModel(model).drift(rows(1, scale=10)),
    ):
        assert messages(drift)[0].startswith("noise: median 0.")
        assert messages(drift)[0].endswith("Only the intervals use it.")


def test_a_model_without_figures_gives_no_all_clear_until_it_has_a_table(linear):
    bare, rows = FittedModel(replace(linear, training=Training())), linear_rows(500, seed=1)
    drift = bare.drift(rows)
    assert (drift.status, drift.warnings[0].code) == ("not_checked", "not_checked")
    assert str(drift).startswith("No verdict on 500 rows.\n  Could not check the values of 'big', 'small', or the")
    table = linear_rows(1000, seed=0)
    assert bare.drift(rows, reference=table).status == "stable"
    assert (
        bare.drift(linear_rows(500, seed=1, small=lambda x: x + 0.01), reference=table).features[0].feature == "small"
    )
    with pytest.raises(InputError, match="no column 'small'"):
        bare.drift(rows, reference=[{"big": row["big"]} for row in table])


def test_a_column_that_a_table_lacks_is_missing(linear):
    drift = FittedModel(linear).drift([{"big": row["big"]} for row in linear_rows(200, seed=1)])
    assert messages(drift)[0].startswith("small: missing in 100% of the rows")


def test_a_special_code_is_not_missing():
    model = fit_rows(coded_rows(), columns=CODES)
    features = by_name(drift_of(model, [{"months": cell} for cell in (-9, -8, 5, None)]))
    assert (features["months"].missing.share, features["months"].median) == (0.25, 5)
    assert features["months"].missing.training_share == pytest.approx(1 / 15, rel=1e-4)
    assert "code of months: -9 in 100%" in " ".join(messages(drift_of(model, [{"months": -9}] * 200)))


@pytest.mark.parametrize("cell", [1.7e308, -1.7e308, 5e-324])
def test_the_most_extreme_numbers_are_reported(linear, cell):
    drift = drift_of(linear, [{"big": cell, "small": 42}] * 200)
    assert drift.status == "drifted"
    json.dumps(drift.model_dump(mode="json"), allow_nan=False)


@pytest.mark.parametrize("target", ["grade", ["score", "spend"], ["late", "large"]])
def test_every_class_or_target_has_a_score(target):
    model = fit_mixed(mixed_rows(400, seed=0), target)
    drift = drift_of(model, [row | {"amount": 500} for row in mixed_rows(400, seed=1)])
    assert [score.name.removeprefix("chance of ") for score in drift.scores] == (
        ["grade = high", "grade = low", "grade = middle"] if target == "grade" else target
    )
    assert (drift.features[0].feature, drift.scores[0].drifted) == ("amount", True)


def test_a_constant_model_has_nothing_to_drift():
    model = fit_rows(records(x=np.arange(50), y=np.arange(50) % 2.5), params={"cp": 1})
    assert (model.used_features, drift_of(model, [{}] * 200).status) == ([], "stable")


def test_a_changed_document_loses_the_figures_of_its_scores(model):
    document = json.loads(to_json(model))
    document["trees"][0]["tests"]["threshold"][0] += 1
    drift = drift_of(from_json(json.dumps(document)), mixed_rows(300, seed=1))
    assert (drift.status, messages(drift)[0][:27]) == ("not_checked", "Could not check the scores,")


def test_a_damaged_reference_is_refused(model):
    document = json.loads(to_json(model))
    document["training"]["reference"]["features"]["amount"]["shares"].pop()
    with pytest.raises(InputError, match="every bin needs one share"):
        from_json(json.dumps(document))
