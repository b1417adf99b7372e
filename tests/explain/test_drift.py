"""Traffic counts, and drift against training."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from plaintree.assess.drift import Traffic
from plaintree.explain.drift import measure_drift
from plaintree.explain.predictor import Predictor
from plaintree.model.document import from_json, to_json
from tests.support import fit_mixed, fit_rows, mixed_rows, records
from tests.table.test_codes import CODES, coded_rows


@pytest.fixture(scope="module")
def model():
    return from_json(to_json(fit_mixed(mixed_rows(2000, seed=0), "late")))


def drift_of(model, rows, step=1):
    traffic, predictor, answers = Traffic(model), Predictor(model), []
    for start in range(0, len(rows), step):
        traffic.count(predictions := predictor.predict(rows[start : start + step], skip_errors=True))
        answers += predictor.answers(predictions)
    return measure_drift(model, traffic.counts()), answers


@pytest.mark.parametrize("step", [1, 700])
def test_the_counts_are_those_of_the_answered_rows(model, step):
    rows = mixed_rows(1000, seed=1)
    for row in rows[:90]:
        row["port"] = "Atlantis"
    for row in rows[80:100]:
        row["amount"] = "unreadable"
    drift, answers = drift_of(model, rows, step)
    good, features = rows[:80] + rows[100:], {of.feature: of for of in drift.features}
    assert drift.rows == 980
    assert Counter({rule.id: rule.rows for rule in drift.rules}) == Counter(a["rule"] for a in answers if "rule" in a)
    assert (features["port"].unseen.rows, [warning.code for warning in drift.warnings][-1]) == (80, "unseen_drift")
    for name, feature in features.items():
        assert feature.missing.rows == sum(row[name] is None for row in good)
        assert feature.missing.training_share == np.mean([row[name] is None for row in mixed_rows(2000, seed=0)])


def test_rows_like_those_of_training_raise_no_alarm(model):
    assert not any(
        drift_of(model, mixed_rows(count, seed), 1000)[0].drifted for seed, count in enumerate([150, 5000] * 6, 1)
    )


def test_a_changed_unit_and_a_lost_field_are_named(model):
    rows = [row | {"amount": row["amount"] and row["amount"] * 100, "age": None} for row in mixed_rows(300, seed=1)]
    warnings = {warning.code: warning.message for warning in drift_of(model, rows)[0].warnings}
    assert warnings.keys() == {"rule_drift", "missing_drift"}
    assert warnings["missing_drift"].startswith("age is missing in 100% of the rows")


def test_the_alarm_follows_the_g_test():
    model = fit_rows(records(x=np.arange(200), y=["a"] * 100 + ["b"] * 100))
    for low in range(100, 180, 3):
        drift = measure_drift(model, Counter({"rows": 200, "rule:1": low, "rule:2": 200 - low}))
        g = chi2_contingency([[low, 200 - low], [100, 100]], correction=False, lambda_="log-likelihood").statistic
        assert (drift.drifted, drift.rule_shift) == (g > 16, pytest.approx(low / 200 - 0.5))


def test_an_ensemble_has_features_but_no_rules():
    model = fit_mixed(mixed_rows(200, seed=0), "late", algorithm="forest", params={"n_trees": 3})
    drift = drift_of(model, mixed_rows(50, seed=1))[0]
    assert (drift.rows, drift.rules, drift.rule_shift, len(drift.features)) == (50, [], None, 5)


def test_a_special_code_is_not_missing():
    model = fit_rows(coded_rows(), columns=CODES)
    [months] = drift_of(model, [{"months": cell} for cell in (-9, -8, 5, None)])[0].features
    assert (months.feature, months.missing.share, months.missing.training_share) == ("months", 0.25, 1 / 15)
