"""Each way to install gives a service that fits and predicts."""

import json
import shutil
import sys

import pytest

from tests.cli.support import ROOT, curl_line, require, run, serving
from tests.conftest import free_port

pytestmark = pytest.mark.system
PINS = ["--constraint", ROOT / "constraints.txt"]


def assert_serves_the_example(command, folder):
    with serving(command, folder) as printed:
        answer = json.loads(run(curl_line(printed), folder).stdout)
    assert (answer["model"], answer["predictions"][0]["prediction"]) == ("example@1", "yes")


def assert_installs(source, clone, folder):
    run(["uv", "venv", "--python", sys.executable, "venv"], folder)
    run(["uv", "pip", "install", "--python", "venv", *PINS, source], folder)
    shutil.rmtree(clone)
    assert_serves_the_example(["venv/bin/plaintree", "serve", "--example", "--port", free_port()], folder)


def test_the_wheel_built_from_the_sdist_works_outside_the_checkout(clone, tmp_path):
    run([sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", clone], tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert_installs(wheel, clone, tmp_path)


def test_a_git_url_installs(clone, tmp_path):
    assert_installs(f"git+{clone.as_uri()}", clone, tmp_path)


def test_make_run_needs_only_a_clone(clone):
    require("make")
    assert_serves_the_example(["make", "run", f"ARGS=--port {free_port()}"], clone)
    assert run("git status --porcelain", clone).stdout == "?? serve.log\n"


def test_the_pins_cover_all_that_the_project_needs(clone):
    command = "uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate --no-header"
    pins = [line for line in (clone / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    resolved = run(f"{command} --constraint constraints.txt", clone).stdout.splitlines()
    assert resolved == pins, "run `make constraints`"
