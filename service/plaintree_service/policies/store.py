"""Policies in the database. None is ever changed or deleted, so that every past decision can be traced."""

import asyncio
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, NamedTuple

from cachetools import LRUCache
from sqlalchemy import ColumnElement, Connection, RowMapping, Text, case, cast, false, func, insert, select, update

from plaintree.errors import InputError
from plaintree.predict.policy import Policy
from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import Database, next_revision
from plaintree_service.database.tables import now, policies
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import LIVE, MAX_VERSION, Ref
from plaintree_service.policies.schemas import PolicyPage, PolicyRequest, PolicyVersion
from plaintree_service.runtime.state import instance_of
from plaintree_service.settings import MB

_LONGEST_LISTED = 100_000  # characters of JSON
_CACHE_BYTES = 128 * MB
_JSON = cast(policies.c.policy, Text)
_ABOUT = policies.c["name", "version", "created_at", "retired_at"]
_IN_USE = policies.c.retired_at.is_(None)


class StoredPolicy(NamedTuple):
    """A version as its JSON, which is small to keep and quick to send to a child however long its lists are."""

    ref: str
    json: bytes

    @property
    def policy(self) -> Policy:
        return Policy.model_validate_json(self.json)


@lru_cache(1024)
def parse_ref(text: str) -> Ref:
    """A name alone has the label LIVE, which for a policy is the newest version that is not retired."""
    with suppress(InputError):
        if isinstance((ref := Ref.parse(text)).label, int) or ref.label == LIVE:
            return ref
    raise InputError(f"{text[:120]!r} does not name a policy. Write it as claims, for the newest version, or claims@2.")


def add(connection: Connection, request: PolicyRequest) -> PolicyVersion:
    revision, name = next_revision(connection), request.name
    number = 1 + (connection.scalar(select(func.max(policies.c.version)).where(policies.c.name == name)) or 0)
    row = {"name": name, "version": number, "revision": revision, "created_at": now()}
    connection.execute(
        insert(policies), row | {"policy": request.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)}
    )
    record_event(connection, Action.POLICY_CREATED, name, version=number)
    return PolicyVersion.model_validate(row | {"ref": f"{name}@{number}", "policy": request, "retired_at": None})


def retire(connection: Connection, ref: Ref) -> None:
    """A name alone retires every version."""
    revision, _ = next_revision(connection), _find(connection, ref)
    change = update(policies).where(*_named(ref), _IN_USE).values(retired_at=now(), revision=revision)
    if versions := sorted(connection.scalars(change.returning(policies.c.version))):
        record_event(connection, Action.POLICY_RETIRED, ref.name, versions=versions)


def _named(ref: Ref) -> list[ColumnElement[bool]]:
    if not isinstance(ref.label, int):
        return [policies.c.name == ref.name]
    return [policies.c.name == ref.name, policies.c.version == ref.label if ref.label <= MAX_VERSION else false()]


def _find(connection: Connection, ref: Ref) -> RowMapping:
    query = select(*_ABOUT).where(*_named(ref)).order_by(_IN_USE.desc(), policies.c.version.desc()).limit(1)
    if not (row := connection.execute(query).mappings().first()):
        raise ApiError(404, f"There is no policy {ref.name if ref.label == LIVE else ref}. GET /policies lists them.")
    return row


def _json(connection: Connection, row: RowMapping) -> str:
    return connection.scalars(select(_JSON).where(*_named(Ref(row["name"], row["version"])))).one()


def get(connection: Connection, ref: Ref) -> PolicyVersion:
    return _to_response(row := _find(connection, ref), _json(connection, row))


def get_in_use(connection: Connection, ref: Ref) -> StoredPolicy:
    row = _find(connection, ref)
    if row["retired_at"]:
        named = ref.name if ref.label == LIVE else ref
        raise ApiError(409, f"The policy {named} is retired. Name another, or send it again as a new version.")
    return StoredPolicy(f"{ref.name}@{row['version']}", _json(connection, row).encode())


def page(connection: Connection, paging: Pagination, name: str | None, retired: bool) -> PolicyPage:
    is_short = (func.length(_JSON) <= _LONGEST_LISTED) | ~_JSON.contains('"overrides"')
    query = select(*_ABOUT, case((is_short, _JSON)).label("json")).where(~_IN_USE if retired else _IN_USE)
    query = query.where(policies.c.name == name) if name else query
    rows, total = paging.read(connection, query.order_by(policies.c.revision.desc(), policies.c.version.desc()))
    return PolicyPage(total=total, policies=[_to_response(row, row["json"]) for row in rows])


def _to_response(row: RowMapping, json: str | None) -> PolicyVersion:
    policy = None if json is None else Policy.model_validate_json(json)
    return PolicyVersion.model_validate({**row, "ref": f"{row['name']}@{row['version']}", "policy": policy})


def _changed(connection: Connection, since: int) -> tuple[int, list[Ref], list[str]]:
    """The last revision, the versions that were retired, and the names that changed."""
    query = select(*_ABOUT, policies.c.revision).where(policies.c.revision > since).order_by(policies.c.revision)
    rows = connection.execute(query).all()
    names = list(dict.fromkeys(row.name for row in rows))
    return rows[-1].revision if rows else since, [Ref(row.name, row.version) for row in rows if row.retired_at], names


class PolicyCache:
    """Each name's newest version and the others in use, so that a decision does not wait for the database."""

    def __init__(self, database: Database) -> None:
        self._database, self._revision, self._lock = database, 0, asyncio.Lock()
        self._policies = LRUCache[Ref, StoredPolicy](_CACHE_BYTES, lambda policy: len(policy.json))

    def peek(self, text: str) -> StoredPolicy | None:
        return self._policies.get(parse_ref(text))

    async def get(self, text: str) -> StoredPolicy:
        try:
            return self._policies[ref := parse_ref(text)]
        except KeyError:
            async with self._lock:  # Reads take turns, so that a retired version is never stored again.
                return self._policies.get(ref) or await self._load(ref)

    async def _load(self, ref: Ref) -> StoredPolicy:
        policy = await self._database.read(get_in_use, ref)
        self._policies[ref] = self._policies[parse_ref(policy.ref)] = policy
        return policy

    async def refresh(self) -> None:
        async with self._lock:
            revision, retired, names = await self._database.read(_changed, self._revision)
            for ref in retired:
                self._policies.pop(ref, None)
            for ref in (Ref(name, LIVE) for name in names):
                try:
                    await self._load(ref)
                except ApiError:  # Every version is retired.
                    self._policies.pop(ref, None)
            self._revision = revision


PolicyCacheDep = Annotated[PolicyCache, instance_of(PolicyCache)]
