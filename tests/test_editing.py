import numpy as np
import pytest

import plaintree
from plaintree.errors import InputError
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows, records

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")


def simulated(count, seed):
    """`twin` tells much of what `x` does, `bump` has a turn, and `a` matters only with `b`."""
    rng = np.random.default_rng(seed)
    x, bump, a, b = rng.normal(size=count), rng.uniform(0, 10, count), rng.random(count), rng.random(count)
    twin, job = 0.8 * x + 0.6 * rng.normal(size=count), rng.choice(["fixed", "part", "none"], count, p=[0.6, 0.2, 0.2])
    score = x + 0.7 * twin - 0.4 * np.abs(bump - 7) + (job == "part") + 3 * (a > 0.5) * (b > 0.5)
    score += rng.logistic(size=count) / 2
    columns = {"x": x, "twin": twin, "bump": bump, "a": a, "b": b}
    return records(
        **{name: own.round(2) for name, own in columns.items()},
        job=job,
        bad=np.where(score > 0.5, "yes", "no"),
        amount=100 * score,
        cost=50 * np.exp(score / 2),
    )


ROWS, NEW = simulated(1200, 0), simulated(10_000, 1)
FEATURES = ["x", "twin", "bump", "a", "b", "job"]


def fit(target="bad", **fields):
    return plaintree.fit(ROWS, target, progress=False, **{"features": FEATURES, "validation": {"folds": 0}} | fields)


@pytest.fixture(scope="module")
def model():
    return fit(validation={"folds": 3}, monotone={"x": "increasing"})


def edited(model, *edits, **options):
    """On a new table, which needs no fit."""
    return model.edit(list(edits), NEW[:2000], **options)


def entries(model):
    return {line.feature: {own.value: own.amounts[0] for own in line.entries} for line in model.page().lines}


def starts(model):
    return {rule.text: rule.start for rule in model.page().rules}


def test_only_what_is_asked_changes(model):
    new = edited(
        model,
        {"action": "drop", "line": "twin"},
        {"action": "set", "line": "job", "at": "part", "amount": 12},
        {"action": "set", "line": "job", "at": "missing", "amount": -7},
        {"action": "set", "rule": 1, "amount": -90},
        note="Asked for by compliance.",
    )
    new, expected = plaintree.load(new.to_json()), entries(model)
    del expected["twin"]
    expected["job"] |= {"part": "+12", "missing": "-7"}
    assert entries(new) == expected
    assert starts(new) == starts(model) | {model.page().rules[0].text: [-90]}
    assert "twin" not in new.columns
    assert "Edited by hand: Dropped the line twin." in str(new)
    assert "Reason: Asked for by compliance." in new.card()
    odds = [own["probabilities"] for own in new.predict([ROWS[0] | {"job": job} for job in ("fixed", "part")])]
    assert (odds[1]["yes"] / odds[1]["no"]) / (odds[0]["yes"] / odds[0]["no"]) == pytest.approx(2 ** (12 / 20))


def test_numbers_that_are_set_are_never_moved(model):
    knots = next(line.knots for line in model.page().lines if line.feature == "twin")
    lift = [{"action": "set", "line": "twin", "at": knot.at, "amount": knot.effect[0] + 400} for knot in knots]
    with pytest.raises(InputError, match=r"'twin' would be 0 at no value.* move the \+\d+ "):
        edited(model, *lift)
    first = edited(model, *lift[1:], {"action": "set", "rule": 1, "amount": -50})
    second = edited(first, {"action": "flatten", "line": "bump", "direction": "increasing"}, refit=True)
    for own in (first, second):
        kept = next(line.knots for line in own.page().lines if line.feature == "twin")
        assert [knot.effect[0] for knot in kept[1:]] == [edit["amount"] for edit in lift[1:]]
        assert own.page().rules[0].start == [-50]
    assert "Each line that was not edited is 0" in " ".join(second.page().notes)


@pytest.mark.parametrize("validation", [{"folds": 0}, {"holdout": 0.2}])
def test_a_table_with_training_rows_cannot_measure_an_edit(validation):
    model, drop = fit(features=["x", "twin", "bump", "job"], validation=validation), {"action": "drop", "line": "x"}
    for own in [model, *[plaintree.load(model.to_json())] * ("folds" in validation)]:
        with pytest.raises(InputError, match="would flatter it"):
            own.edit(drop, ROWS[5:])
        assert own.edit(drop, NEW[:1200]).edit({"action": "drop", "line": "job"}, NEW[:1200]).metrics
    with pytest.raises(InputError, match="holds 100 rows"):
        model.edit(drop, ROWS[:100] + NEW[:1000])


def test_an_edit_that_changes_nothing_has_the_same_page_and_scores(model):
    new = model.edit({"action": "set", "rule": 1, "amount": model.page().rules[0].start[0]}, refit=True)
    assert (entries(new), starts(new)) == (entries(model), starts(model))
    assert new.metrics.brier == pytest.approx(model.metrics.brier)


def test_the_scores_fall_as_they_do_on_new_rows(model):
    new = model.edit({"action": "drop", "line": "x"}, refit=True)
    real = [own.evaluate(NEW).metrics["brier"].value for own in (model, new)]
    assert real[1] > real[0] + 0.005
    assert new.metrics.brier - model.metrics.brier == pytest.approx(real[1] - real[0], abs=0.01)
    assert new.metrics.brier > new.evaluate(ROWS).metrics["brier"].value


def test_what_is_dropped_leaves_no_noise_in_the_scores():
    page, tree = (
        fit(features=["x", "twin", "bump", "job"], validation={"folds": 3}),
        fit(algorithm="cart", validation={"folds": 3}),
    )
    lines = [{"action": "drop", "line": line.feature} for line in page.page().lines if line.feature != "job"]
    rules = [{"action": "drop", "rule": rule.id} for rule in tree.page().rules[2:]]
    for new in (page.edit(lines), tree.edit(rules)):
        own = new.evaluate(ROWS).metrics  # So small a model gains next to nothing from having seen these rows.
        assert new.metrics.auc == pytest.approx(own["auc"].value, abs=0.02)
        assert own["brier"].value - 1e-9 <= new.metrics.brier < own["brier"].value + 0.005


@pytest.mark.parametrize("target", ["bad", "amount", "cost"])
def test_a_refit_lets_the_rest_make_up(target):
    model, drop = fit(target, features=["x", "twin", "job"]), {"action": "drop", "line": "x"}
    kept = {"action": "set", "line": "job", "at": "part", "amount": 2}
    plain, refitted = (edited(model, drop, kept, refit=refit) for refit in (False, True))
    assert refitted.metrics.skill > plain.metrics.skill + 0.03
    held = [next(line.groups for line in own.page().lines if line.feature == "job") for own in (plain, refitted)]
    assert held[0] == held[1]
    assert not any("rounded" in note for note in refitted.page().notes)


def test_a_later_refit_leaves_earlier_edits_alone(model):
    first = edited(
        model, {"action": "set", "line": "twin", "at": 1, "amount": 30}, {"action": "set", "rule": 1, "amount": -90}
    )
    second = edited(plaintree.load(first.to_json()), {"action": "drop", "line": "x"}, refit=True)
    assert entries(second)["twin"] == entries(first)["twin"]
    assert [rule.start == old.start for rule, old in zip(second.page().rules, first.page().rules, strict=True)][:2] == [
        True,
        False,
    ]


def test_flattening_leaves_no_turn_and_a_refit_adds_none(model):
    def turns(model):
        effects = {line.feature: np.diff([knot.effect[0] for knot in line.knots]) for line in model.page().lines}
        return {name for name, rises in effects.items() if (rises > 0).any() and (rises < 0).any()}

    assert "bump" in turns(model)
    assert turns(edited(model, {"action": "flatten", "line": "bump"}, refit=True)) == turns(model) - {"bump"}
    knots = next(line.knots for line in model.page().lines if line.feature == "bump")
    peak = max(knots, key=lambda knot: knot.effect).at
    straightened = edited(model, {"action": "flatten", "line": "bump", "at": peak}).page().lines
    assert peak not in [knot.at for line in straightened if line.feature == "bump" for knot in line.knots]


@pytest.mark.parametrize("algorithm", ["auto", "cart", "c45", "id3", "odt"])
def test_a_dropped_rules_rows_join_its_neighbours(algorithm):
    rows = mixed_rows(400, seed=0, gaps=0.05 * (algorithm == "c45"))
    features = ["port", "size", "member"] if algorithm == "id3" else MIXED_FEATURES
    model = fit() if algorithm == "auto" else None
    fields = {"features": features, "columns": MIXED_COLUMNS, "validation": {"folds": 0}, "progress": False}
    model, rows = (model, ROWS) if model else (plaintree.fit(rows, "grade", algorithm=algorithm, **fields), rows)
    new = plaintree.load(model.edit({"action": "drop", "rule": 1}, progress=False).to_json())
    assert len(new.page().rules) == len(model.page().rules) - 1
    assert sum(rule.support for rule in new.page().rules) == pytest.approx(len(rows))
    before, after = model.predict(rows), new.predict(rows)
    for old, own in zip(before, after, strict=True):
        assert old["rule"] in (1, None) or own["probabilities"] == pytest.approx(old["probabilities"])
    if algorithm != "c45":
        counts = np.bincount([own["rule"] for own in after])
        assert [rule.support for rule in new.page().rules] == pytest.approx([counts[r.id] for r in new.page().rules])


def test_plain_rules_take_a_chance_and_keep_their_direction():
    model = fit(algorithm="cart", features=["x"], monotone={"x": "increasing"}, validation={"holdout": 0.3})
    assert model.edit({"action": "set", "rule": 1, "amount": 0}).predict([{"x": -9}])[0]["probabilities"]["no"] == 1
    with pytest.raises(InputError, match="against `monotone`"):
        model.edit({"action": "set", "rule": 1, "amount": 0.99})


def test_a_model_without_rows_is_not_measured_on_its_own(model):
    loaded, drop = plaintree.load(model.to_json()), {"action": "drop", "line": "x"}
    for data, complaint in ((None, "holds no rows"), (ROWS, "would flatter it")):
        with pytest.raises(InputError, match=complaint):
            loaded.edit(drop, data)
    new = loaded.edit(drop, NEW[:500])
    assert new.metrics.auc == new.evaluate(NEW[:500]).metrics["auc"].value
    assert new.predict(ROWS[:1], policy={"bands": [{"name": "a"}, {"name": "b", "capacity": 0.1}]})[0]["decision"]


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        ({"action": "drop", "line": "jobs"}, "no line 'jobs'. Its lines are"),
        ({"action": "drop", "rule": 99}, "no rule 99"),
        ({"action": "drop", "line": "x", "rule": 1}, "one of `line` and `rule`"),
        ({"action": "set", "line": "job", "amount": 1}, "needs `at`"),
        ({"action": "set", "line": "job", "at": "pilot", "amount": 1}, "has no 'pilot'. It lists"),
        ({"action": "set", "line": "job", "at": "part", "amount": 1.5}, "whole points"),
        ({"action": "set", "line": "x", "at": 0.5, "amount": -900}, "against `monotone`"),
        ({"action": "flatten", "line": "x"}, "no turn"),
        ({"action": "flatten", "line": "job"}, "no order"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(model, edit, complaint):
    with pytest.raises(InputError, match=complaint):
        model.edit(edit)


def test_a_moved_average_is_named_where_there_are_several():
    fields = {"features": MIXED_FEATURES, "columns": MIXED_COLUMNS, "validation": {"folds": 0}, "progress": False}
    model = plaintree.fit(mixed_rows(400, seed=0), ["score", "spend"], algorithm="cart", **fields)
    new = model.edit({"action": "set", "rule": 1, "amount": 900, "of": "spend"}, progress=False)
    assert (
        "the average prediction of 'spend' from"
        in {own.code: own.message for own in new.warnings}["edit_moves_average"]
    )


def test_a_rule_is_reported_to_predict_what_it_does_within_the_models_range():
    model = fit("amount", features=["x", "twin"])
    lines = [{"action": "drop", "line": line.feature} for line in model.page().lines]
    new = edited(model, *lines, {"action": "set", "rule": 1, "amount": 1e6})
    highest = max(leaf.outcomes[0].predicted for leaf in new.model.assessment.leaves)
    assert highest == pytest.approx(new.model.bounds[0, 1])


def test_a_refit_is_advised_and_recorded_only_where_it_does_something():
    model = fit("amount", algorithm="cart", params={"max_leaves": 4})
    drop, raised = {"action": "drop", "rule": 1}, {"action": "set", "rule": 1, "amount": 900}
    for edit, helps in ((drop, True), (raised, False)):
        warnings = {own.code: own.message for own in model.edit(edit, progress=False).warnings}
        assert ("`refit` makes up" in warnings["edit_moves_average"]) == helps
        assert ("Refitted the rest around that." in model.edit(edit, refit=True, progress=False).model.edits) == helps


def test_a_dropped_part_of_a_date_that_a_rule_reads_is_said_to_be_still_used():
    rng = np.random.default_rng(0)
    days, x = np.datetime64("2020-01-01") + np.arange(1461), rng.random(1461).round(2)
    months = days.astype("datetime64[M]").astype(int) % 12
    rows = records(at=days.astype(str), x=x, y=months + 20 * (months < 6) * (x > 0.5) + rng.normal(size=1461))
    model = plaintree.fit(rows, "y", features=["month of at", "x"], validation={"folds": 0}, progress=False)
    new = model.edit({"action": "drop", "line": "month of at"}, progress=False)
    assert "month of at" in new.page().rules[0].text
    assert "still uses 'month of at'" in {own.code: own.message for own in new.warnings}["still_used"]
