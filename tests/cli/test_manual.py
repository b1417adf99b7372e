"""The commands in the pages on access and monitoring run as they are printed."""

import json
import re

from tests.cli.support import ROOT, require, run
from tests.conftest import eventually
from tests.service.support import as_csv, fit, ok


def shell_blocks(page):
    return re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_pages_commands_run(start_service, tmp_path):
    require("curl")
    service = start_service()
    rows = [{"months": months, "plan": "basic", "left": "yes" if months < 20 else "no"} for months in range(40)]
    for _ in range(4):
        fit(service, "churn", rows=rows, target="left")
    (tmp_path / "training.csv").write_bytes(as_csv(rows))
    for block in shell_blocks("monitoring.md"):
        run(block.replace("curl ", "curl --fail --noproxy '*' ").replace("localhost:8000", service.url), tmp_path)
    eventually(lambda: ok(service.client.get("/models/churn/live-metrics"))["against"]["rows"] == 1)

    admin = run("plaintree keys create root --scope admin", tmp_path, PLAINTREE_URL=service.url).stdout.strip()
    (commands,), variables = shell_blocks("access.md"), {"PLAINTREE_URL": service.url, "PLAINTREE_API_KEY": admin}
    key, header, newest, _ = run(commands, tmp_path, **variables).stdout.splitlines()
    assert (header.split()[:2], newest.split()[:2]) == (["key", "scopes"], ["checkout", "predict"])
    assert json.loads(run("plaintree keys list --json", tmp_path, **variables).stdout)["keys"][0]["revoked_at"]
    assert "needs its key" in run("plaintree models", tmp_path, 1, **variables | {"PLAINTREE_API_KEY": key}).stderr
