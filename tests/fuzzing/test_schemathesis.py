"""Whatever is sent to any route, the answer is no 500 and is as the OpenAPI document describes it."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.cli.support import run
from tests.fuzzing.support import stock

pytestmark = pytest.mark.system
CONFIG = Path(__file__).with_name("schemathesis.toml")
KEY = "fuzzing"


def test_no_request_gets_an_undocumented_answer(database_url, start_service, tmp_path):
    service = start_service(database_url, api_key=KEY, max_fit_seconds=8)
    command = ["schemathesis", "--config-file", CONFIG, "run", f"{service.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {KEY}", "--seed", 1 if database_url.startswith("sqlite") else 2]
    variables = {"DATASET": stock(service), "NO_PROXY": "127.0.0.1"}
    run([*command, "--exclude-method", "DELETE", "--report-har-path", "calls.har"], tmp_path, **variables)
    run([*command, "--include-method", "DELETE"], tmp_path, **variables)  # Last, since the rest need the models.
    assert "A request failed" not in service.log_path.read_text()

    calls = json.loads((tmp_path / "calls.har").read_text())["log"]["entries"]
    answered = {urlsplit(call["request"]["url"]).path for call in calls if call["response"]["status"] < 300}
    assert {"fit", "predict", "rules", "export", "infer"} <= {path.rpartition("/")[2] for path in answered}
