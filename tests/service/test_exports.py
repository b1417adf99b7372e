"""Exports and row schemas as the service and the command hand them out."""

import json
import sqlite3
import subprocess
import sys

import jsonschema_rs
import pytest

from tests.cli.support import run
from tests.service.support import fit, ok, problem, send_predict
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, UNPRUNED, mixed_rows

ROWS = [row | {"id": i, "seen": f"2024-03-{i % 28 + 1:02}T{i % 24:02}:30"} for i, row in enumerate(mixed_rows(200, 1))]
FEATURES = [*MIXED_FEATURES, "seen"]


@pytest.fixture(scope="module")
def served(service):
    fit(service, "exported", rows=ROWS, target="grade", features=FEATURES, columns=MIXED_COLUMNS, params=UNPRUNED)
    return ok(send_predict(service, "exported", ROWS))["predictions"]


def export(service, **query):
    return service.client.get("/models/exported/export", params=query)


def test_the_query_gives_the_served_answers(service, served):
    answer = export(service, format="sql", dialect="sqlite", keep="id")
    assert answer.headers["Plaintree-Model"] == "exported@1"
    assert answer.headers["Content-Disposition"] == 'attachment; filename="exported_1.sql"'
    database, names = sqlite3.connect(":memory:"), ["id", *FEATURES]
    database.execute(f"CREATE TABLE data ({', '.join(names)})")
    database.executemany(f"INSERT INTO data VALUES (:{', :'.join(names)})", ROWS)
    expected = [
        (i, answer["prediction"], *answer["probabilities"].values(), answer["rule"]) for i, answer in enumerate(served)
    ]
    assert database.execute(answer.text).fetchall() == expected


def test_the_command_writes_a_module_that_needs_no_package(service, served, tmp_path):
    done = run("plaintree export exported --format python -o exported.py", tmp_path, PLAINTREE_URL=service.url)
    assert done.stderr == "Wrote exported@1 to exported.py.\n"
    script = "import exported, json, sys; json.dump(list(map(exported.predict, json.load(sys.stdin))), sys.stdout)"
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", script], input=json.dumps(ROWS).encode(), cwd=tmp_path
    )
    assert json.loads(printed) == [
        {key: answer[key] for key in ("prediction", "probabilities", "rule")} for answer in served
    ]


@pytest.mark.usefixtures("served")
def test_the_command_passes_its_options_on(service, tmp_path):
    done = run(
        "plaintree export exported --format sql --dialect postgresql --keep id", tmp_path, PLAINTREE_URL=service.url
    )
    assert done.stdout == export(service, format="sql", dialect="postgresql", keep="id").text
    assert json.loads(run("plaintree export exported", tmp_path, PLAINTREE_URL=service.url).stdout) == ok(
        export(service)
    )


@pytest.mark.usefixtures("served")
@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"format": "onnx"}, "'json', 'sql' or 'python'"),
        ({"format": "sql", "dialect": "mysql"}, "'sqlite' or 'postgresql'"),
        ({"format": "python", "dialect": "sqlite"}, "format=sql only"),
        ({"format": "sql", "dialekt": "postgresql"}, "no such field"),
        ({"quantiles": 0.5}, "`quantiles` goes with format=sql"),
        ({"format": "sql", "quantiles": 0.5}, "one numeric target"),
        ({"format": "sql", "keep": "\0"}, "must name a column"),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(service, query, cause):
    assert cause in problem(export(service, **query), 422)["detail"]


@pytest.mark.usefixtures("served")
def test_the_row_schema_takes_the_training_rows_and_not_wrong_ones(service):
    schema = ok(service.client.get("/models/exported/schema"))
    jsonschema_rs.meta.validate(schema)
    is_valid = jsonschema_rs.validator_for(schema).is_valid
    assert schema["required"] == ok(service.client.get("/models/exported"))["used_columns"] == FEATURES
    assert all(map(is_valid, ROWS))
    wrong = [{"amount": "much"}, {"port": "Atlantis"}, {"member": 2}, {"seen": "today"}]
    assert not any(map(is_valid, [{}, *(ROWS[0] | cell for cell in wrong)]))
