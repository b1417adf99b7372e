"""The Open Inference Protocol, through KServe's own client. Its pins clash with ours, so it is installed apart."""

import json
import sys
from pathlib import Path

import pytest

from tests.cli.support import run
from tests.service.support import fit, table

pytestmark = pytest.mark.system
PROJECT = Path(__file__).with_name("kserve")


def test_it_infers_and_shows_the_cause_of_an_error(service, tmp_path):
    run(["uv", "venv", "--python", sys.executable, "venv"], tmp_path)
    run(["uv", "pip", "install", "--python", "venv", "--requirement", PROJECT / "requirements.txt"], tmp_path)
    fit(service, "kserve")
    fit(service, "kserve", rows=table(0.5, 123456789.25), task="regression", extreme_targets="keep")
    read = json.loads(run(["venv/bin/python", PROJECT / "calls.py", service.url, "kserve"], tmp_path).stdout)
    assert (read["server"], read["ready"]) == ([True, True], [True, False])
    assert read["json"] == {
        "prediction": ["a", "b"],
        "probability_a": [1, 0],
        "probability_b": [0, 1],
        "rule": [1, 2],
        "reason": ["x <= 20", "x > 20"],
        "warnings": ["", ""],
    }
    assert read["binary"] == read["json"]
    assert read["chosen"] == {"prediction": [0.5, 123456789.25]}
    assert read["no_model"].startswith("There is no model called absent.")
    assert "Row 1, field x" in read["bad_row"]
