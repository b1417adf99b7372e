from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pytest
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.predict.policy import Decider, Policy, preview
from tests.assess.support import claims
from tests.support import answers, fit_mixed, fit_rows, mixed_rows

ROWS = claims(3000, 0)
ALLOW = {"name": "allow"}
BY_HAND = {"bands": [ALLOW, {"name": "block", "min_score": 0.5}]}
BY_COSTS = {
    "amount": "sum",
    "bands": [ALLOW, {"name": "review", "cost": 20, "catches": 0.9}, {"name": "block", "false_alarm_cost": 300}],
}


@pytest.fixture(scope="module")
def model():
    return fit_rows(ROWS, params={"cp": 0, "max_depth": 5})


def decide(model, policy, rows, **options):
    return answers(model, rows, decider=Decider(model, Policy.model_validate(policy)), **options)


def test_bands_by_hand_cut_the_served_probability(model):
    policy = {"bands": [ALLOW, {"name": "review", "min_score": 0.1}, {"name": "block", "min_score": 0.5}]}
    found = decide(model, policy, ROWS)
    for answer in found:
        score = answer["probabilities"]["fraud"]
        assert (answer["score"], answer["decision"]) == (
            score,
            ["allow", "review", "block"][(score >= 0.1) + (score >= 0.5)],
        )
    assert len({answer["decision"] for answer in found}) == 3


def test_a_band_stays_within_its_capacity_as_the_preview_says(model):
    policy = {"bands": [ALLOW, {"name": "review", "capacity": 0.2}, {"name": "block", "min_score": 0.6}]}
    found = decide(model, policy, ROWS)
    decisions = [answer["decision"] for answer in found]
    counts = Counter(decisions)
    caught = Counter(decision for decision, row in zip(decisions, ROWS, strict=True) if row["y"] == "fraud")
    assert counts["review"] / len(ROWS) <= 0.2
    passed = Counter(answer["score"] for answer in found if answer["decision"] == "allow")
    assert (counts["review"] + passed[max(passed)]) / len(ROWS) > 0.2
    for band in preview(Policy.model_validate(policy), model)[0]:
        assert (band.share, band.precision) == pytest.approx(
            (counts[band.name] / len(ROWS), caught[band.name] / counts[band.name])
        )


def test_by_costs_a_miss_costs_the_rows_amount(model):
    rows = [row | {"sum": 10 ** (i % 5)} for i, row in enumerate(ROWS[:300])]
    found = decide(model, BY_COSTS, rows)
    for row, answer in zip(rows, found, strict=True):
        loss = answer["score"] * row["sum"]
        costs = {"allow": loss, "review": 20 + 0.1 * loss, "block": 300 * (1 - answer["score"])}
        assert answer["decision"] == min(costs, key=costs.get)
    assert len({answer["decision"] for answer in found}) == 3


def test_a_row_without_its_amount_is_an_error(model):
    rows = [ROWS[0] | {"sum": "12.5"}, ROWS[0] | {"sum": None}, ROWS[0]]
    with pytest.raises(InputError, match="Row 1, field sum"):
        decide(model, BY_COSTS, rows)
    assert ["decision" in answer for answer in decide(model, BY_COSTS, rows, skip_errors=True)] == [True, False, False]


@pytest.mark.parametrize(("algorithm", "params"), [("cart", {"cp": 0}), ("boosting", {"n_trees": 20})])
def test_reason_codes_rank_what_raised_the_score(algorithm, params):
    rows = mixed_rows(500, 0)
    policy = {"bands": [ALLOW, {"name": "review", "min_score": 0.5}], "reason_codes": {"amount": "R01"}}
    found = decide(fit_mixed(rows, "late", algorithm=algorithm, params=params), policy, rows, explain=True)
    for answer in found:
        sign = 1 if answer["prediction"] == "yes" else -1
        raised = sorted(
            ((sign * size, name) for name, size in answer["contributions"].items() if sign * size > 1e-9), reverse=True
        )[:4]
        assert [of["code"] for of in answer["reason_codes"]] == [name.replace("amount", "R01") for _, name in raised]
        assert np.allclose([of["effect"] for of in answer["reason_codes"]], [size for size, _ in raised])
    assert max(len(answer["reason_codes"]) for answer in found) >= 3


@pytest.mark.parametrize(
    ("bands", "cause"),
    [
        ([{"name": "a"}], "either `min_score` or `capacity`"),
        ([{"name": "allow", "min_score": 0.5}], "a name of its own"),
        ([{"name": "a", "cost": 5}], "need `miss_cost`"),
        ([{"name": "a", "min_score": 0.5}, {"name": "b", "min_score": 0.2}], "must rise"),
    ],
)
def test_a_policy_that_contradicts_itself_is_refused(bands, cause):
    with pytest.raises(ValidationError, match=cause):
        Policy.model_validate({"bands": [ALLOW, *bands]})


def test_a_reason_names_only_the_parts_of_a_datetime_that_raised_the_score():
    moments = [datetime(2024, 1, 1) + timedelta(hours=7 * i) for i in range(600)]
    rows = [{"at": at.isoformat(), "y": at.hour < 4 or at.weekday() == 6} for at in moments]
    monday_night, sunday_noon = decide(
        fit_rows(rows), BY_HAND, [{"at": "2024-02-05T02:00"}, {"at": "2024-02-04T12:00"}]
    )
    assert [reason["text"] for reason in monday_night["reason_codes"]] == ["hour of at is 2"]
    assert [reason["text"] for reason in sunday_noon["reason_codes"]] == ["weekday of at is Sunday"]


@pytest.mark.parametrize(("target", "cause"), [("grade", "`positive`"), ("score", "one target of classes")])
def test_a_policy_needs_a_positive_class(target, cause):
    with pytest.raises(InputError, match=cause):
        decide(fit_mixed(mixed_rows(100, 0), target), BY_COSTS, [])


def test_a_policy_does_not_guess_between_classes_that_are_about_equally_common():
    rows = [{"x": i, "y": "fraud" if i < 52 else "honest"} for i in range(100)]
    with pytest.raises(InputError, match="`positive`"):
        decide(fit_rows(rows), BY_HAND, rows)
    assert fit_rows(rows, validation={"folds": 2}).metrics.positive == "honest"
    flagged = [row | {"y": row["y"] == "fraud"} for row in rows]
    for model in (fit_rows(rows, positive="fraud"), fit_rows(flagged)):
        assert [answer["decision"] for answer in decide(model, BY_HAND, rows[::99])] == ["block", "allow"]
