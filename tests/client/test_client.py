"""The client against a real service."""

import csv
import gzip
import io
import json
import pickle
import subprocess
import sys
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import MappingProxyType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
import polars as pl
import pytest

import plaintree
from plaintree.client import ArgumentError, Client, FitFailedError, ServiceError, api, resources
from plaintree.errors import PlaintreeWarning
from plaintree.interop import to_json
from tests.conftest import eventually
from tests.service.support import as_csv, new_name, ok, send_predict, table

CART = {"target": "y", "algorithm": "cart"}
BANDS = [{"name": "allow"}, {"name": "block", "min_score": 0.5}]


@pytest.fixture
def name(client):
    """A model whose live version predicts `a` up to x = 20, and `b` above."""
    return client.fit(table(), name=new_name(), positive="b", **CART).name


def json_types(schema, schemas):
    """A property's schema, as a set of the types that it allows."""
    if variants := schema.get("anyOf"):
        return set().union(*(json_types(variant, schemas) for variant in variants))
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return json_types(schemas[name], schemas) if "anyOf" in schemas[name] else {name}
    if schema.get("type") == "array":
        return {f"list of {kind}" for kind in json_types(schema["items"], schemas)}
    return {"date-time" if schema.get("format") == "date-time" else schema.get("type", "any")}


def annotated_types(kind):
    if get_origin(kind) is UnionType:
        kinds = set().union(*map(annotated_types, get_args(kind)))
        return kinds - {"integer"} if "number" in kinds else kinds
    if get_origin(kind) is list:
        return {f"list of {item}" for item in annotated_types(get_args(kind)[0])}
    names = {str: "string", int: "integer", float: "number", bool: "boolean", datetime: "date-time", dict: "object"}
    return {(names | {Any: "any", type(None): "null"}).get(get_origin(kind) or kind) or kind.__name__}


def test_the_resources_have_the_fields_and_types_of_the_openapi_document(client):
    schemas = client.request("GET", "/openapi.json").json()["components"]["schemas"]
    classes = {
        name: kind
        for name, kind in vars(resources).items()
        if isinstance(kind, type) and issubclass(kind, resources.Resource) and not name.startswith("_")
    }
    assert classes.keys() - schemas.keys() == {"Resource", "ScoredFile"}

    def as_the_client_has_it(described, annotated):
        """A schema with no class of its own is a dictionary, or text if it is an enumeration."""
        opening, _, name = described.rpartition(" ")
        return (
            described if described in annotated or name not in schemas else f"{opening} {schemas[name]['type']}".strip()
        )

    for name in classes.keys() & schemas.keys():
        annotated = {field: annotated_types(kind) for field, kind in get_type_hints(classes[name]).items()}
        described = {
            field: {as_the_client_has_it(kind, annotated.get(field, ())) for kind in json_types(schema, schemas)}
            for field, schema in schemas[name]["properties"].items()
        }
        assert annotated == described, name


def test_importing_the_client_loads_nothing_heavy():
    code = "import sys; from plaintree.client import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "httpx" in loaded
    assert {"numba", "numpy", "polars", "pydantic", "plaintree.learners"}.isdisjoint(loaded)


def test_every_kind_of_table_gives_the_same_rules(client, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(as_csv(table()))
    (packed := tmp_path / "table.csv.gz").write_bytes(gzip.compress(as_csv(table())))
    stored = client.create_dataset(pl.DataFrame(table()), name="forty rows")
    with gzip.open(packed) as unpacking:
        files = [path, str(path), io.BytesIO(as_csv(table())), unpacking]
        sources = [table(), iter(table()), pd.DataFrame(table()), pl.DataFrame(table()), stored, *files]
        versions = [client.fit(source, name=new_name(), validation={"folds": 0}, **CART) for source in sources]
    versions.append(client.fit(dataset=stored.id, name=new_name(), validation={"folds": 0}, **CART))
    (rules,) = {str(client.rules(version)) for version in versions}
    assert rules.startswith("1. If x <= 20, then y is a")
    assert (client.dataset(stored).n_rows, client.datasets(limit=1000).total > 0) == (40, True)
    client.delete_dataset(stored)
    assert stored.id not in [dataset.id for dataset in client.datasets()]


def test_a_frame_keeps_its_ordered_levels_and_time_zone(client):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["S", "M", "L", "XL"] * 10, ["S", "M", "L", "XL"], ordered=True),
            "at": pd.date_range("2024-01-01", periods=40, freq="7h", tz="Asia/Tokyo"),
            "mixed": [1, "a"] * 20,
            "y": ["a", "a", "b", "b"] * 10,
        }
    )
    version = client.fit(frame, name=new_name(), features=frame.columns[:3], **CART)
    assert [column["type"] for column in version.columns] == ["ordinal", "datetime", "category"]
    assert "Asia/Tokyo" in client.export(version)
    assert client.predict(version, frame)["prediction"].tolist() == frame["y"].tolist()


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        *[(missing, None) for missing in (np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "ns"))],
        (Decimal("NaN"), None),
        (-np.inf, "-inf"),
        (np.int64(2**62 + 1), 2**62 + 1),
        (np.float32(0.5), 0.5),
        (np.longdouble(0.5), 0.5),
        (np.True_, True),
        (Decimal("1.25"), 1.25),
        (date(2024, 1, 31), "2024-01-31"),
        (datetime(2024, 1, 31, 15, 30, tzinfo=UTC), "2024-01-31T15:30:00+00:00"),
        (pd.Timestamp("2024-01-31 15:30", tz="Asia/Tokyo"), "2024-01-31T15:30:00+09:00"),
        (np.datetime64("2024-01-31T15:30", "ns"), "2024-01-31T15:30:00"),
        (MappingProxyType({np.int64(0): {np.True_: np.array([1.0, np.nan])}}), {"0": {"true": [1.0, None]}}),
    ],
    ids=repr,
)
@pytest.mark.parametrize("neighbour", [1.0, np.nan])
def test_a_value_is_sent_as_json_holds_it(value, sent, neighbour):
    received = json.loads(to_json({"neighbour": neighbour, "value": value}), parse_constant=pytest.fail)
    assert (received["value"], type(received["value"])) == (sent, type(sent))


def test_records_give_the_services_own_answers(client, service, name):
    policy = client.create_policy(name, BANDS)
    served = ok(send_predict(service, name, [{"x": 1}, {"x": 30}, {"x": None}], policy=name, explain=True))
    rows = [namedtuple("Row", "x")(np.int8(1)), pd.Series({"x": 30}), {"x": np.nan, "unused": np.inf}]
    answers = client.predict(name, rows, policy=policy, explain=True)
    assert answers == served["predictions"] == pickle.loads(pickle.dumps(answers))
    assert (answers.model, answers.policy, len(answers.id)) == (f"{name}@1", f"{name}@1", len(served["id"]))
    assert client.policies(name) == [client.policy(name)] == [policy]
    assert [band.name for band in client.preview_policy(policy, name).bands] == ["allow", "block"]


def test_a_frame_gives_a_frame_with_the_columns_of_a_scored_file(client, name):
    options = {"policy": client.create_policy(name, BANDS), "on_error": "skip"}
    frame = pd.DataFrame({"x": ["soon", "30", "1"]}, index=list("pqr"))
    answers = client.predict(name, frame, **options)
    scored = client.predict_file(name, frame, output := io.BytesIO(), **options)
    header, *_ = csv.reader(output.getvalue().decode().splitlines())
    assert ["x", *answers.columns.drop("warnings"), "warnings"] == header
    assert answers.loc["q", ["prediction", "rule", "decision"]].tolist() == ["b", 2, "block"]
    assert answers["error"].notna().tolist() == [True, False, False]
    assert (answers.attrs["model"], answers.attrs["policy"]) == (scored.model, scored.policy) == (f"{name}@1",) * 2
    assert client.predict(name, pl.from_pandas(frame), **options)["prediction"].to_list() == [None, "b", "a"]
    assert client.predict(name, frame.head(0)).empty


@pytest.mark.parametrize("library", [pd, pl])
def test_a_pushed_model_answers_as_it_did_and_comes_back_the_same(client, library):
    rows = [{"x": x, "at": datetime(2024, 1, 1 + x % 28), "y": x % 7 + 10.5 * (x > 100)} for x in range(200)]
    frame, options = library.DataFrame(rows), {"interval": 0.8, "quantiles": [0.5], "explain": True}
    model = plaintree.fit(frame, **CART)
    version = client.push(model, name=new_name())
    assert client.predict(version, rows, **options) == model.predict(rows, **options)
    assert client.predict(version, frame, **options).equals(model.predict(frame, **options))
    assert client.pull(version).to_json() == model.to_json()
    assert client.pull(client.fit(frame, name=new_name(), **CART)).predict(rows) == model.predict(rows)


def test_a_refusal_carries_its_problem_document_and_pickles(client, service, name):
    with pytest.raises(ServiceError) as caught:
        client.predict(name, [{"x": 1}, {"x": np.inf}])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.problem == send_predict(service, name, [{"x": 1}, {"x": "inf"}]).json()
    assert (error.status, error.faults[0].row, error.faults[0].field) == (422, 1, "x")
    assert str(error) == error.detail == error.problem["detail"]
    assert error.request_id


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda client: client.predict("m", {"x": 1}), "A dict is not a table"),
        (lambda client: client.predict("m", "rows.csv"), "Use `predict_file`"),
        (lambda client: client.evaluate("m", io.StringIO("x,y")), "open as text"),
        (lambda client: client.version(3), "not int"),
        (lambda client: client.delete_alias("m", ".."), "is not a name"),
        (lambda client: client.delete_version("m/log"), "is not a name"),
        (lambda client: client.request("GET", f"{client.url}/models"), "must start with a slash"),
    ],
)
def test_a_mistaken_argument_is_named(client, call, cause):
    with pytest.raises(ArgumentError, match=cause):
        call(client)


def test_a_name_is_escaped_in_the_url(client, name):
    with pytest.raises(ServiceError, match=rf"'{name}\?x=1#y' does not name a model"):
        client.version(f"{name}?x=1#y")


def test_a_cancelled_fit_is_a_failure_that_names_its_version(client):
    rows = [{"x": x, "y": x * 7919 % 101} for x in range(5000)]
    version = client.fit(rows, name=new_name(), wait=False, validation={"folds": 20}, **CART)
    assert version.pending
    client.cancel(version)
    with pytest.raises(FitFailedError, match="was cancelled") as caught:
        client.wait(version.ref)
    assert pickle.loads(pickle.dumps(caught.value)).ref == version.ref


def test_a_rollback_undoes_the_last_move_that_changed_something(client, name, tmp_path):
    with pytest.raises(ServiceError, match="no earlier version"):
        client.rollback(name)
    (document := tmp_path / "model.json").write_text(client.export(name))
    second = client.push(document, name=name)
    assert (second.ref, second.aliases) == (f"{name}@2", [])
    assert (
        client.promote(second).ref == client.promote(second.ref).ref == client.aliases(name)["live"].ref == second.ref
    )
    assert client.rollback(name).version == 1
    assert [change.version for change in client.alias_history(name)] == [1, 2, 2, 1]
    assert client.push(document, name=name, promote=True).aliases == ["live"]
    client.delete_version(second)
    assert [version.version for version in client.versions(name)] == [3, 1]


def test_retraining_says_what_changed_and_a_harmful_move_warns(client, name):
    stored = client.create_dataset(table("b", "a"))
    second = client.retrain(name, stored, table("b", "a"))
    assert (second.parent, second.changes.changed_share, second.metrics.rows) == (f"{name}@1", 1, 40)
    assert f"Changes from {name}@1:" in str(second)
    with pytest.raises(ArgumentError, match="Only one table"):
        client.retrain(name, table(), table())
    with pytest.warns(PlaintreeWarning, match="Its labels are 'c', 'd'"):
        client.promote(client.fit(table("c", "d"), name=name, **CART), expected=1)


def test_a_listing_is_whole_and_has_no_repeats_although_it_grows_between_pages(client, monkeypatch):
    name, get = new_name(), client._connection.get
    for _ in range(7):
        client.create_policy(name, BANDS)
    page = client.policies(name, limit=2, offset=1)
    assert ([policy.version for policy in page], page.total) == ([6, 5], 7)
    monkeypatch.setattr(api, "_LARGEST_PAGE", 3)

    def get_then_grow(path, **query):
        page = get(path, **query)
        client.create_policy(name, BANDS)
        return page

    monkeypatch.setattr(client._connection, "get", get_then_grow)
    assert [policy.version for policy in client.policies(name)] == [7, 6, 5, 4, 3, 2, 1]


def test_a_model_is_monitored_from_its_first_row_to_its_outcomes(client, name):
    client.promote(client.fit(table("b", "a"), name=name, positive="b", **CART), "shadow")
    assert client.set_log(name, id_field="id") == client.log(name)
    rows = pd.DataFrame(table()).rename_axis("id").reset_index()
    answers = client.predict(name, rows)
    eventually(lambda: client.logged_rows(f"{name}@shadow").total == 40)
    (logged,) = client.logged_rows(name, row_id=39)
    assert (logged.prediction_id, logged.answer["prediction"]) == (answers.attrs["id"], "b")
    assert datetime.now(UTC) - logged.at < timedelta(minutes=5)
    assert client.post_outcomes(name, rows["y"]).stored == 40
    live = client.live_metrics(name)
    assert (live.metrics["accuracy"].value, live.against.other["accuracy"].value) == (1, 0)
    assert eventually(lambda: (report := client.shadow(name)).rows and report).agreement == 0
    assert [rule.rows for rule in client.drift(name, hours=1).rules] == [20, 20]
    assert client.evaluate(name, rows).metrics["accuracy"].value == pytest.approx(1)
    assert client.report(name).importance == client.importance(name)
    client.delete_alias(name, "shadow")
    client.delete_log(name)
    with pytest.raises(ServiceError) as caught:
        client.log(name)
    assert (caught.value.status, list(client.aliases(name))) == (404, ["live"])


def test_keys_come_from_the_argument_or_the_environment_and_are_never_shown(start_service, monkeypatch):
    url = start_service(api_key="the-administrators-key").url
    monkeypatch.setenv("PLAINTREE_URL", url)
    monkeypatch.setenv("PLAINTREE_API_KEY", "the-administrators-key")
    with Client() as administrator:
        reader = administrator.create_key("reader", ["read"])
        with Client(key=reader.key) as client:
            assert client.versions() == []
            administrator.revoke_key("reader")
            with pytest.raises(ServiceError, match="needs its key") as caught:
                client.versions()
        assert [(key.name, bool(key.revoked_at)) for key in administrator.api_keys()] == [("reader", True)]
    assert reader.key not in f"{reader} {client!r} {caught.value!r} {pickle.dumps(caught.value)}"
