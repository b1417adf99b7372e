"""The lowest version of each dependency that pyproject.toml allows does work."""

import io
import sys

import pandas as pd
import pytest

from tests.cli.support import run
from tests.conftest import RunningService
from tests.service.support import fit, ok, send_predict, table

pytestmark = pytest.mark.system


def test_a_service_fits_and_predicts_every_format(clone, tmp_path, monkeypatch):
    run(["uv", "venv", "--python", sys.executable, "venv"], tmp_path)
    run(["uv", "pip", "install", "--python", "venv", "--resolution", "lowest-direct", clone], tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "venv/bin/python"))
    service = RunningService(f"sqlite:///{tmp_path / 'plaintree.db'}", tmp_path)
    try:
        service.wait_until_ready().client.timeout = 900
        assert_fits_and_predicts(service)
    finally:
        service.stop()


def assert_fits_and_predicts(service):
    frame = pd.DataFrame(table()).assign(port=["Å", "b"] * 20, day=pd.date_range("2024-01-01", periods=40))
    rows, labels = frame.astype({"day": str}).to_dict("records"), list(frame["y"])
    ref = fit(service, rows=rows, wait=600)["ref"]
    assert [answer["prediction"] for answer in ok(send_predict(service, ref, rows))["predictions"]] == labels
    for suffix, write in {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}.items():
        write(content := io.BytesIO(), index=False)
        files = {"file": (f"table.{suffix}", content.getvalue())}
        form = {"name": suffix, "target": "y", "options": '{"algorithm": "cart", "wait": 600}'}
        version = ok(service.client.post("/fit/file", files=files, data=form), 201)
        assert [column["type"] for column in version["columns"]] == ["number", "category", "datetime"]
        scored = service.client.post("/predict/file", files=files, data={"model": suffix})
        assert list(pd.read_csv(io.BytesIO(scored.content))["prediction"]) == labels, scored.text
    assert "<svg" in service.client.get("/models/csv/pictures/tree").text
    served = ok(service.client.get("/openapi.json"))["components"]["schemas"]
    assert {"FitRequest", "Prediction"} <= served.keys()
