"""Policies in the database. None is ever changed or deleted, so that every past decision can be traced."""

import asyncio
from contextlib import suppress
from typing import Annotated

from sqlalchemy import Connection, RowMapping, false, func, insert, select

from plaintree.errors import InputError
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import Database, next_revision
from plaintree_service.database.tables import now, policies
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, MAX_VERSION, Ref
from plaintree_service.policies.schemas import PolicyPage, PolicyRequest, PolicyVersion
from plaintree_service.runtime.state import instance_of


def parse_ref(text: str) -> Ref:
    """A name alone has the label LIVE, which for a policy is always the newest version."""
    with suppress(InputError):
        if isinstance((ref := Ref.parse(text)).label, int) or ref.label == LIVE:
            return ref
    raise InputError(f"{text[:120]!r} does not name a policy. Write it as claims, for the newest version, or claims@2.")


def add(connection: Connection, request: PolicyRequest) -> PolicyVersion:
    revision, name = next_revision(connection), request.name
    number = 1 + (connection.scalar(select(func.max(policies.c.version)).where(policies.c.name == name)) or 0)
    row = {"name": name, "version": number, "revision": revision, "created_at": now()}
    connection.execute(insert(policies), row | {"policy": request.model_dump(mode="json", exclude={"name"})})
    record_event(connection, Action.POLICY_CREATED, name, version=number)
    return get(connection, Ref(name, number))


def get(connection: Connection, ref: Ref) -> PolicyVersion:
    query = select(policies).where(policies.c.name == ref.name).order_by(policies.c.version.desc()).limit(1)
    if isinstance(ref.label, int):
        query = query.where(policies.c.version == ref.label if ref.label <= MAX_VERSION else false())
    if not (row := connection.execute(query).mappings().first()):
        raise ApiError(404, f"There is no policy {ref.name if ref.label == LIVE else ref}. GET /policies lists them.")
    return _to_response(row)


def page(connection: Connection, paging: Pagination, name: str | None) -> PolicyPage:
    query = select(policies).where(*([policies.c.name == name] if name else []))
    rows, total = paging.read(connection, query.order_by(policies.c.revision.desc()))
    return PolicyPage(total=total, policies=[_to_response(row) for row in rows])


def _newer_than(connection: Connection, revision: int) -> list[tuple[int, PolicyVersion]]:
    query = select(policies).where(policies.c.revision > revision).order_by(policies.c.revision)
    return [(row["revision"], _to_response(row)) for row in connection.execute(query).mappings()]


def _to_response(row: RowMapping) -> PolicyVersion:
    return PolicyVersion.model_validate({**row, "ref": f"{row['name']}@{row['version']}"})


class PolicyCache:
    """Every policy, in memory, so that a decision does not wait for the database."""

    def __init__(self, database: Database) -> None:
        self._database, self._revision, self._lock = database, 0, asyncio.Lock()
        self._policies: dict[Ref, PolicyVersion] = {}

    async def get(self, text: str) -> PolicyVersion:
        """Falls back to the database, since another process may have made the policy a moment ago."""
        ref = parse_ref(text)
        return self._policies.get(ref) or await self._database.read(get, ref)

    async def refresh(self) -> None:
        async with self._lock:
            for revision, policy in await self._database.read(_newer_than, self._revision):
                self._revision = revision
                self._policies |= {Ref(policy.name, policy.version): policy, Ref(policy.name, LIVE): policy}


PolicyCacheDep = Annotated[PolicyCache, instance_of(PolicyCache)]
