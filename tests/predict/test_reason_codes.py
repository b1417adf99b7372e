import gzip
from dataclasses import replace
from datetime import datetime, timedelta
from statistics import median_low, mode

import numpy as np
import pytest
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.model.assessment import Training
from plaintree.model.document import from_json, to_json
from plaintree.predict.typical import typical_of
from tests.formats.write import FOLDER
from tests.predict.support import BY_HAND, decide
from tests.support import MIXED_FEATURES, fit_mixed, fit_rows, mixed_rows, records

ROWS, FRESH = mixed_rows(500, 0), mixed_rows(150, 1)
SIZES = ["S", "M", "L", "XL"]


def typical(rows, name):
    cells = [row[name] for row in rows if row[name] is not None]
    if name == "size":
        return [mode(cells), SIZES[median_low(map(SIZES.index, cells))]]
    return [mode(cells) if isinstance(cells[0], str | bool) else median_low(cells)]


def drops(model, rows, changes):
    """How much lower each row's score is when it is sent again with each of these changes; the least counts."""
    before, *after = (
        np.array([answer["score"] for answer in decide(model, BY_HAND, [row | change for row in rows])])
        for change in [{}, *changes]
    )
    after = np.max(after, axis=0)
    is_clear = (before - after >= np.minimum(0.001, before / 2)) & (before * (1 - after) >= 1.1 * after * (1 - before))
    return (before - after) * is_clear


@pytest.mark.parametrize(
    ("algorithm", "params", "combine"),
    [
        ("auto", {}, "sum"),
        ("cart", {"cp": 0}, "sum"),
        ("c45", {}, "sum"),
        ("hhcart", {}, "sum"),
        ("boosting", {"n_trees": 15}, "sum"),
        ("forest", {"n_trees": 5}, "sum"),
        ("forest", {"n_trees": 5}, "median"),
    ],
)
def test_the_reasons_are_the_columns_whose_typical_values_lower_the_score_most(algorithm, params, combine):
    fitted = from_json(to_json(fit_mixed(ROWS, "late", algorithm=algorithm, params=params)))
    model, policy = replace(fitted, combine=combine), BY_HAND | {"reason_codes": {"amount": "R01"}}
    expected = {
        name.replace("amount", "R01"): drops(model, FRESH, [{name: value} for value in typical(ROWS, name)])
        for name in MIXED_FEATURES
    }
    found = decide(model, policy, FRESH)
    for row, answer in enumerate(found):
        effects = sorted((effect[row] for effect in expected.values() if effect[row] > 0), reverse=True)[:4]
        assert [reason["effect"] for reason in answer["reason_codes"]] == pytest.approx(effects)
        assert [expected[reason["code"]][row] for reason in answer["reason_codes"]] == pytest.approx(effects)
    assert max(len(answer["reason_codes"]) for answer in found) >= 2


def test_a_special_code_can_be_the_typical_value():
    rng = np.random.default_rng(0)
    months = np.where(rng.random(600) < 0.6, -9, rng.integers(1, 40, 600))
    model = fit_rows(records(months=months, y=months > 0), columns={"months": {"special": [-9]}})
    late, never = decide(model, BY_HAND, [{"months": 20}, {"months": -9}])
    assert ([reason["text"] for reason in late["reason_codes"]], never["reason_codes"]) == (["months is 20"], [])


@pytest.fixture(scope="module")
def either():
    """One late payment is enough, so with two, neither alone is a reason."""
    rng = np.random.default_rng(0)
    may, june = (rng.random((2, 400)) < 0.2) * 2
    return fit_rows(records(may=may, june=june, y=may + june > 0))


def test_columns_under_one_code_count_together_and_are_cited_once_with_the_customers_wording(either):
    rows = [{"may": 2, "june": 2}, {"may": 0, "june": 2}, {"may": 0, "june": 0}]
    assert [len(answer["reason_codes"]) for answer in decide(either, BY_HAND, rows)] == [0, 1, 0]
    policy = BY_HAND | {"reason_codes": {"May": "LATE", "june": "LATE"}, "wording": {"LATE": "You paid late."}}
    both, one, none = (answer["reason_codes"] for answer in decide(either, policy, rows))
    assert both == [{"code": "LATE", "text": "may is 2 and june is 2", "effect": 1, "message": "You paid late."}]
    assert ([reason["text"] for reason in one], none) == (["june is 2"], [])


def test_a_reason_names_only_the_parts_of_a_datetime_that_raised_the_score():
    moments = [datetime(2024, 1, 1) + timedelta(hours=7 * i) for i in range(600)]
    model = fit_rows([{"at": at.isoformat(), "y": at.hour < 4 or at.weekday() == 6} for at in moments])
    monday_night, sunday_noon = decide(model, BY_HAND, [{"at": "2024-02-05T02:00"}, {"at": "2024-02-04T12:00"}])
    assert [reason["text"] for reason in monday_night["reason_codes"]] == ["hour of at is 2"]
    assert [reason["text"] for reason in sunday_noon["reason_codes"]] == ["weekday of at is Sunday"]


def test_a_column_that_is_never_cited_may_not_drive_the_decision(either):
    assert decide(either, BY_HAND | {"never_cite": ["age"]}, [{"may": 2, "june": 0}])[0]["decision"] == "block"
    with pytest.raises(InputError, match="must never cite 'june'"):
        decide(either, BY_HAND | {"never_cite": ["June"]}, [])
    young = {"name": "young", "when": [{"field": "age", "below": 25}], "then": "block"}
    with pytest.raises(ValidationError, match="'age' is in `never_cite`"):
        decide(either, BY_HAND | {"never_cite": ["age"], "overrides": [young]}, [])


def test_nor_may_it_through_a_duration():
    born = [datetime(1960, 1, 1) + timedelta(days=90 * i) for i in range(150)]
    rows = [{"born": day.isoformat(), "at": "2024-01-01T00:00", "y": day.year > 1990} for day in born]
    model = fit_rows(rows, durations={"age": {"start": "born", "end": "at"}}, features=["age"])
    with pytest.raises(InputError, match="must never cite 'born'"):
        decide(model, BY_HAND | {"never_cite": ["born"]}, [])


@pytest.mark.parametrize(("algorithm", "params"), [("cart", {"cp": 0.005}), ("boosting", {"n_trees": 30})])
def test_without_training_figures_the_splits_give_reasons_that_hold_against_the_real_medians(algorithm, params):
    model = replace(fit_mixed(ROWS, "late", algorithm=algorithm, params=params), training=Training())
    real = {name: drops(model, FRESH, [{name: typical(ROWS, name)[-1]}]) for name in ("amount", "age", "size")}
    found = enumerate(decide(model, BY_HAND, FRESH))
    cited = [real[of["code"]][row] for row, answer in found for of in answer["reason_codes"] if of["code"] in real]
    assert len(cited) > 30
    assert np.mean(np.array(cited) > 0) > 0.97


def test_a_document_of_version_1_gives_reasons():
    model = from_json(gzip.decompress((FOLDER / "1" / "default-two-classes.json.gz").read_bytes()))
    noon, night = decide(model, BY_HAND, [{"placed": f"2024-01-01 {hour}:00:00"} for hour in (12, 23)])
    assert ([reason["text"] for reason in night["reason_codes"]], noon["reason_codes"]) == (
        ["hour of placed is 23"],
        [],
    )


@pytest.mark.parametrize("name", ["boosting", "c50", "hhcart", "model_tree", "sassc", "tors_forest"])
def test_typical_values_are_estimated_for_every_kind_of_stored_model(name):
    model = from_json(gzip.decompress((FOLDER / "1" / f"{name}.json.gz").read_bytes()))
    estimates = {model.schema.features[index].name: values for index, values in typical_of(model).items()}
    assert len(estimates) == len(model.used_features)
    assert all(abs(hour - 17) <= 3 for hour in estimates["hour of placed"])
    assert all(5 < amount < 70 for amount in estimates.get("amount", ()))
