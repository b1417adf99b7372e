import numpy as np
import pytest
from sklearn import metrics

from plaintree.assess.estimates import weighted_mean, wilson_interval
from plaintree.assess.evaluation import EvaluationSpec
from plaintree.assess.ranking import Ranking
from plaintree.errors import InputError
from plaintree.explain.report import evaluate, report
from plaintree.model.document import from_json, to_json
from plaintree.table.table import from_records
from tests.assess.support import VALIDATED, claims
from tests.support import answers, fit_mixed, fit_rows, mixed_rows, records


def codes(model):
    return {warning.code for warning in model.warnings}


def test_ranking_metrics_are_scikit_learns_with_ties_and_weights():
    rng = np.random.default_rng(0)
    scores, weights = rng.random(500).round(1), rng.integers(1, 4, 500).astype(float)
    actual = rng.random(500) < scores / 2
    ranking, given = Ranking(actual, scores, weights), {"sample_weight": weights}
    assert ranking.auc().value == pytest.approx(metrics.roc_auc_score(actual, scores, **given))
    assert ranking.average_precision().value == pytest.approx(metrics.average_precision_score(actual, scores, **given))
    roc = [(point.false_positive_rate, point.true_positive_rate) for point in ranking.curves("yes", None).roc]
    peer = metrics.roc_curve(actual, scores, drop_intermediate=False, **given)[:2]
    assert np.array(roc) == pytest.approx(np.column_stack(peer)[1:])


def test_rows_that_tie_at_the_edge_of_the_top_k_count_in_proportion():
    ranking = Ranking(np.array([1, 1, 0, 0, 0, 1], bool), np.array([0.9, 0.5, 0.5, 0.5, 0.5, 0.1]), np.ones(6))
    assert [of.value for of in ranking.within_top(3)] == pytest.approx([1.5 / 3, 1.5 / 3])


def test_intervals_hold_the_true_value_about_19_times_in_20():
    def estimates(count, seed):
        rng = np.random.default_rng(seed)
        scores = rng.random(count)
        ranking = Ranking(rng.random(count) < 0.6 * scores**3, scores, np.ones(count))
        measured = [ranking.auc(), ranking.average_precision(), ranking.within_top(count // 10)[0]]
        return [of.estimate(None) for of in measured]

    truths = estimates(300_000, 0)
    held = [
        [of.low <= true.value <= of.high for of, true in zip(estimates(600, seed), truths, strict=True)]
        for seed in range(1, 301)
    ]
    assert np.mean(held, axis=0) == pytest.approx([0.95] * 3, abs=0.035)
    assert (wilson_interval(0, 10).low, wilson_interval(0, 10).high) == pytest.approx((0, 0.2775), abs=1e-4)


def test_copies_within_a_group_do_not_narrow_an_interval():
    values, groups = np.random.default_rng(0).normal(size=50), np.repeat(np.arange(50), 8)
    error = weighted_mean(values[groups], np.ones(400)).standard_error(groups)
    assert error == pytest.approx(values.std(ddof=1) / np.sqrt(50))


def test_rules_are_in_sample_unless_rows_were_set_aside():
    rows = claims(2000, 0)
    folded, aside = (report(fit_rows(rows, validation=how)) for how in ({}, {"holdout": 0.25}))
    assert {(rule.in_sample, rule.outcomes[0].observed.low) for rule in folded.rules} == {(True, None)}
    assert all(rule.outcomes[0].observed.value == pytest.approx(rule.outcomes[0].predicted) for rule in folded.rules)
    assert (aside.scheme, aside.rows, aside.positive) == ("a stratified hold-out of 25%", 500, "fraud")
    assert [sum(rule.support for rule in aside.rules), sum(rule.rows for rule in aside.rules)] == [1500, 500]
    seen = [rule.outcomes[0].observed for rule in aside.rules if not rule.in_sample]
    assert len(seen) > 1
    assert all(of.low <= of.value < of.high for of in seen)


def test_a_new_table_is_scored_as_its_predictions_would_be():
    model, fresh = fit_rows(claims(2000, 0)), claims(700, 1)
    actual = np.array([row["y"] == "fraud" for row in fresh])
    scores = np.array([answer["probabilities"]["fraud"] for answer in answers(model, fresh)])
    found = evaluate(model, from_records([*fresh, {"x": 1, "y": None}]), EvaluationSpec(top_k=700))
    assert found.metrics["auc"].value == pytest.approx(metrics.roc_auc_score(actual, scores))
    assert found.metrics["average_precision"].value == pytest.approx(metrics.average_precision_score(actual, scores))
    assert [found.metrics[name].value for name in ("precision_at_k", "recall_at_k")] == pytest.approx(
        [actual.mean(), 1]
    )
    assert (found.rows, [warning.code for warning in found.warnings]) == (700, ["missing_target"])
    with pytest.raises(InputError, match="Row 1, field y"):
        evaluate(model, from_records([fresh[0], {"x": 1, "y": "other"}]))


@pytest.mark.parametrize("target", ["score", "late", "grade", ["score", "spend"], ["late", "large"]])
def test_every_kind_of_target_has_a_report_that_survives_export(target):
    model = fit_mixed(mixed_rows(600, 0), target, **VALIDATED)
    found = report(from_json(to_json(model)))
    assert found == report(model)
    assert 0 < found.metrics["skill"].low < model.metrics.skill < found.metrics["skill"].high
    assert all(part.residuals or part.curves for part in (found.targets or {"": found}).values())
    assert [step.leaves for step in found.pruning if step.chosen] == [len(found.rules)]
    assert evaluate(model, from_records(mixed_rows(100, 1))).metrics["skill"].value > 0


@pytest.mark.parametrize(
    ("labels", "positive"), [(("no", "yes"), "yes"), ((False, True), True), ((0, 1), 1), (("a", "b"), "a")]
)
def test_the_positive_class_means_yes_or_is_the_rarer(labels, positive):
    assert fit_rows([{"x": i, "y": labels[i > 5]} for i in range(20)]).assessment.positive == positive


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"positive": "frod"}, "the classes are"),
        ({"target": "x", "positive": 1}, "only to one target of classes"),
        ({"target": "x", "top_k": 5, **VALIDATED}, "needs a target of classes"),
        ({"top_k": 5}, "needs validation"),
        ({"validation": {"holdout": 0.001}}, "No rows can be held out"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        fit_rows(claims(50, 0), **fields)


def test_a_document_whose_positive_class_is_none_of_its_classes_is_refused():
    with pytest.raises(InputError, match="positive class"):
        from_json(to_json(fit_rows(claims(50, 0))).replace(b'"positive":"fraud"', b'"positive":"other"'))


def test_warnings_name_a_giveaway_thin_rules_and_a_rare_class():
    rows = claims(1000, 0)
    assert codes(fit_rows(rows, **VALIDATED)) == set()
    for fee, finding in ((0, "'refund' differs from its usual value"), (0.001, "'refund' alone gives 'y' away")):
        refunds = [{"refund": row["x"] * (row["y"] == "fraud") - fee * at / 1000} for at, row in enumerate(rows)]
        [warning] = fit_rows([row | refund for row, refund in zip(rows, refunds, strict=True)]).warnings
        assert (warning.code, finding in warning.message) == ("leakage", True)
    assert "thin_rules" in codes(fit_rows(rows, params={"cp": 0, "min_samples_leaf": 2}))
    assert "rare_class" in codes(fit_rows([*rows, *[rows[0] | {"y": "other"}] * 3], **VALIDATED))


@pytest.mark.parametrize(("vessels", "grouped"), [(np.arange(600) % 40, ""), (np.arange(600) // 3, "vessel")])
def test_vessels_that_keep_returning_do_not_empty_a_split_in_time(vessels, grouped):
    x = np.random.default_rng(0).random(600)
    rows = records(vessel=[f"V{code}" for code in vessels], day=np.arange(600), x=x, y=3 * x)
    found = fit_rows(rows, validation={"time": "day"}).metrics
    assert (found.folds, found.skill > 0.8) == (5, True)
    together = f", keeping each {grouped} together" if grouped else ""
    assert found.scheme.startswith(f"5 folds forward in day{together}, trained on ")
