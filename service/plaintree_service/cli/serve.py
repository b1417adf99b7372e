"""`plaintree serve` and `plaintree warm-up`. Their heavy imports wait until they run."""

import threading
import time
from contextlib import closing, suppress
from typing import Annotated

from typer import Option

from plaintree_service.cli.client import Client, Unreachable
from plaintree_service.cli.example import NAME, fit_example, invite
from plaintree_service.cli.terminal import Failure, tell
from plaintree_service.runtime.startup import gc_frozen_after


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
    try:
        server.serve(host, port, workers)
    except server.StartupError as error:
        raise Failure(*str(error).splitlines()) from None


def warm_up() -> None:
    """Compile ahead of the first start and of each algorithm's first fit."""
    from plaintree.warming import warm_up_everything

    warm_up_everything()


def _offer_example(port: int) -> None:
    try:
        client = _await_service(port)
        if not _has_had_example():
            fit_example(client)
        invite(client)
    except Failure as failure:
        tell("The example is not available.", *failure.args)


def _await_service(port: int) -> Client:
    """Wait for this process to hold the port, so that neither key nor table goes to another program that does."""
    import psutil

    while True:
        time.sleep(0.2)
        for connection in psutil.Process().net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port:
                address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(connection.laddr.ip, connection.laddr.ip)
                client = Client(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
                with suppress(Unreachable):
                    client.get("/health")
                    return client


def _has_had_example() -> bool:
    """The database keeps a name after its last version is deleted, which the API does not show."""
    import asyncio

    from sqlalchemy import exists, select

    from plaintree_service.database.engine import Database
    from plaintree_service.database.tables import models
    from plaintree_service.settings import Settings

    query = select(exists().where(models.c.name == NAME))
    with closing(Database(Settings().database_url)) as database:
        return bool(asyncio.run(database.read(lambda connection: connection.scalar(query))))
