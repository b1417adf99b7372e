"""Queueing a fit, and the job handler that loads its inputs and stores its model.

A fit that its caller sends again with the same `Idempotency-Key` gets the version that it made the first time.
"""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, select, update

from plaintree.errors import InputError
from plaintree_service.database.engine import next_revision
from plaintree_service.database.tables import versions
from plaintree_service.datasets import store as datasets
from plaintree_service.fits import tasks
from plaintree_service.fits.tasks import FitIdentity
from plaintree_service.http.access import caller
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import aliases, lookup
from plaintree_service.models import store as models
from plaintree_service.models.packing import PackedModel, Part
from plaintree_service.models.promotion import RECENT_DAYS
from plaintree_service.models.schemas import ModelVersion
from plaintree_service.monitoring import store as monitoring
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Claim, Status
from plaintree_service.settings import Settings

IDEMPOTENCY_HEADER = "Idempotency-Key"


def find_earlier_version(connection: Connection, identity: FitIdentity) -> ModelVersion | None:
    """The version that this caller's earlier request with this idempotency key made, if any."""
    query = select(*versions.c["name", "version", "fingerprint"]).filter_by(**_key_columns(identity))
    if not (row := connection.execute(query).mappings().first()):
        return None
    if row["fingerprint"] != identity.fingerprint:
        remedy = "Give each new fit a new key, and send a retry unchanged."
        cause = f"This {IDEMPOTENCY_HEADER} was used for a different fit, {lookup.ref_of(row)}."
        raise InputError.about(IDEMPOTENCY_HEADER, f"{cause} {remedy}")
    return lookup.get(connection, lookup.ref_of(row))


def submit(
    connection: Connection, fit: tasks.Submission, max_queued: int, identity: FitIdentity | None = None
) -> ModelVersion:
    dataset = fit.table if isinstance(fit.table, str) else datasets.add(connection, fit.table, inline=True).id
    revision, version_id = next_revision(connection), uuid4().hex
    if identity and (earlier := find_earlier_version(connection, identity)):  # a concurrent retry committed first
        datasets.release(connection, dataset)
        return earlier
    queue.require_capacity(connection, max_queued)
    datasets.require(connection, dataset)
    columns = {"promote": fit.promote, "dataset": dataset, "spec": fit.spec, "description": fit.description}
    ref = models.add(connection, version_id, fit.name, revision, **columns, **retry_columns(identity))
    queue.enqueue(connection, revision, version_id)
    return lookup.get(connection, ref)


def retry_columns(identity: FitIdentity | None) -> dict[str, str]:
    """Those of a new version by which a retry finds it."""
    return _key_columns(identity) | {"fingerprint": identity.fingerprint} if identity else {}


def _key_columns(identity: FitIdentity) -> dict[str, str]:
    return {"idempotency_key": identity.key, "idempotency_owner": caller.get().actor}


def _copy_version(connection: Connection, folder: Path, ref: Ref) -> tasks.Earlier | None:
    """None if it has been deleted."""
    with suppress(ApiError), (document := folder / f"document-{ref.label}").open("wb") as target:
        dataset = models.training_table(connection, lookup.copy_part(connection, ref, Part.DOCUMENT, target))
        table = datasets.copy_table(connection, folder, dataset, f"table-{ref.label}") if dataset else None
        return tasks.Earlier(str(ref), document, table)
    return None


class FitHandler:
    def load(self, connection: Connection, claim: Claim, settings: Settings, folder: Path) -> queue.JobTask:
        table, max_mb = datasets.copy_table(connection, folder, claim.dataset), settings.max_model_mb
        own, copy = lookup.find(connection, claim.ref), cache(partial(_copy_version, connection, folder))
        origin = copy(Ref.parse(parent)) if (parent := own["description"].get("parent")) else None
        task = partial(tasks.fit, table=table, spec=claim.fit_spec, limits=settings.limits, max_model_mb=max_mb)
        if own["promote"] and (live := aliases.holder(connection, own["name"], LIVE)):
            traffic = monitoring.latest(connection, live["id"], monitoring.start_of_hour(24 * RECENT_DAYS))
            task = partial(task, live=copy(lookup.ref_of(live)), traffic=traffic)
        return partial(task, origin=origin, edit=own["description"].get("edit"))

    def set_status(self, connection: Connection, claim: Claim, status: Status, **columns: Any) -> None:
        models.set_status(connection, claim.version_id, status, **columns)

    def save(self, connection: Connection, claim: Claim, result: PackedModel) -> None:
        models.store_parts(connection, claim.version_id, result)
        models.make_ready(connection, claim.ref, result, next_revision(connection))
        if (lookup.find(connection, claim.ref)["description"]["edit"] or {}).get("dataset"):  # it only measured it
            connection.execute(update(versions).filter_by(id=claim.version_id).values(dataset=None))
            datasets.release(connection, claim.dataset)
