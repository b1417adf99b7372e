"""`plaintree serve`, `warm-up` and `example`. Their heavy imports wait until they run."""

import csv
import json
import os
import random
import shlex
import sys
import threading
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from plaintree.progress import silent
from plaintree_service.cli.terminal import CommandError, connect, print_message, print_result
from plaintree_service.http.examples import EXAMPLE_MODEL
from plaintree_service.runtime.startup import gc_frozen_after

if TYPE_CHECKING:
    from plaintree.client import Client

_RISKS = {"basic": (0.75, 0.25), "plus": (0.35, 0.08), "premium": (0.10, 0.05)}  # in the first year, and later
_EXAMPLE_ROW = {"months": 3, "plan": "basic"}


def serve(
    host: Annotated[str, Option(help="Any address but loopback needs PLAINTREE_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    workers: Annotated[int, Option(min=1, help="How many processes answer requests.")] = 1,
    example: Annotated[bool, Option("--example", help="Fit a simulated example once; print a request to try.")] = False,
) -> None:
    """Migrate the database and serve."""
    with gc_frozen_after():
        from plaintree_service.cli import server

    if example:
        threading.Thread(target=_offer_example, args=[port], daemon=True).start()
    server.serve(host, port, workers)


def warm_up() -> None:
    """Compile ahead of the first start and of each algorithm's first fit."""
    from plaintree.compiled import is_cached_on_disk
    from plaintree.model.routing import find_leaves
    from plaintree.warming import warm_up_everything

    if is_cached_on_disk(find_leaves):
        warm_up_everything()
    else:
        print_message("Warning: Nothing was compiled, since no folder could keep it. Name one in NUMBA_CACHE_DIR.")


def example() -> None:
    """Print the example, a simulated table of 1,000 customers, as CSV."""
    rows = simulate_customers()
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def _offer_example(port: int) -> None:
    try:
        with connect(_wait_for_port(port)) as client:
            _wait_for_health(client)
            if not _has_had_example():
                _fit_example(client)
            _print_invitation(client)
    except CommandError as error:
        print_message("The example is not available.", *error.args)


def _wait_for_port(port: int) -> str:
    """The URL, once this process holds the port: neither key nor table may go to another program that does."""
    import psutil

    while True:
        time.sleep(0.2)
        for connection in psutil.Process().net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port:
                address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(connection.laddr.ip, connection.laddr.ip)
                return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _wait_for_health(client: "Client") -> None:
    from plaintree.client import UnreachableError

    while True:
        with suppress(UnreachableError):
            client.request("GET", "/health")
            return
        time.sleep(0.2)


def _has_had_example() -> bool:
    """The database keeps a name after its last version is deleted, which the API does not show."""
    from sqlalchemy import exists, select

    from plaintree_service.database.engine import Database
    from plaintree_service.database.tables import models
    from plaintree_service.settings import Settings

    query = select(exists().where(models.c.name == EXAMPLE_MODEL))
    with closing(Database(Settings().database_url)) as database:
        return bool(database.read_now(lambda connection: connection.scalar(query)))


def _fit_example(client: "Client") -> None:
    print_result(
        f"Fitting `{EXAMPLE_MODEL}` to a simulated table of customers. The first fit after an install compiles code."
    )
    # One long request, since polling would fill the log that the user is watching.
    client.fit(simulate_customers(), name=EXAMPLE_MODEL, target="left", wait=240, progress=silent)


def _print_invitation(client: "Client") -> None:
    """Print a request to try, unless the user has deleted the example or put another model in its place."""
    for version in client.versions(EXAMPLE_MODEL, limit=50):
        if version.version == 1 and version.pending:
            version = client.wait(version, progress=silent)
        if "live" in version.aliases and _EXAMPLE_ROW.keys() >= set(version.used_columns):
            print_result("", "Ask the example for a prediction:", "", f"  {_curl_line(client.url)}")
    print_result("", f"The console is at {client.url}/", f"The API is described at {client.url}/docs", "")


def _curl_line(url: str) -> str:
    key = ' -H "Authorization: Bearer $PLAINTREE_API_KEY"' if os.environ.get("PLAINTREE_API_KEY") else ""
    body = json.dumps({"model": EXAMPLE_MODEL, "rows": [_EXAMPLE_ROW]})
    return f"curl {shlex.quote(f'{url}/predict')}{key} -H 'Content-Type: application/json' -d '{body}'"


def simulate_customers() -> list[dict[str, Any]]:
    draw, rows = random.Random(0).random, []  # only `random()` is the same in every version of Python
    for _ in range(1000):
        months, plan = 1 + int(48 * draw() ** 1.5), list(_RISKS)[int(3 * draw() ** 1.3)]
        rows.append({"months": months, "plan": plan, "left": "yes" if draw() < _RISKS[plan][months > 12] else "no"})
    return rows
