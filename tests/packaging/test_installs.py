"""Each way to install gives a service that fits and predicts."""

import json
import shutil
import sys

import pytest

from tests.cli.support import ROOT, curl_line, require, run, serving
from tests.conftest import free_port

pytestmark = pytest.mark.system
PINS = ["--constraint", ROOT / "constraints.txt"]
USES_THE_LIBRARY = """
import sys
import plaintree

with open("claims.csv", "w") as file:
    file.write("amount,fraud\\n" + "".join(f"{10 * i + 0.5},{'yes' if i > 200 else 'no'}\\n" for i in range(300)))
print(model := plaintree.fit("claims.csv", target="fraud", positive="yes"))
answers = model.predict([{"amount": 2500}])
model.save("claims.json")
client = plaintree.Client(sys.argv[1])
version = client.push(plaintree.load("claims.json"), name="claims")
assert client.predict("claims", [{"amount": 2500}]) == answers
print(version.ref, answers[0]["prediction"])
"""


def assert_serves_the_example(command, folder, then=lambda: None):
    with serving(command, folder) as printed:
        answer = json.loads(run(curl_line(printed), folder).stdout)
        then()
    assert (answer["model"], answer["predictions"][0]["prediction"]) == ("example@1", "yes")


def assert_installs(source, clone, folder):
    run(["uv", "venv", "--python", sys.executable, "venv"], folder)
    run(["uv", "pip", "install", "--python", "venv", *PINS, source], folder)
    shutil.rmtree(clone)
    port = free_port()

    def use_the_library():
        printed = run(["venv/bin/python", "-c", USES_THE_LIBRARY, f"http://127.0.0.1:{port}"], folder).stdout
        assert printed.startswith("model: auto, classification of fraud.")
        assert "On 300 held-out rows" in printed
        assert printed.endswith("claims@1 yes\n")

    assert_serves_the_example(["venv/bin/plaintree", "serve", "--example", "--port", port], folder, use_the_library)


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
