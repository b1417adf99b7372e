"""A TypeScript client, generated from the OpenAPI document with the generator's default options."""

import json
import shutil
from pathlib import Path

import pytest

from tests.cli.support import require, run

pytestmark = pytest.mark.system
PROJECT = Path(__file__).with_name("typescript")
CALL = """
import { fitAndPredict } from './client.js';
console.log(JSON.stringify(await fitAndPredict(process.argv[1], 'ts')));
"""


def test_it_type_checks_fits_and_predicts(service, tmp_path):
    require("node", "npm")
    folder = shutil.copytree(PROJECT, tmp_path / "client")
    (folder / "openapi.json").write_bytes(service.client.get("/openapi.json").content)
    run("npm ci --ignore-scripts --no-audit --no-fund", folder)
    run("npx --no -- openapi-typescript openapi.json --output plaintree.d.ts; npx --no -- tsc", folder)
    result = json.loads(run(["node", "--input-type=module", "--eval", CALL, service.url], folder).stdout)
    assert result == {
        "refs": ["ts@1"] * 3,
        "leaves": 2,
        "predictions": [["yes", "months <= 11.5"], ["no", "months > 11.5"]],
        "sql": service.client.get("/models/ts/export?format=sql&dialect=postgresql").text,
        "refusal": [422, "months"],
    }


def test_the_lock_file_names_no_registry():
    packages = json.loads((PROJECT / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []
