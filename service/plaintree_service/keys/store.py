"""Keys in the database. A revoked key keeps its row, so that a name in the audit trail means one key for ever."""

import asyncio
import hashlib
import secrets
from typing import Annotated

from sqlalchemy import Connection, exists, insert, select, update

from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database.engine import Database, next_revision
from plaintree_service.database.tables import keys, now
from plaintree_service.http.access import ADMINISTRATOR, KeyHolder, KeyScope
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.keys.schemas import CreatedKey, Key, KeyPage, KeyRequest
from plaintree_service.runtime.polling import POLL_SECONDS
from plaintree_service.runtime.state import instance_of
from plaintree_service.settings import Settings

_PREFIX = "plaintree_"
_IMPLIED_SCOPES = {KeyScope.WRITE: {KeyScope.WRITE, KeyScope.READ}, KeyScope.ADMIN: set(KeyScope)}


def _digest(secret: bytes) -> bytes:
    """A key is 256 random bits, so a fast hash without salt is enough."""
    return hashlib.sha256(secret).digest()


def add(connection: Connection, request: KeyRequest, *, has_administrator: bool) -> CreatedKey:
    revision, name = next_revision(connection), request.name
    if connection.scalar(select(exists().where(keys.c.name == name))):
        raise ApiError(409, f"There is, or was, a key called {name}. Names are not reused, so choose another.")
    if not (has_administrator or KeyScope.ADMIN in request.scopes or any_created(connection)):
        remedy = "Give it the scope `admin`, so that it can make others, or set PLAINTREE_API_KEY."
        raise ApiError(409, f"The first key ends the use of this service without one. {remedy}")
    secret, scopes = _PREFIX + secrets.token_hex(32), [scope for scope in KeyScope if scope in request.scopes]
    row = {"name": name, "scopes": scopes, "created_at": now(), "revoked_at": None}
    connection.execute(insert(keys), row | {"digest": _digest(secret.encode()), "revision": revision})
    record_event(connection, Action.KEY_CREATED, name, scopes=scopes)
    return CreatedKey.model_validate(row | {"key": secret})


def revoke(connection: Connection, name: str) -> None:
    revision = next_revision(connection)
    if not (key := connection.execute(select(keys).where(keys.c.name == name)).first()):
        raise ApiError(404, f"There is no key called {name}. GET /keys lists them.")
    if key.revoked_at is None:
        connection.execute(update(keys).where(keys.c.name == name).values(revoked_at=now(), revision=revision))
        record_event(connection, Action.KEY_REVOKED, name)


def page(connection: Connection, paging: Pagination) -> KeyPage:
    rows, total = paging.read(connection, select(keys).order_by(keys.c.created_at.desc(), keys.c.name))
    return KeyPage(total=total, keys=[Key.model_validate(row) for row in rows])


def any_created(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().select_from(keys))))


def _changed_since(connection: Connection, since: int) -> list[tuple[int, bytes, Key]]:
    """The revision, digest and state of each key that was made or revoked after the revision `since`."""
    rows = connection.execute(select(keys).where(keys.c.revision > since).order_by(keys.c.revision)).mappings()
    return [(row["revision"], row["digest"], Key.model_validate(row)) for row in rows]


class KeyCache:
    """The valid keys, in memory, so that checking one never waits for the database."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._revision, self._lock = database, 0, asyncio.Lock()
        self._holders: dict[bytes, KeyHolder] = {}
        if settings.api_key:
            digest = _digest(settings.api_key.get_secret_value().encode())
            self._holders[digest] = KeyHolder(ADMINISTRATOR, frozenset(KeyScope))
        self.required = bool(self._holders)
        """Whether callers need a key. Once a named key has existed, they always do."""

    def holder(self, secret: bytes) -> KeyHolder | None:
        """The lookup is by digest, so its timing reveals nothing about a key."""
        return self._holders.get(_digest(secret))

    async def wait_for_holder(self, secret: bytes) -> KeyHolder | None:
        """Look again after the next poll, since another process may have made the key a moment ago."""
        if secret.startswith(_PREFIX.encode()):
            await asyncio.sleep(2 * POLL_SECONDS)
        return self.holder(secret)

    async def refresh(self) -> None:
        async with self._lock:
            for revision, digest, key in await self._database.read(_changed_since, self._revision):
                self._revision, self.required = revision, True
                if key.revoked_at:
                    self._holders.pop(digest, None)
                else:
                    scopes = frozenset(
                        implied for scope in key.scopes for implied in _IMPLIED_SCOPES.get(scope, {scope})
                    )
                    self._holders[digest] = KeyHolder(key.name, scopes)


KeyCacheDep = Annotated[KeyCache, instance_of(KeyCache)]
