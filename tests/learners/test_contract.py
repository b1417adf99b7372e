"""What holds of every learner in the registry."""

import gc
import weakref

import numpy as np
import pytest

from plaintree.errors import InputError
from plaintree.explain.importance import importance
from plaintree.explain.rules import list_nodes, list_rules
from plaintree.fitting import FitSpec, check
from plaintree.learners.registry import LEARNERS
from plaintree.model.document import from_json, to_json
from plaintree.model.page import read_page
from plaintree.parallel import limit_threads
from plaintree.predict.engine import Engine
from plaintree.table.schema import label_text
from plaintree.table.table import from_records
from tests.reader import calculate, rules_that_hold
from tests.support import MIXED_FEATURES, answers, fit_mixed, fit_rows, mixed_rows, predictions, records

TARGETS = {
    "two classes": ("late", "classes"),
    "three classes": ("grade", "classes"),
    "a number": ("score", "numbers"),
    "two numbers": (["score", "spend"], "numbers"),
    "two flags": (["late", "large"], "flags"),
}
TRAIN, NEW = mixed_rows(300, seed=1), mixed_rows(120, seed=2)


def can_fit(learner, target, kind):
    return kind in learner.targets and (learner.several_targets or isinstance(target, str))


def quick(algorithm):
    limits = {"n_trees": 12, "max_terms": 4}
    return {name: limit for name, limit in limits.items() if name in LEARNERS[algorithm].settings.model_fields}


SETUPS = {name: (name, quick(name)) for name in LEARNERS} | {"auto at its defaults": ("auto", {})}
CASES = {
    f"{setup}, {title}": (name, params, target, can_fit(LEARNERS[name], target, kind))
    for setup, (name, params) in SETUPS.items()
    for title, (target, kind) in TARGETS.items()
}


def fit_case(case, **fields):
    algorithm, params, target, _ = CASES[case]
    return fit_mixed(TRAIN, target, algorithm=algorithm, params=params, seed=3, **fields)


@pytest.fixture(scope="module", params=[case for case, (*_, able) in CASES.items() if able])
def case(request):
    return request.param


@pytest.fixture(scope="module")
def model(case):
    return fit_case(case)


def test_it_learns_something(model):
    name = model.schema.target.names[0]
    predicted = [answer["prediction"] for answer in answers(model, NEW)]
    predicted = [value[name] if isinstance(value, dict) else value for value in predicted]
    actual = [row[name] for row in NEW]
    if model.schema.target.kind == "numbers":
        assert np.mean(np.subtract(predicted, actual) ** 2) < 0.95 * np.var(actual)
    else:
        assert np.mean(np.equal(predicted, actual)) > max(map(actual.count, set(actual))) / len(actual)
    assert sum(feature.importance for feature in importance(model)) == pytest.approx(1)


def test_storing_and_loading_changes_nothing(model):
    loaded = from_json(to_json(model))
    assert to_json(loaded) == to_json(model)
    assert answers(loaded, NEW, explain=True) == answers(model, NEW, explain=True)


def test_one_row_equals_the_batch(model):
    assert [answers(model, [row])[0] for row in NEW[:25]] == answers(model, NEW)[:25]


def test_reasons_change_no_digit_of_the_outputs(model):
    engine = Engine(model)
    assert (engine.predict(NEW, contributions=True).outputs == engine.predict(NEW).outputs).all()


def test_the_seed_fixes_the_model_at_any_thread_count(case, model):
    for threads in (1, 3):
        with limit_threads(threads):
            assert to_json(fit_case(case)) == to_json(model)


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_a_folds_copy_of_the_table_is_freed_as_soon_as_its_model_is_made(algorithm):
    spec = FitSpec(target="late", features=MIXED_FEATURES, algorithm=algorithm, params=quick(algorithm))
    dataset = check(from_records(TRAIN), spec)
    pipeline, part = spec.pipeline(dataset, seed=0), dataset.subset(np.arange(200))
    cells = weakref.ref(part.x.base)
    gc.disable()
    try:
        model, part = pipeline.refit(part), None
        assert model.trees
        assert cells() is None
    finally:
        gc.enable()


def test_the_rules_read_independently_give_the_served_predictions(model):
    if len(model.joins) > 1:
        assert len(rules_that_hold(list_rules(model).model_dump(), NEW[0])) == len(model.joins)
        return
    if len(model.trees) > 1:
        with pytest.raises(InputError, match="no single set of rules"):
            list_rules(model)
        return
    listing, read = list_rules(model).model_dump(), 0
    for row, answer in zip(NEW, answers(model, NEW), strict=True):
        holding = rules_that_hold(listing, row)
        assert len(holding) <= 1
        for rule in holding:  # No rule holds where the listing says that surrogates decide or the row is shared.
            read += 1
            assert (rule["id"], rule["support"]) == (answer["rule"], answer["support"])
            served = answer["prediction"], answer.get("probabilities")
            if rule["formula"]:
                numbers = served[1] or served[0]
                expected = numbers if isinstance(numbers, dict) else {model.schema.target.names[0]: numbers}
                assert calculate(listing, rule, row) == pytest.approx(expected)
            else:
                assert (rule["prediction"], rule["probabilities"]) == served
    assert read >= len(NEW) / 2


def test_the_size_is_that_of_the_listing(model):
    if len(model.trees) == 1:
        nodes = list_nodes(model).nodes
        assert model.size.leaves == sum(not node.children and node.weight > 0 for node in nodes)
        terms = sum(len(node.formula) for node in nodes)
        if model.has_lines:  # Each entry but a line's first is a term, unless it repeats the amount before it.
            lines = read_page(model).lines
            steps = [np.diff(line.amounts, axis=0).any(axis=1).sum() + len(line.groups[1:]) for line in lines]
            terms = sum(max(count, 1) for count in steps)
        assert model.size.terms == sum(len(node.features) for node in nodes) + terms
    assert model.size.trees == len(model.trees)


def test_contributions_add_up_to_the_prediction(model):
    target = model.schema.target
    for answer in answers(model, NEW, explain=True):
        for name in target.names:
            part = {
                key: answer[key][name] if len(target.names) > 1 else answer[key]
                for key in ("prediction", "probabilities", "baseline", "contributions")
                if key in answer
            }
            served = part["probabilities"][label_text(part["prediction"])] if target.classes else part["prediction"]
            assert part["baseline"] + sum(part["contributions"].values()) == pytest.approx(served, abs=1e-9)
        assert answer["reason"]


@pytest.mark.parametrize("refused", [case for case, (*_, able) in CASES.items() if not able])
def test_a_task_that_a_learner_cannot_do_is_refused(refused):
    with pytest.raises(InputError, match="cannot predict"):
        fit_case(refused)


def tasks(algorithm):
    names = {"classes": "classification", "numbers": "regression"}
    return [task for kind, task in names.items() if kind in LEARNERS[algorithm].targets]


TASKS = [(algorithm, task) for algorithm in LEARNERS for task in tasks(algorithm)]


@pytest.mark.parametrize(("algorithm", "task"), TASKS)
def test_weights_are_used(algorithm, task):
    rows = records(x=["a", "b"] * 60, y=[0, 0, 1, 1] * 30, w=[1, 1, 9, 9] * 30)
    model = fit_rows(rows, algorithm=algorithm, task=task, weight="w", params=quick(algorithm))
    (answer,) = answers(model, rows[:1])
    mean = answer["probabilities"]["1"] if task == "classification" else answer["prediction"]
    assert mean == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("algorithm", [algorithm for algorithm, task in TASKS if task == "classification"])
def test_costs_are_used(algorithm):
    rows = records(x=["a", "b"] * 60, y=(["ok"] * 8 + ["fraud"] * 2) * 12)
    model = fit_rows(rows, algorithm=algorithm, costs={"fraud": {"ok": 50}}, params=quick(algorithm))
    assert predictions(model, rows[:1]) == ["fraud"]


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_another_learners_setting_is_refused(algorithm):
    name = "learning_rate" if algorithm != "boosting" else "cp"
    with pytest.raises(InputError, match=f"no setting {name}"):
        fit_mixed(TRAIN, "late", algorithm=algorithm, params={name: 0.1})


SIGNAL = np.arange(60) % 6
AWKWARD = {
    "a constant column": records(x=SIGNAL, flat=[7] * 60, y=SIGNAL // 3),
    "only constant columns": records(flat=[7] * 60, label=["a"] * 60, y=SIGNAL // 3),
    "an all-missing column": records(x=SIGNAL, gone=[None] * 60, y=SIGNAL // 3),
    "a column known once": records(x=SIGNAL, gone=[1.5] + [None] * 59, y=SIGNAL // 3),
    "a label seen once": records(x=["rare"] + ["a", "b"] * 30, y=[1] + [0, 1] * 30),
    "a class seen once": records(x=SIGNAL, y=[2, *(SIGNAL // 3)[1:].tolist()]),
    "a constant target": records(x=SIGNAL, y=[4] * 60),
    "two rows": records(x=[1.5, 2.5], y=[0, 1]),
    "huge and tiny numbers": records(x=(SIGNAL - 2.5) * 1e300, z=SIGNAL * 1e-300, y=SIGNAL // 3),
}
REFUSED = {("classification", "a constant target"): "has only the class 4"}
"""Every other pair of a task and an awkward table must give a model."""
UNLEARNABLE = {"only constant columns", "two rows"}
UNLEARNED = {("odt", "huge and tiny numbers"), ("butia", "huge and tiny numbers")}
"""A known limit: these fit such numbers, but find no split in them."""


@pytest.mark.system
@pytest.mark.parametrize("table", AWKWARD)
@pytest.mark.parametrize(("algorithm", "task"), TASKS)
def test_an_awkward_table_is_fitted_unless_listed_as_refused(algorithm, task, table):
    rows = AWKWARD[table]
    request = {"algorithm": algorithm, "task": task, "params": quick(algorithm), "validation": {"folds": 2}}
    if (task, table) in REFUSED:
        with pytest.raises(InputError, match=REFUSED[task, table]):
            fit_rows(rows, **request)
        return
    served = answers(from_json(to_json(fit_rows(rows, **request))), rows, explain=True)
    assert np.isfinite([[answer["prediction"], answer["baseline"]] for answer in served]).all()
    if table not in UNLEARNABLE and (algorithm, table) not in UNLEARNED:
        misses = sum(abs(answer["prediction"] - row["y"]) >= 0.4 for answer, row in zip(served, rows, strict=True))
        assert misses <= 1  # The row whose label or class is seen once.
