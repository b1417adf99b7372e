"""The bundled example: a simulated table of customers, and whether they left."""

import csv
import json
import random
import shlex
import sys

from plaintree_service.cli.client import Client, Json
from plaintree_service.cli.fit import follow
from plaintree_service.cli.terminal import show

# Not `churn`: a user's own first `churn` would be a second version, and the simulated one would go on answering.
NAME = "example"
_RISKS = {"basic": (0.75, 0.25), "plus": (0.35, 0.08), "premium": (0.10, 0.05)}  # in the first year, and later
_QUESTION = {"months": 3, "plan": "basic"}


def example() -> None:
    """Print the example, a simulated table of 1,000 customers, as CSV."""
    rows = _simulate()
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def fit_example(client: Client) -> None:
    show(f"Fitting `{NAME}` to a simulated table of customers. The first fit after an install compiles code.")
    # Asking again and again would fill the log that the user is watching.
    client.call("POST", "/fit", json={"name": NAME, "target": "left", "rows": _simulate(), "wait": 240})


def invite(client: Client) -> None:
    """Print a request to try, unless the user has deleted the example or put another model in its place."""
    for version in client.get("/models", name=NAME)["models"]:
        if version["version"] == 1 and version["status"] in ("queued", "running"):
            version = follow(client, version)
        if "live" in version["aliases"] and _QUESTION.keys() >= set(version["used_columns"]):
            show("", "Ask the example for a prediction:", "", f"  {_curl_line(client)}")
    show("", f"The console is at {client.url}/", f"The API is described at {client.url}/docs", "")


def _curl_line(client: Client) -> str:
    key = ' -H "Authorization: Bearer $PLAINTREE_API_KEY"' if client.key else ""
    body = json.dumps({"model": NAME, "rows": [_QUESTION]})
    return f"curl {shlex.quote(f'{client.url}/predict')}{key} -H 'Content-Type: application/json' -d '{body}'"


def _simulate() -> list[Json]:
    draw, rows = random.Random(0).random, []  # only `random()` is the same in every version of Python
    for _ in range(1000):
        months, plan = 1 + int(48 * draw() ** 1.5), list(_RISKS)[int(3 * draw() ** 1.3)]
        rows.append({"months": months, "plan": plan, "left": "yes" if draw() < _RISKS[plan][months > 12] else "no"})
    return rows
