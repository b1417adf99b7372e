"""Small tables and calls that the service's tests share."""

import os
import uuid
from contextlib import suppress

import psutil

from plaintree_service.runtime.runner import FIT_PRIORITY
from tests.conftest import eventually


def table(low="a", high="b", n=40):
    return [{"x": i + 0.5, "y": low if i < n // 2 else high} for i in range(n)]


def as_csv(rows):
    return "\n".join([",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]).encode()


def new_name():
    return f"m-{uuid.uuid4().hex[:10]}"


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def problem(response, status):
    media_type = "application/json" if "/v2/" in f"{response.url.path}/" else "application/problem+json"
    assert (response.status_code, response.headers["content-type"]) == (status, media_type), response.text
    assert response.json()["status"] == status
    return response.json()


def send_fit(service, name=None, **fields):
    source = {} if "dataset" in fields else {"rows": table()}
    request = {"name": name or new_name(), "target": "y", "algorithm": "cart", "wait": 100, **source}
    return service.client.post("/fit", json=request | fields)


def fit(service, name=None, **fields):
    return ok(send_fit(service, name, **fields), 201)


def send_predict(service, ref, rows=({"x": 1},), **fields):
    return service.client.post("/predict", json={"model": ref, "rows": list(rows), **fields})


def label(service, ref):
    return ok(send_predict(service, ref))["predictions"][0]["prediction"]


def reaches(service, ref, status):
    return eventually(lambda: (version := ok(service.client.get(f"/models/{ref}")))["status"] == status and version)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def pool_processes(service, niceness=None):
    """The service's child processes, oldest first. `niceness` tells those of one pool."""
    processes = []
    for child in service.children():
        with suppress(psutil.Error):
            if "spawn_main" in " ".join(child.cmdline()) and niceness in (None, child.nice() - os.nice(0)):
                processes.append((child.create_time(), child.pid, child))
    return [child for *_, child in sorted(processes)]


def fit_process(service):
    """A fit that is refused starts one, and leaves no version."""
    problem(send_fit(service, target="absent"), 422)
    return eventually(lambda: pool_processes(service, FIT_PRIORITY))[-1]


def stalled_fit(service, name=None, **fields):
    """Submit a fit to a frozen fit process, so that it stays `running`. Return its ref and that process."""
    process = fit_process(service)
    process.suspend()
    ref = ok(send_fit(service, name, wait=0, **fields), 202)["ref"]
    reaches(service, ref, "running")
    return ref, process
