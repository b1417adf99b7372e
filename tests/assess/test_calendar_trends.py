"""A month or a date is used only where training shows that it holds for later rows."""

import numpy as np
import pytest

from tests.support import fit_rows, predictions, records

START = np.datetime64("2022-01-01")


def table(span, effect, seed=0, count=2000):
    rng = np.random.default_rng(seed)
    days, load = rng.integers(0, span, count), rng.uniform(0, 10, count)
    return records(at=(START + days).astype(str), load=load, y=3 * load + effect(days) + rng.normal(0, 1, count))


def at(model, *days):
    return np.array(predictions(model, [{"at": str(START + day), "load": 5} for day in days])) - 15


def used(model):
    return {model.schema.features[feature].name for feature in model.used_features}


def december(days):
    return 10.0 * ((START + days).astype("datetime64[M]").astype(int) % 12 == 11)


@pytest.mark.parametrize("algorithm", ["cart", "ctree", "boosting"])
def test_a_passing_spell_at_the_end_of_training_is_no_lasting_bias(algorithm):
    params = {"n_trees": 60} if algorithm == "boosting" else {}
    model = fit_rows(table(240, lambda days: 12.0 * (days >= 226)), algorithm=algorithm, params=params)
    assert np.abs(at(model, 260, 400, 595)).max() < 3
    assert any("'date of at'" in notice.message for notice in model.warnings if notice.code == "calendar_trend")


@pytest.mark.parametrize("effect", [lambda days: days / 60, lambda days: 6.0 * (days > 250)])
def test_a_real_trend_stays_and_is_not_taken_for_a_season(effect):
    for span in (360, 730):
        model = fit_rows(table(span, effect))
        assert "month of at" not in used(model)
        assert at(model, 20, span + 30) == pytest.approx(effect(np.array([20, span])), abs=2)


def test_a_month_is_used_once_its_pattern_has_come_back():
    assert "month of at" not in used(fit_rows(table(365, december)))
    assert "month of at" not in used(fit_rows(table(730, lambda days: december(days) * (days < 400))))
    assert at(fit_rows(table(730, december)), 750, 1080) == pytest.approx([0, 10], abs=2)


def test_a_date_of_birth_may_turn():
    model = fit_rows(table(20_000, lambda days: 10 * (days / 10_000 - 1) ** 2))
    assert at(model, 500, 10_000, 19_500) == pytest.approx([9, 0, 9], abs=2.5)


@pytest.mark.parametrize(
    "fields", [{"columns": {"at": {"parts": ["month", "date"]}}}, {"features": ["load", "month of at", "date of at"]}]
)
def test_a_part_that_is_asked_for_by_name_is_kept(fields):
    assert at(fit_rows(table(365, december), **fields), 350)[0] > 8


def test_the_folds_are_checked_too_so_the_metrics_do_not_count_on_what_was_left_out():
    rows = table(365, december)
    metrics = [fit_rows(rows, validation={"folds": 3}, ignore=ignored).metrics for ignored in ([], ["at"])]
    assert metrics[0].skill == pytest.approx(metrics[1].skill, abs=0.01)


def test_a_date_without_a_pattern_gives_no_warning():
    assert "calendar_trend" not in [notice.code for notice in fit_rows(table(365, np.zeros_like)).warnings]


@pytest.mark.parametrize("slope", [0, 1 / 30])
@pytest.mark.parametrize("seed", range(4))
def test_the_last_week_sets_no_level_with_or_without_a_trend(slope, seed):
    model = fit_rows(table(180, lambda days: slope * days + 15.0 * (days > 172), seed))
    later = predictions(model, [{"at": str(START + 1500), "load": load / 10} for load in range(101)])
    assert np.mean(later) - 15 == pytest.approx(slope * 172, abs=1.5)
    assert "calendar_trend" in [notice.code for notice in model.warnings]


def test_a_steepening_trend_keeps_its_rows_and_later_dates_are_explained():
    model = fit_rows(table(360, lambda days: np.exp(days / 100)))
    [notice] = [notice for notice in model.warnings if notice.code == "later_dates"]
    assert at(model, 1500)[0] > 30
    assert "ends in 2022-12 in training. Later dates get the last level" in notice.message
