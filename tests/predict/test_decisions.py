from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.explain.preview import preview, preview_on_table
from plaintree.fitted import FittedModel
from plaintree.predict.policy import Policy
from plaintree.table.table import from_records
from tests.assess.support import VALIDATED, claims
from tests.predict.support import ALLOW, BY_HAND, decide, decider
from tests.support import UNPRUNED, fit_mixed, fit_rows, mixed_rows, records

ROWS = claims(3000, 0)
BY_COSTS = {
    "amount": "sum",
    "bands": [ALLOW, {"name": "review", "cost": 20, "catches": 0.9}, {"name": "block", "false_alarm_cost": 300}],
}


@pytest.fixture(scope="module")
def model():
    return fit_rows(ROWS, params={"cp": 0, "max_depth": 5})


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
    for band in preview(decider(model, policy)).bands:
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


def payments(count, seed):
    """Larger amounts are likelier to be fraud, so the amounts of high scores are not those of all rows."""
    rng = np.random.default_rng(seed)
    amount, x = rng.lognormal(4, 1, count).round(2), rng.random(count)
    fraud = rng.random(count) < 1 / (1 + np.exp(8 - 4 * x - 0.7 * np.log(amount)))
    return records(sum=amount, x=x, y=fraud)


def with_capacity(capacity):
    allow, review, block = BY_COSTS["bands"]
    return BY_COSTS | {"bands": [allow, review | {"cost": 5, "capacity": capacity}, block]}


@pytest.fixture(scope="module")
def paying():
    return fit_rows(payments(10_000, 0), params={"cp": 0, "max_depth": 5}, **VALIDATED)


@pytest.mark.parametrize("capacity", [0.02, 0.1])
def test_by_costs_a_capacity_is_filled_with_the_rows_where_the_band_saves_most(paying, capacity):
    rows = payments(10_000, 1)
    found = decide(paying, with_capacity(capacity), rows)
    score, amount = np.array([(answer["score"], row["sum"]) for answer, row in zip(found, rows, strict=True)]).T
    savings = np.minimum(score * amount, 300 * (1 - score)) - (5 + 0.1 * score * amount)
    reviewed = np.array([answer["decision"] == "review" for answer in found])
    assert (savings > 0).mean() > 2 * capacity
    assert reviewed.mean() == pytest.approx(capacity, rel=0.2)
    assert savings[reviewed].min() > savings[~reviewed].max()
    assert preview(decider(paying, with_capacity(capacity))).bands[1].share <= capacity


def test_a_capacity_holds_whatever_the_size_of_an_amount_that_the_model_never_saw(model):
    policy, rows = with_capacity(0.1), [row | {"sum": 200} for row in ROWS]
    assert 0 < sum(answer["decision"] == "review" for answer in decide(model, policy, rows)) <= 0.1 * len(rows)
    assert "unknown_amount" in [warning.code for warning in preview(decider(model, policy), 200).warnings]


def test_two_bands_by_costs_both_stay_within_their_capacities(model):
    review, block = {"name": "review", "cost": 1, "catches": 0.8}, {"name": "block", "false_alarm_cost": 10}
    policy = {"miss_cost": 100, "bands": [ALLOW, review | {"capacity": 0.3}, block | {"capacity": 0.1}]}
    counts = Counter(answer["decision"] for answer in decide(model, policy, ROWS))
    assert 0.15 < counts["review"] / len(ROWS) <= 0.3
    assert 0.03 < counts["block"] / len(ROWS) <= 0.1


def test_the_preview_of_an_overfitted_tree_promises_what_later_rows_give():
    def noisy(seed):
        return claims(4000, seed, peak=0.2)

    tree = fit_rows(noisy(0), params=UNPRUNED | {"min_samples_leaf": 5}, **VALIDATED)
    deciding = decider(tree, {"bands": [ALLOW, {"name": "review", "capacity": 0.08}]})
    promised, seen, later = preview(deciding), *(preview_on_table(deciding, from_records(noisy(n))) for n in (0, 1))
    assert not promised.in_sample
    assert seen.bands[1].precision > 2 * later.bands[1].precision
    assert promised.bands[1].precision == pytest.approx(later.bands[1].precision, abs=0.04)


def test_a_preview_on_a_table_counts_what_predictions_decide(paying):
    large = {"name": "large", "when": [{"field": "sum", "above": 500}], "then": "review"}
    policy, rows = BY_COSTS | {"overrides": [large]}, payments(1000, 2)
    table = from_records([*rows, rows[0] | {"sum": None}])
    result, pairs = (
        preview_on_table(decider(paying, policy), table),
        list(zip(rows, decide(paying, policy, rows), strict=True)),
    )
    for band in result.bands:
        own = [row for row, answer in pairs if answer["decision"] == band.name]
        frauds = [row["sum"] for row in own if row["y"]]
        assert (band.rows, band.precision) == (len(own), len(frauds) / len(own) if own else None)
        assert (band.amount, band.positive_amount) == pytest.approx((sum(row["sum"] for row in own), sum(frauds)))
    spent = [
        {"allow": row["y"] * row["sum"], "review": 20 + 0.1 * row["y"] * row["sum"], "block": 300 * (not row["y"])}[
            answer["decision"]
        ]
        for row, answer in pairs
    ]
    assert result.cost == pytest.approx(np.mean(spent))
    for band in result.bands:
        own = [cost for cost, (_, answer) in zip(spent, pairs, strict=True) if answer["decision"] == band.name]
        assert band.cost == pytest.approx(sum(own) / len(rows))
    assert result.overrides[0].rows == sum(row["sum"] > 500 for row in rows) > 0
    assert "refused_rows" in [warning.code for warning in result.warnings]
    unlabelled = preview_on_table(decider(paying, policy), from_records([{"sum": 900, "x": 0.5}]))
    assert [(band.share, band.precision) for band in unlabelled.bands] == [(0, None), (1, None), (0, None)]


def test_the_cost_from_held_out_scores_is_near_that_of_later_rows(paying):
    deciding = decider(paying, {"miss_cost": 200, "bands": BY_COSTS["bands"]})
    promised, later = preview(deciding), preview_on_table(deciding, from_records(payments(20_000, 3)))
    assert (promised.cost, promised.cost_if_all_pass) == pytest.approx((later.cost, later.cost_if_all_pass), rel=0.15)
    assert sum(band.cost for band in promised.bands) == pytest.approx(promised.cost)
    by_amount = decider(paying, BY_COSTS)
    assert (preview(by_amount).cost, preview(by_amount, 200).cost) == (None, promised.cost)


def test_segments_count_the_overrides(paying):
    rule = {"name": "staff", "when": [{"field": "staff", "one_of": [True]}], "then": "block"}
    rows = [row | {"staff": i % 2 == 0} for i, row in enumerate(payments(200, 3))]
    [breakdown] = FittedModel(paying).evaluate(rows, by="staff", policy=BY_HAND | {"overrides": [rule]}).breakdowns
    assert [segment.bands[1].share.value > 0.99 for segment in breakdown.segments] == [False, True]
