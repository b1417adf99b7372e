import pickle

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import plaintree
from plaintree.errors import InputError
from tests.support import records

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")
POLICY = {"bands": [{"name": "allow"}, {"name": "review", "min_score": 0.3}, {"name": "block", "min_score": 0.6}]}


def applicants(count, seed):
    """The district tells the sex. Debt is as risky for all, but the north defaults more than the features show."""
    rng = np.random.default_rng(seed)
    sex, north, debt = rng.choice(["f", "m"], count), rng.random(count) < 0.3, rng.normal(size=count).round(2)
    district = np.where((sex == "f") ^ (rng.random(count) < 0.1), "east", "west")
    return records(
        sex=sex,
        district=district,
        debt=debt,
        region=np.where(north, "north", "south"),
        age=np.where(rng.random(count) < 0.05, np.nan, rng.integers(18, 70, count)),
        w=rng.choice([0.5, 1, 3.5], count),
        y=(2 * debt + 1.5 * (district == "east") + 2 * north + rng.logistic(size=count) > 2.5).astype(int),
    )


def fit(rows, **fields):
    return plaintree.fit(rows, "y", progress=False, **{"algorithm": "cart", "validation": {"folds": 3}} | fields)


@pytest.fixture(scope="module")
def model():
    return fit(applicants(3000, 0), protected=["Sex", "age"], ignore=["region", "w"])


def by_label(breakdown):
    return {segment.label: segment for segment in breakdown.segments}


def test_figures_equal_a_direct_weighted_count(model):
    rows = applicants(2000, 1)
    answers = model.predict(rows, policy=POLICY)
    y, w, region = (np.array([row[name] for row in rows]) for name in ("y", "w", "region"))
    score, band, label = (np.array([own[name] for own in answers]) for name in ("score", "decision", "prediction"))
    segments = by_label(model.evaluate(rows, by="region", policy=POLICY, weight="w").breakdowns[0])
    for name, segment in segments.items():
        own = region == name

        def mean(values, rows=own):
            return pytest.approx(np.average(values[rows], weights=w[rows]))

        assert (segment.rows, segment.actual.value, segment.predicted) == (own.sum(), mean(y), mean(score))
        assert (segment.bias.value, segment.error.value) == (mean(score - y), mean(label != y))
        assert segment.auc.value == pytest.approx(roc_auc_score(y[own], score[own], sample_weight=w[own]))
        assert [outcome.share.value for outcome in segment.bands] == [mean(band == b["name"]) for b in POLICY["bands"]]
        assert segment.bands[1].false_alarms.value == mean(band != "allow", own & (y == 0))
        assert segment.bands[2].misses.value == mean(band != "block", own & (y == 1))
    north, south = (segments[name].bands[1].misses for name in ("north", "south"))
    assert south.best
    assert north.ratio.low < north.ratio.value == pytest.approx(north.value / south.value)


def test_protected_columns_are_unused_and_reported_with_their_stand_ins(model):
    copy = plaintree.load(model.to_json())
    assert {column.name for column in copy.model.schema.columns} == {"district", "debt"}
    sex, age = copy.report().breakdowns
    assert ([own.feature for own in sex.stand_ins], age.stand_ins) == (["district"], [])
    assert sex.stand_ins[0].strength == pytest.approx(0.8**2, abs=0.04)
    assert list(by_label(age)) == ["30 or less", "31 to 40", "41 to 50", "51 to 60", "61 or more", "missing"]
    assert [own.code for own in copy.warnings] == ["stand_in"]
    assert "The model uses district, which stands in for sex" in copy.card()
    assert [own.column for own in copy.evaluate(applicants(200, 1)).breakdowns] == ["sex", "age"]


def test_the_report_names_what_is_wrong_in_a_column_that_the_model_lacks(model):
    region, sex, _ = model.report(by="region", policy=POLICY).breakdowns
    assert any(text.startswith("Where region is north, the chances are too low") for text in region.findings)
    assert any('Where sex is f, rows in which y is not 1 get "review" or a sterner' in text for text in sex.findings)
    with pytest.raises(InputError, match="evaluate"):
        pickle.loads(pickle.dumps(model)).report(by="region")


@pytest.mark.parametrize("validation", [{"folds": 3}, {"holdout": 0.5}, {"time": "x", "folds": 2}])
def test_the_report_uses_held_out_predictions_of_the_right_rows(validation):
    rng = np.random.default_rng(0)
    y = np.where(rng.random(900) < 0.1, np.nan, rng.normal(size=900))
    rows = records(x=rng.random(900), y=y, sign=np.where(y > 0, "up", "down"))
    overfit = {"cp": 0, "min_samples_leaf": 1, "min_samples_split": 2}
    report = fit(rows, ignore=["sign"], params=overfit, validation=validation).report(by="sign")
    down, up = report.breakdowns[0].segments
    assert down.actual.high < -0.5 < 0.5 < up.actual.low
    mean_error = np.average([down.error.value, up.error.value], weights=[down.rows, up.rows])
    assert mean_error == pytest.approx(report.metrics["mae"].value)
    assert mean_error > 0.7


def test_a_trees_report_has_its_own_shares_and_held_out_misses():
    rows = applicants(1500, 6)
    model = fit(rows, features=["debt", "age"], params={"cp": 0, "min_samples_leaf": 3, "min_samples_split": 6})
    options = {"by": "region", "policy": POLICY}
    reports = model.report(**options), model.evaluate(rows, **options), model.evaluate(applicants(5000, 7), **options)
    held, trained, new = (report.breakdowns[0].segments[0].bands[1] for report in reports)
    assert held.share.value == pytest.approx(trained.share.value)
    assert trained.misses.high < held.misses.low < new.misses.value < held.misses.high


def test_counted_cases_keep_their_segment():
    rows = records(x=["a", "a", "b", "b"], y=[0, 1, 0, 1], sex=["f", "m", "f", "m"], n=[70, 30, 20, 60])
    segments = fit(rows, weight="n", weights_are_counts=True, protected=["sex"]).report().breakdowns[0].segments
    assert [(own.rows, own.actual.value) for own in segments] == [(90, 0), (90, 1)]


def test_copies_within_a_group_do_not_narrow_an_interval(model):
    rows = [row | {"person": at} for at, row in enumerate(applicants(300, 2))]
    once, often = (model.evaluate(rows * n, by="region", group="person").breakdowns[0].segments[0] for n in (1, 8))
    assert (often.actual.low, often.error.high) == pytest.approx((once.actual.low, once.error.high))


def test_chance_seldom_makes_a_finding_and_intervals_cover(model):
    rows, rng, found, covered = applicants(1500, 3), np.random.default_rng(0), 0, []
    names = [f"c{at}" for at in range(20)]
    rows = [row | dict(zip(names, rng.choice(list("abcdef"), 20).tolist(), strict=True)) for row in rows]
    report = model.evaluate(rows, by=names)
    for breakdown in report.breakdowns[:20]:
        found += "wrong" in " ".join(breakdown.findings)
        covered += [own.error.low < 1 - report.metrics["accuracy"].value < own.error.high for own in breakdown.segments]
    assert found <= 2
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["a"] * 100 + ["missing"] * 88 + [*"bcde"] * 3, ["a", '"missing"', "any other"]),
        ([0] * 150 + list(range(1000, 51_000, 1000)), ["0 or less", "1 or more"]),
        ([1, 2, 2.5, None] * 50, ["1", "2", "2.5", "missing"]),
        ([None] * 200, ["missing"]),
        ([f"id{at}" for at in range(200)], ["any other"]),
        (
            [f"{2020 + at // 40}-{1 + at % 12:02}-15" for at in range(200)],
            ["2020-12-31 or earlier", *(f"{y}-01-01 to {y}-12-31" for y in (2021, 2022, 2023)), "2024-01-01 or later"],
        ),
    ],
)
def test_a_column_is_divided_as_a_reader_would(model, cells, labels):
    rows = [row | {"c": cell} for row, cell in zip(applicants(200, 4), cells, strict=True)]
    assert list(by_label(model.evaluate(rows, by="c").breakdowns[0])) == labels


def test_a_stored_segment_gives_no_single_target_away():
    rows = [row | {"sex": None if at == 0 else row["sex"]} for at, row in enumerate(applicants(100, 5))]
    (breakdown,) = fit(rows, protected=["sex"], validation={"folds": 0}).model.assessment.breakdowns
    assert breakdown.in_sample
    assert breakdown.segments[-1].model_dump(exclude_defaults=True) == {"label": "missing", "rows": 1}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"protected": ["y"]}, "is the target"),
        ({"protected": ["born"], "features": ["born"]}, "in `features`"),
        ({"protected": ["born"], "features": ["month of born"]}, "in `features`"),
        ({"protected": ["born"], "durations": {"age": {"start": "born", "end": "at"}}}, "worked out from 'born'"),
        ({"protected": ["sex"], "history": {"n": {"by": "sex", "time": "at", "take": "count"}}}, "out from 'sex'"),
        ({"protected": ["age"], "features": ["born"], "durations": {"age": {"start": "born", "end": "at"}}}, "'born'"),
        ({"protected": ["bron"]}, "Did you mean 'born'"),
    ],
)
def test_a_protected_column_cannot_come_in_another_way(fields, complaint):
    rows = records(
        born=["1980-01-01", "1990-06-01"] * 10, at=["2024-01-01", "2024-02-01"] * 10, sex=[*"fm"] * 10, y=[0, 1] * 10
    )
    with pytest.raises(InputError, match=complaint):
        fit(rows, **fields)


@pytest.mark.parametrize("ends", [("born", "at"), ("at", "born")])
def test_a_protected_age_protects_the_date_of_birth(ends):
    born = [f"{1950 + at % 50}-03-01" for at in range(200)]
    rows = records(born=born, at=["2024-01-01", "2024-02-01"] * 100, y=[int(day > "1980") for day in born])
    model = fit(rows, protected=["age"], durations={"age": dict(zip(("start", "end"), ends, strict=True))})
    assert [column.name for column in model.model.schema.columns] == ["at"]


def test_a_policy_cannot_read_a_protected_column(model):
    override = {"name": "o", "when": [{"field": "SEX", "one_of": ["f"]}], "then": "block"}
    with pytest.raises(InputError, match="protects 'SEX'"):
        model.predict(applicants(1, 1), policy=POLICY | {"overrides": [override]})


def test_an_evaluation_says_which_protected_column_it_lacks(model):
    rows = [{name: cell for name, cell in row.items() if name != "sex"} for row in applicants(200, 1)]
    assert ["'sex'" in own.message for own in model.evaluate(rows).warnings if own.code == "protected_absent"] == [True]


def test_a_label_that_stands_out_is_not_pooled(model):
    rows = [row | {"town": f"t{at % 100}"} for at, row in enumerate(applicants(4000, 1))]
    rows += [row | {"town": "rare", "y": 1} for row in applicants(35, 2)]
    breakdown = model.evaluate(rows, by="town", policy=POLICY).breakdowns[0]
    assert 62 <= len(breakdown.segments) <= 64
    assert sum(own.rows for own in breakdown.segments) == len(rows)
    assert any(text.startswith("Where town is rare, the chances are too low") for text in breakdown.findings)


def test_a_gap_to_nothing_is_told_without_a_ratio(model):
    rows = applicants(600, 1)
    is_right = [own["prediction"] == row["y"] for own, row in zip(model.predict(rows), rows, strict=True)]
    rows = [row | {"c": "a" if right and row["y"] else "b"} for row, right in zip(rows, is_right, strict=True)]
    assert "wrong more often than where it is a: " in " ".join(model.evaluate(rows, by="c").breakdowns[0].findings)
