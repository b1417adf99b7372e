import pytest

from plaintree.explain.importance import importance
from plaintree.explain.rules import list_rules
from tests.support import answers, fit_rows, records


def premises(model):
    return [" and ".join(condition.text for condition in rule.conditions) for rule in list_rules(model).rules]


def test_a_rule_merges_its_conditions_and_gives_outcome_and_support():
    rows = records(age=[10, 30, 40, 50] * 20, y=["no", "yes", "no", "no"] * 20)
    rule = list_rules(fit_rows(rows)).rules[1]
    assert rule.text == "If 20 < age <= 35, then y is yes (100%) [20 rows]"
    assert (rule.conclusion, rule.step) == ("y is yes (100%)", None)
    assert (rule.id, rule.support, rule.share, rule.probabilities) == (2, 20, 0.25, {"no": 0, "yes": 1})


def test_a_rule_of_nested_dichotomies_names_its_step():
    rules = list_rules(fit_rows(records(x=[1, 2, 3] * 30, y=list("abc") * 30), algorithm="sassc")).rules
    assert {rule.step for rule in rules} == {1, 2}
    for rule in rules:
        assert rule.text.startswith(f"Step {rule.step}, {' against '.join(rule.probabilities)}. ")
        assert f", then {rule.conclusion} [" in rule.text


def test_the_listing_says_where_missing_values_go_even_if_training_had_none():
    model = fit_rows(records(age=[10, 30, 40] * 20, y=list("abb") * 20))
    assert [rule.missing for rule in list_rules(model).rules] == [None, "Its conditions also hold for a missing age."]
    (answer,) = answers(model, [{"age": None}])
    assert (answer["rule"], answer["reason"]) == (2, "age is missing")


def test_labels_are_listed_the_shorter_way_and_quoted_where_they_could_mislead():
    rows = records(port=["a", "b", "c", "d", "Trinidad and Tobago", "missing"] * 20, y=list("xxxxyy") * 20)
    listed = '{"Trinidad and Tobago", "missing"}'
    assert premises(fit_rows(rows)) == [f"port is none of {listed}", f"port is one of {listed}"]


def test_a_reason_names_the_rows_label_in_place_of_a_long_list():
    rows = [{"port": f"p{i % 20}", "y": "ab"[i % 2]} for i in range(400)]
    assert answers(fit_rows(rows), [{"port": "p7"}])[0]["reason"] == "port is p7 (one of 10 labels)"


def test_ordinals_read_in_their_levels():
    levels = ["XS", "S", "M", "L", "XL", "XXL"]
    model = fit_rows(
        records(size=levels * 20, y=list("abbcdd") * 20), columns={"size": {"type": "ordinal", "levels": levels}}
    )
    assert premises(model) == ["size is XS", "S <= size <= M", "size is L", "size >= XL"]


def test_datetimes_read_as_hours_and_dates_in_a_stated_zone():
    stamps = [f"2026-03-{day:02}T{hour:02}:30:00Z" for day in range(1, 21) for hour in range(24)]
    model = fit_rows([{"at": at, "y": at[11:13] < "06" and at > "2026-03-11"} for at in stamps])
    assert "hour of at (UTC) <= 5 and date of at > 2026-03-10" in premises(model)
    assert "at is read in the time zone UTC." in list_rules(model).notes


def test_importance_is_each_features_share_of_the_gain():
    rows = records(a=[0, 0, 1, 1] * 20, b=[0, 1, 0, 1] * 20, y=[0.5, 1.5, 3.5, 4.5] * 20)
    assert {entry.feature: entry.importance for entry in importance(fit_rows(rows))} == pytest.approx(
        {"a": 0.9, "b": 0.1}
    )


def test_an_explained_answer_has_its_path_and_contributions():
    rows = records(a=[0, 0, 1, 1] * 20, b=[0, 1, 0, 1] * 20, y=[0.5, 1.5, 3.5, 4.5] * 20)
    (answer,) = answers(fit_rows(rows), [{"a": 1, "b": 0}], explain=True)
    assert answer["path"] == [{"node": 0, "text": "a > 0.5"}, {"node": 2, "text": "b <= 0.5"}]
    assert (answer["baseline"], answer["contributions"]) == (2.5, {"a": 1.5, "b": -0.5})
