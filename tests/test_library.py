"""`import plaintree`, held to what the service does with the same input."""

import io
import json
import pickle
import re
import sqlite3
import subprocess
import sys
import warnings
from contextlib import closing
from datetime import timedelta
from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
import polars as pl
import pytest

import plaintree
from plaintree.estimators import PlaintreeClassifier
from plaintree.retraining import settled_spec
from plaintree.table.frames import from_frame
from plaintree.table.joining import join_tables
from tests.cli.support import ROOT, run
from tests.service.support import fit, new_name, ok, send_predict
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows

pytestmark = pytest.mark.filterwarnings("ignore::plaintree.PlaintreeWarning")

ROWS, FRESH = mixed_rows(400, seed=0), mixed_rows(60, seed=1)
FIELDS = {"algorithm": "cart", "features": MIXED_FEATURES, "columns": MIXED_COLUMNS}
POLICY = {"bands": [{"name": "allow"}, {"name": "review", "capacity": 0.3}]}


@pytest.fixture(scope="module")
def model():
    return plaintree.fit(ROWS, "late", **FIELDS)


def test_importing_offers_every_name_and_loads_nothing_heavy():
    code = "import sys, plaintree; print(dir(plaintree), {'numpy', 'pydantic', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{plaintree.__all__} set()\n"
    assert all(getattr(plaintree, name) for name in plaintree.__all__)
    assert plaintree.__version__ == version("plaintree")
    assert not hasattr(plaintree, "fti")


def test_every_kind_of_table_gives_the_services_model(service, tmp_path):
    fields = FIELDS | {"positive": "no", "costs": {"yes": {"no": 3}}, "validation": {"folds": 3}, "seed": 7}
    served = ok(service.client.get(f"/models/{fit(service, rows=ROWS, target='late', **fields)['ref']}/export"))
    pl.DataFrame(ROWS).write_parquet(tmp_path / "rows.parquet")
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    frame = pd.DataFrame(ROWS)
    sources = (
        ROWS,
        frame,
        frame.to_dict("records"),
        pl.DataFrame(ROWS),
        tmp_path / "rows.parquet",
        f"{tmp_path}/rows.json",
    )
    for source in sources:
        assert json.loads(plaintree.fit(source, "late", **fields).to_json()) == served


@pytest.mark.parametrize(
    ("target", "algorithm", "options"),
    [
        ("late", "cart", {"policy": POLICY, "explain": True}),
        ("score", "cart", {"interval": 0.8, "quantiles": [0.1], "exceeds": [6]}),
        ("grade", "boosting", {"explain": True}),
        (["late", "large"], "cart", {}),
    ],
)
def test_records_and_frames_get_the_services_answers(service, target, algorithm, options):
    fitted, name = plaintree.fit(ROWS, target, **FIELDS | {"algorithm": algorithm}), new_name()
    ok(service.client.post(f"/models/{name}/import", content=fitted.to_json()), 201)
    asked = dict(options)
    if "policy" in options:
        asked["policy"] = ok(service.client.post("/policies", json={"name": name} | POLICY), 201)["ref"]
    assert fitted.predict(FRESH, **options) == ok(send_predict(service, name, FRESH, **asked))["predictions"]

    asked.pop("explain", None)
    form, files = {"model": name, "options": json.dumps(asked)}, {"file": json.dumps(FRESH).encode()}
    scored = pl.read_csv(service.client.post("/predict/file", data=form, files=files).content).drop(*FRESH[0])
    as_polars = fitted.predict(pl.DataFrame(FRESH), **options)
    assert as_polars.select(scored.columns).rows() == scored.rows()
    as_pandas = fitted.predict(pd.DataFrame(FRESH, index=range(100, 160)), **options)
    assert list(as_pandas.index) == list(range(100, 160))
    assert pl.from_pandas(as_pandas).rows() == as_polars.rows()


def test_a_frames_contributions_add_up_to_its_answers(model):
    frame = model.predict(pd.DataFrame(FRESH), explain=True, reasons=False)
    total = frame["baseline"] + frame.filter(like="contribution_").sum(axis=1)
    assert total.to_numpy() == pytest.approx(frame[["probability_no", "probability_yes"]].max(axis=1))
    assert "reason" not in frame


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_keeps_its_bad_rows_in_place_and_may_be_empty(model, library):
    frame = library.DataFrame([row | {"amount": text} for row, text in zip(FRESH, ["12", "much"], strict=False)])
    with pytest.raises(plaintree.InputError, match="Row 1, field amount"):
        model.predict(frame)
    skipped = model.predict(frame, on_error="skip")
    good, bad = (pl.from_pandas(skipped) if library is pd else skipped).to_dicts()
    assert (good["prediction"], good["error"]) == (model.predict([FRESH[0] | {"amount": 12}])[0]["prediction"], None)
    assert [name for name, cell in bad.items() if cell is not None] == ["error"]
    assert model.predict(frame[:0]).shape == (0, 6)


def test_what_the_service_would_warn_about_is_a_warning_at_the_callers_line(model):
    noise = [{"id": f"c{i}", "x": i % 7, "y": "ab"[i % 2]} for i in range(140)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = plaintree.fit(noise, "y", algorithm="cart")
        model.predict([row | {"port": "Atlantis"} for row in FRESH])
        model.evaluate([*FRESH, FRESH[0] | {"late": None}])
    assert fitted.warnings
    codes = [*(notice.code for notice in fitted.warnings), "unseen_label", "missing_target"]
    assert [(warning.message.code, warning.filename) for warning in caught] == [(code, __file__) for code in codes]
    assert "60 rows" in str(caught[-2].message)


def test_evaluating_and_the_report_are_the_services(service, model):
    name = new_name()
    ok(service.client.post(f"/models/{name}/import", content=model.to_json()), 201)
    evaluated = ok(service.client.post(f"/models/{name}/evaluate", json={"rows": FRESH, "top_k": 10}))
    assert model.evaluate(pd.DataFrame(FRESH), top_k=10).model_dump(mode="json") == evaluated
    assert model.report().model_dump(mode="json") == ok(service.client.get(f"/models/{name}/report"))
    assert f"{model.metrics.auc:.3f}" in str(model.report())


def test_a_printed_model_has_its_page_and_its_scores():
    fitted = plaintree.fit(ROWS, "score", **FIELDS | {"algorithm": "model_tree", "validation": {"folds": 2}})
    text, page = str(fitted), fitted.page()
    assert page.lines
    assert page.text in text
    assert f"{fitted.metrics.r2:.3f}" in text
    forest = plaintree.fit(ROWS, "score", **FIELDS | {"algorithm": "forest", "params": {"n_trees": 3}})
    assert "Feature importance" in str(forest)


def test_users_text_stays_text_on_a_terminal_and_in_a_notebook():
    rows = [{"<b>x": i, "y": "<script>\x1b[2J" if i < 20 else "fine"} for i in range(40)]
    fitted = plaintree.fit(rows, "y", algorithm="cart", name="<i>\x07")
    page = fitted._repr_mimebundle_()["text/html"]
    assert "<svg" in page
    assert not re.search("<script|<b>|<i>|[\x07\x1b]", page)
    assert not re.search("[\x07\x1b]", str(fitted) + repr(fitted))


def test_a_saved_or_pickled_model_predicts_the_same_and_holds_no_rows(model, tmp_path):
    model.predict(FRESH, policy=POLICY)
    model.save(tmp_path / "late.json")
    for copy in (
        plaintree.load(tmp_path / "late.json"),
        plaintree.load(model.to_json()),
        pickle.loads(pickle.dumps(model)),
    ):
        assert copy.predict(FRESH, explain=True) == model.predict(FRESH, explain=True)
        assert "regions" in set(model.pictures()) - set(copy.pictures())
        assert copy.picture("regions", ROWS).svg == model.picture("regions").svg
    with pytest.raises(plaintree.InputError, match="to_sql"):
        model.save(tmp_path / "late.SQL")


def test_the_exports_predict_as_the_model_does(model):
    expected, module = [answer["prediction"] for answer in model.predict(FRESH)], {}
    exec(model.to_python(), module)
    assert [module["predict"](row)["prediction"] for row in FRESH] == expected
    with closing(sqlite3.connect(":memory:")) as database:
        pd.DataFrame(FRESH).rename_axis("key").to_sql("data", database)
        assert [row[1] for row in sorted(database.execute(model.to_sql(keep="key")))] == expected
    assert set(model.row_schema()["required"]) == set(model.columns)


def test_progress_goes_to_a_function_and_to_no_stream_that_is_not_a_terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    fractions = []
    plaintree.fit(ROWS, "late", progress=lambda fraction, stage: fractions.append(fraction), n_jobs=1, **FIELDS)
    plaintree.fit(ROWS, "late", **FIELDS)
    assert (fractions == sorted(fractions), fractions[-1], stream.getvalue()) == (True, pytest.approx(1), "")


def test_settings_may_be_written_in_pythons_own_types():
    rows = [{"x": i % 2, "y": i < 20} for i in range(100)]
    fitted = plaintree.fit(rows, "y", algorithm="cart", features=("x",), costs={True: {False: np.int64(10)}})
    assert fitted.predict([{"x": np.int64(1)}, {"x": np.nan}])[0]["prediction"] is True


def test_missing_values_durations_and_zones_mean_the_same_in_every_container(service):
    hours = np.arange(300) % 50
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta(np.where(hours == 7, np.nan, hours), "h"),
            "at": pd.date_range("2024-01-01", periods=300, freq="7h", tz="America/New_York"),
            "plan": pd.array(["a", "b", None] * 100, "string"),
            7: pd.array([None if hour == 3 else ["soon", "late"][int(hour > 20)] for hour in hours], "string"),
        }
    )
    fields = {"algorithm": "cart", "columns": {"at": {"time_zone": "America/New_York"}}}
    fitted, rows = plaintree.fit(frame, 7, **fields), [row for _, row in frame.iterrows()]
    # A record's duration is sent as its seconds, so only the frame's model also takes `1:00:00`.
    documents = plaintree.fit(rows, 7, **fields).to_json(), fitted.to_json().replace(b'"h:mm:ss"', b"null")
    assert len({document.partition(b"evidence_digest")[0] for document in documents}) == 1
    arrow = frame.convert_dtypes(dtype_backend="pyarrow")
    assert plaintree.fit(arrow, 7, algorithm="cart").to_json() == plaintree.fit(frame, 7, algorithm="cart").to_json()

    client = plaintree.Client(service.url)
    version = client.push(fitted, name=new_name())
    waits = [timedelta(hours=3), np.timedelta64(3 * 3600 * 10**9, "ns"), pd.Timedelta(hours=30), pd.NaT]
    asked = [dict(rows[0]) | {"wait": wait, "plan": pd.NA} for wait in waits]
    assert [answer["prediction"] for answer in fitted.predict(asked)[:3]] == ["soon", "soon", "late"]
    assert client.predict(version, asked) == fitted.predict(asked)
    assert str(client.report(version)) == str(fitted.report())


def test_a_timedelta_in_a_setting_is_refused_since_its_unit_would_be_a_guess(service, model):
    with pytest.raises(TypeError, match="days for `gap`"):
        plaintree.fit(ROWS, "late", validation={"time": "age", "gap": timedelta(days=7)})
    with pytest.raises(TypeError, match="the target's unit"):
        plaintree.Client(service.url).predict("any", FRESH, exceeds=[np.timedelta64(2, "h")])
    with pytest.raises(plaintree.InputError, match="the policy itself"):
        model.predict(FRESH, policy="triage")


def test_the_client_takes_what_the_library_does(service):
    client, frame = plaintree.Client(service.url), pd.DataFrame({"x": range(40), "y": [0] * 20 + [1] * 20})
    version = client.fit(frame, name=new_name(), target="y", algorithm="cart", progress=False)
    pushed = client.push(PlaintreeClassifier("cart").fit(frame[["x"]], frame["y"]), name=new_name())
    rows = pd.DataFrame({"x": ["30", "much"]})
    for predict in (partial(client.predict, version), partial(client.predict, pushed), client.pull(version).predict):
        assert str(predict(rows, on_error="skip")["prediction"].tolist()) == "[1, <NA>]"
        assert predict(rows[:0])["prediction"].tolist() == []


@pytest.mark.parametrize(
    ("data", "fields", "cause"),
    [
        (ROWS, {"algoritm": "cart"}, "`algoritm`: There is no such field"),
        (ROWS, {"max_depth": 2}, "Give it in `params`"),
        (ROWS, {"promote": True}, "Client"),
        (ROWS, {"validation": {"folds": 1}}, "`validation.folds`: one fold"),
        (ROWS, {"read": {"sheet": "a"}}, "only to a file"),
        (ROWS[0], {}, "A dict is not a table"),
        (np.zeros((3, 3)), {}, "ndarray is not a table"),
        ([1, 2], {}, "Row 0 is no record"),
    ],
)
def test_a_mistake_is_named(data, fields, cause):
    with pytest.raises(plaintree.InputError, match=cause):
        plaintree.fit(data, "late", **fields)


@pytest.mark.parametrize("page", ["docs/library.md", "README.md"])
def test_the_manuals_python_prints_what_it_says(page, start_service, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", (ROOT / page).read_text("utf-8"), re.DOTALL)
    run("plaintree example > customers.csv", tmp_path)
    code, expected = ("".join(parts) for parts in zip(*blocks, strict=True))
    assert run([sys.executable, "-c", code], tmp_path, PLAINTREE_URL=start_service().url).stdout == expected


def test_numpy_durations_in_a_column_of_objects_count_seconds():
    cells = pd.Series(
        [np.timedelta64(3 * 10**9, "ns"), np.timedelta64(2, "m"), np.timedelta64("NaT", "s")], dtype=object
    )
    assert from_frame(cells.to_frame("wait")).head(3) == [{"wait": 3}, {"wait": 120}, {"wait": None}]


def test_a_column_without_a_name_does_not_stop_a_retrain():
    frame = pl.DataFrame({"": np.arange(100) + 0.5, "y": ["a"] * 50 + ["b"] * 50})
    joined = join_tables({"old": from_frame(frame[:60]), "new": from_frame(frame[60:])})
    fitted = plaintree.fit(joined, "y", features=[""], algorithm="cart")
    assert fitted.columns == [""]
    assert settled_spec(fitted.model, {}, joined)["task"] == "classification"


def test_a_large_table_from_an_iterator_is_kept_since_it_cannot_be_read_again(model, monkeypatch):
    monkeypatch.setattr("plaintree.fitted._KEPT_CELLS", 0)
    assert plaintree.fit(iter(ROWS), "late", **FIELDS).report(by="age") == model.report(by="age")
    with pytest.raises(plaintree.InputError, match="Give `policy` to `evaluate`"):
        plaintree.load(model.to_json()).report(policy=POLICY)
