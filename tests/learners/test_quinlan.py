"""ID3, C4.5 and C5.0, beyond their agreement with the originals."""

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.explain.rules import list_rules
from plaintree.model.document import from_json, to_json
from tests.support import answers, fit_rows, predictions, records

PORTS = records(port=["Bari"] * 30 + ["Cork"] * 20 + ["Oslo"] * 10, y=["late"] * 30 + ["early"] * 20 + ["due"] * 10)


@pytest.mark.parametrize("algorithm", ["id3", "c45", "c50"])
def test_a_row_without_the_value_is_shared_among_all_branches(algorithm):
    model = fit_rows(PORTS, algorithm=algorithm)
    assert [rule.conditions[0].text for rule in list_rules(model).rules] == [
        f"port is {name}" for name in ("Bari", "Cork", "Oslo")
    ]
    (answer,) = answers(model, [{"port": None}])
    assert answer["probabilities"] == pytest.approx({"late": 1 / 2, "early": 1 / 3, "due": 1 / 6})
    assert (answer["rule"], answer["reason"]) == (None, "port is missing, so several rules share the row")


@pytest.mark.parametrize(("absent", "empty_rules"), [(3, 3), (40, 1)])
def test_a_label_without_rows_gets_the_answer_of_the_split_above(absent, empty_rules):
    rows = [row | {"sea": "yes"} for row in PORTS] * 4
    rows += [row | {"sea": "no", "y": "never"} for row in PORTS] * 4
    rows += [{"sea": "no", "port": f"lake {i}", "y": "never"} for i in range(absent)]
    model = fit_rows(rows, algorithm="c45")
    (answer,) = answers(model, [{"sea": "yes", "port": "lake 1"}])
    assert answer["probabilities"] == pytest.approx({"late": 1 / 2, "early": 1 / 3, "due": 1 / 6, "never": 0})
    assert sum(not rule.support for rule in list_rules(model).rules) == empty_rules
    assert "A rule with no rows" in " ".join(list_rules(model).notes)
    assert model.size.leaves == 4


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_unit_does_not_hide_a_cut(unit):
    rows = records(x=np.arange(60) * unit, y=["a"] * 25 + ["b"] * 35)
    assert predictions(fit_rows(rows, algorithm="c45"), rows) == [row["y"] for row in rows]


@pytest.mark.parametrize("n_labels", [6, 300])
def test_c50_groups_labels(n_labels):
    codes = np.arange(3000) % n_labels
    rows = records(x=[f"port {code}" for code in codes], y=np.array(list("abc"))[codes % 3])
    model = fit_rows(rows, algorithm="c50")
    assert (model.size.leaves, model.size.depth) == (3, 1)
    assert predictions(model, rows) == [row["y"] for row in rows]
    assert fit_rows(rows, algorithm="c50", params={"group_labels": False}).size.leaves == n_labels


def test_costs_shape_the_tree_but_not_its_probabilities():
    rows = [{"x": i % 100, "y": "fraud" if i % 100 >= 90 and i // 100 % 5 == 0 else "ok"} for i in range(3000)]
    assert fit_rows(rows, algorithm="c50").size.leaves == 1
    low, high = answers(fit_rows(rows, algorithm="c50", costs={"fraud": {"ok": 20}}), [{"x": 10}, {"x": 95}])
    assert (low["prediction"], high["prediction"]) == ("ok", "fraud")
    assert high["probabilities"]["fraud"] == pytest.approx(0.2)


def slanted(count, seed):
    x = np.random.default_rng(seed).normal(size=(6, count))
    return records(**{f"x{i}": column for i, column in enumerate(x)}, y=np.where(x[:3].sum(axis=0) > 0, "up", "down"))


def test_c50_weights_are_relative():
    rows = [row | {"w": 1 + i % 3, "tiny": (1 + i % 3) / 1024} for i, row in enumerate(slanted(300, 0))]
    whole, tiny = (fit_rows(rows, algorithm="c50", features=["x0", "x1"], weight=name) for name in ("w", "tiny"))
    assert whole.size.leaves > 1
    assert answers(whole, rows) == answers(tiny, rows)


def test_boosting_beats_one_tree():
    new = slanted(1000, 1)
    models = [fit_rows(slanted(600, 0), algorithm="c50", params={"trials": trials}) for trials in (1, 10)]
    actual = [row["y"] for row in new]
    one, ten = (np.mean(np.not_equal(predictions(from_json(to_json(model)), new), actual)) for model in models)
    assert models[1].size.trees == 10
    assert ten < 0.8 * one


def test_winnowing_drops_noise_and_keeps_signal():
    model = fit_rows(slanted(1000, 0), algorithm="c50", params={"winnow": True})
    assert set() < set(model.details["winnowed"]) <= {"x3", "x4", "x5"}
    assert not set(model.details["winnowed"]) & set(model.used_columns)


@pytest.mark.parametrize("winnow", [False, True])
def test_near_copies_of_the_features_do_not_stunt_a_small_tables_tree(winnow):
    rows = slanted(300, 0)
    copied = [row | {f"{name}_{i}": row[name] + i for name in row if name != "y" for i in range(1, 30)} for row in rows]
    plain, wide = (fit_rows(own, algorithm="c50", params={"winnow": winnow}) for own in (rows, copied))
    assert predictions(wide, copied) == predictions(plain, rows)


@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("c45", {"prune": False, "confidence": 0.1}),
        ("c50", {"prune": False, "global_pruning": False}),
        ("forest", {"base_learner": "c50", "trials": 3}),
    ],
)
def test_a_setting_without_effect_is_refused(algorithm, params):
    with pytest.raises(InputError, match="would have no effect"):
        fit_rows(PORTS, algorithm=algorithm, params=params)
