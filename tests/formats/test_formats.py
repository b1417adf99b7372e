"""Models and databases of every format so far still open, and predict as they did. `write.py` made them."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from plaintree.model.document import VERSION, from_json
from tests.formats.write import FOLDER, outcome
from tests.service.support import fit, ok, send_predict
from tests.support import answers

pytestmark = pytest.mark.parametrize("folder", [FOLDER / str(n) for n in range(1, VERSION + 1)], ids=lambda f: f.name)

UNSET = dict.fromkeys(["min_score", "capacity", "cost", "false_alarm_cost", "catches"])
FIRST_POLICY = {
    "bands": [UNSET | {"name": "allow"}, UNSET | {"name": "block", "min_score": 0.5}],
    "miss_cost": None,
    "amount": None,
    "reason_codes": {"placed": "NIGHT"},
}
"""As 0.1.0 stored it."""


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


def to_rounding(value):
    """Another CPU may round `exp` differently."""
    if isinstance(value, dict):
        return {key: to_rounding(inner) for key, inner in value.items()}
    return pytest.approx(value, rel=1e-12, abs=1e-15) if isinstance(value, float) else value


def restore(folder, url, work):
    """The stored SQLite file as it is; or its rows in PostgreSQL, in the tables as they then were."""
    (work / "plaintree.db").write_bytes(gzip.decompress((folder / "plaintree.db.gz").read_bytes()))
    with closing(sqlite3.connect(work / "plaintree.db")) as stored, stored:
        row = "INSERT INTO policies (name, version, revision, created_at, policy) VALUES ('old', 1, 1, ?, ?)"
        stored.execute(row, ("2025-01-01 00:00:00.000000", json.dumps(FIRST_POLICY)))
    if url.startswith("sqlite"):
        return
    engines = [sa.create_engine(of, poolclass=sa.NullPool) for of in (f"sqlite:///{work / 'plaintree.db'}", url)]
    with engines[0].connect() as source, engines[1].begin() as target:
        config = Config(attributes={"connection": target})
        config.set_main_option("script_location", "plaintree_migrations:.")
        command.upgrade(config, source.scalar(sa.text("SELECT version_num FROM alembic_version")))
        (stored := sa.MetaData()).reflect(target)
        for table in stored.sorted_tables:
            target.execute(table.delete())
            for row in source.execute(sa.Table(table.name, sa.MetaData(), autoload_with=source).select()).mappings():
                target.execute(table.insert(), dict(row))
            if table.autoincrement_column is not None and table.autoincrement_column.server_default:
                target.execute(sa.text(f"SELECT setval('{table.name}_id_seq', max(id)) FROM {table.name}"))


def test_stored_documents_predict_as_they_did(folder):
    expected = expected_in(folder)
    for name, given in expected["answers"].items():
        model = from_json(gzip.decompress((folder / f"{name}.json.gz").read_bytes()))
        assert "evidence_dropped" not in [warning.code for warning in model.warnings], name
        assert list(map(outcome, answers(model, expected["rows"]))) == list(map(to_rounding, given)), name


def test_a_stored_database_serves_as_it_did_and_takes_new_fits(folder, database_url, start_service, tmp_path):
    restore(folder, database_url, tmp_path)
    service, expected = start_service(database_url), expected_in(folder)
    assert service.client.get("/models").status_code == 401
    service.client.headers["Authorization"] = f"Bearer {expected['key']}"
    assert {version["name"] for version in ok(service.client.get("/models"))["models"]} == set(expected["answers"])
    for name, given in expected["answers"].items():
        served = ok(send_predict(service, name, expected["rows"], monitor=False))["predictions"]
        assert list(map(outcome, served)) == list(map(to_rounding, given)), name
    night = [expected["rows"][0] | {"placed": "2024-01-01 23:00:00"}]
    (decided,) = ok(send_predict(service, "default-two-classes", night, policy="old"))["predictions"]
    assert (decided["decision"], decided["reason_codes"][0]["code"]) == ("block", "NIGHT")
    assert ok(service.client.get("/models/costs/rules"))["rules"]
    assert ok(service.client.get("/models/costs/log"))["id_field"] == "id"
    (logged,) = ok(service.client.get("/models/costs/predictions?row_id=1"))["rows"]
    assert logged["inputs"] == {"placed": "2024-01-01 14:00:00"}
    assert (logged["answer"]["reason"], logged["outcome"] is not None) == ("6 < hour of placed <= 18", True)
    assert ok(service.client.get("/models/costs/live-metrics"))["rows"] == 1
    ok(send_predict(service, "costs", [{"placed": None}] * 200, absent_as_missing=True))
    drift = ok(service.client.get("/models/costs/drift"))  # Its training figures come from its table.
    assert (drift["status"], drift["scores"][0]["psi"] > 0.25) == ("drifted", True)
    assert "not_checked" not in [warning["code"] for warning in drift["warnings"]]
    stored = ok(service.client.get("/models/costs"))
    assert fit(service, "costs", dataset=stored["dataset"], target="late", features=["amount"])["ref"] == "costs@2"
    again = ok(service.client.post("/models/costs/retrain", json={"datasets": [stored["dataset"]], "wait": 100}), 201)
    assert len(stored["classes"]) == 2
    assert [again[field] for field in ("classes", "positive")] == [stored["classes"], stored["positive"]]
