"""`plaintree serve` and its example."""

import json
import select
import socket

import httpx
import pytest

from tests.cli.support import curl_line, run, serving
from tests.conftest import free_port

KEY = "k3y-'$\"-0f-the-test"


@pytest.mark.system
def test_the_example_is_fitted_once_and_its_curl_line_works(tmp_path):
    port = free_port()
    command, url = ["plaintree", "serve", "--example", "--port", port], f"http://127.0.0.1:{port}"
    with serving(command, tmp_path, PLAINTREE_API_KEY=KEY) as printed:
        assert "simulated" in printed
        assert "k3y" not in printed
        answer = json.loads(run(curl_line(printed), tmp_path, PLAINTREE_API_KEY=KEY).stdout)
        assert (answer["model"], answer["predictions"][0]["prediction"]) == ("example@1", "yes")
        assert "example@1" in run(["plaintree", "models"], tmp_path, PLAINTREE_URL=url, PLAINTREE_API_KEY=KEY).stdout
        assert "Set PLAINTREE_API_KEY" in run(["plaintree", "models"], tmp_path, status=1, PLAINTREE_URL=url).stderr
    with serving(command, tmp_path) as printed:
        assert json.loads(run(curl_line(printed), tmp_path).stdout)["model"] == "example@1"
        assert httpx.get(f"{url}/models", trust_env=False).json()["total"] == 1
        assert httpx.delete(f"{url}/models/example@1", trust_env=False).status_code == 204
    with serving(command, tmp_path) as printed:
        assert "curl" not in printed
        assert httpx.get(f"{url}/models", trust_env=False).json()["total"] == 0


def test_a_taken_port_is_explained_and_its_holder_is_sent_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        done = run(["plaintree", "serve", "--example", "--port", holder.getsockname()[1]], tmp_path, status=1)
        assert select.select([holder], [], [], 0)[0] == []
    assert done.stderr.startswith("Cannot listen on 127.0.0.1")


def test_warm_up_says_so_if_its_work_would_be_lost(tmp_path):
    (tmp_path / "a-file").touch()  # No permission stops root, so Numba gets one folder, which cannot be made.
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": "a-file/cache"}
    assert "Name one in NUMBA_CACHE_DIR" in run(["plaintree", "warm-up"], tmp_path, **nowhere).stderr
