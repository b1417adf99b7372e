"""What `plaintree serve` runs: checks the settings, migrates the database and starts uvicorn's workers."""

import gc
import os
import socket
import sys
from contextlib import ExitStack, closing

import uvicorn
from pydantic import ValidationError
from sqlalchemy.exc import ArgumentError, DBAPIError
from starlette.types import ASGIApp

from plaintree_service.cli.terminal import CommandError
from plaintree_service.database.engine import Database, UnknownRevision
from plaintree_service.http.access import is_loopback
from plaintree_service.http.connections import LimitedProtocol
from plaintree_service.keys import store as keys
from plaintree_service.runtime import logs
from plaintree_service.runtime.child import exit_with_parent
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.startup import gc_frozen_after
from plaintree_service.settings import Settings

_SHUTDOWN_SECONDS = 8  # container runtimes kill after ten
_GIL_SECONDS = 0.0005  # how long a busy thread can keep the event loop waiting, several times in each request
_YOUNG_OBJECTS = 3000  # at Python 3.11's 700, sixteen requests under way start a collection in every turn
_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # prometheus_client reads it when a worker imports it


def serve(host: str, port: int, workers: int) -> None:
    """Migrate the database and serve until stopped."""
    settings = _read_settings()
    logs.configure(settings)
    has_named_keys = _migrate(settings)
    if not (settings.api_key or has_named_keys):
        if not is_loopback(host):
            raise CommandError(f"Other machines could reach {host!r}. Set PLAINTREE_API_KEY, or serve on 127.0.0.1.")
        if settings.root_path or settings.trusted_proxies:
            raise CommandError("Other machines could reach the service through its proxy. Set PLAINTREE_API_KEY.")
    _check_address(host, port)
    for variable in (_METRICS_FOLDER, _METRICS_FOLDER.lower()):  # another program's files must not be added in
        os.environ.pop(variable, None)
    with ExitStack() as stack:
        if workers > 1:
            os.environ[_METRICS_FOLDER] = str(stack.enter_context(ScratchDirectory()).new_folder())
        uvicorn.run(
            f"{__name__}:{_worker_app.__name__}",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            lifespan="on",
            http=LimitedProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=bool(settings.trusted_proxies),
            forwarded_allow_ips=settings.trusted_proxies,
            server_header=False,
            timeout_keep_alive=settings.keep_alive_seconds,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=20,  # if a worker dies during a check, its restart or a stop waits so long
        )


def _worker_app() -> ASGIApp:
    exit_with_parent()
    logs.configure(settings := Settings())
    LimitedProtocol.stall_seconds = settings.max_stall_seconds
    sys.setswitchinterval(_GIL_SECONDS)
    gc.set_threshold(_YOUNG_OBJECTS)
    with gc_frozen_after():
        from plaintree_service.app import create_app  # here, since a supervisor of workers needs none of it

        return create_app(settings)


def _read_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        faults = [
            f"PLAINTREE_{str(e['loc'][0]).upper()}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
        ]
        raise CommandError(f"A setting is not valid. {'; '.join(faults)}.") from None
    if settings.dask_scheduler and "max_fit_memory_mb" in settings.model_fields_set:
        remedy = "Unset it, and give the workers a --memory-limit."
        raise CommandError(f"PLAINTREE_MAX_FIT_MEMORY_MB cannot be held to on a Dask cluster. {remedy}")
    return settings


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", str(error)).partition(" (while")[0]
        raise CommandError(f"Cannot listen on {host} port {port}: {cause}. Choose another --host or --port.") from None


def _migrate(settings: Settings) -> bool:
    """Migrate the database, and return whether it has ever had a named key."""
    try:
        with closing(Database(settings.database_url)) as database:
            database.migrate()
            return database.read_now(keys.any_created)
    except (ArgumentError, ValueError, ImportError) as error:
        raise CommandError(f"PLAINTREE_DATABASE_URL is not valid: {error}") from None
    except (DBAPIError, OSError) as error:
        cause = str(error.orig if isinstance(error, DBAPIError) else error).strip()
        message = f"The database that PLAINTREE_DATABASE_URL names cannot be used: {cause}"
        raise CommandError(*message.splitlines()) from None
    except UnknownRevision as error:
        raise CommandError(f"The database belongs to a newer Plaintree, or to another program: {error}") from None
