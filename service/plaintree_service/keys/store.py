"""Keys in the database. A revoked key keeps its row, so that a name in the audit trail means one key for ever."""

import hashlib
import secrets

from sqlalchemy import Connection, exists, insert, select, update

from plaintree_service.audit import trail
from plaintree_service.audit.schemas import Action
from plaintree_service.database.engine import next_revision
from plaintree_service.database.tables import keys, now
from plaintree_service.http.access import KeyScope
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.keys.schemas import Key, KeyPage, KeyRequest, NewKey

PREFIX = "plaintree_"


def digest(secret: bytes) -> bytes:
    """A key is 256 random bits, so a fast hash without salt leaves nothing to guess."""
    return hashlib.sha256(secret).digest()


def add(connection: Connection, request: KeyRequest, *, has_administrator: bool) -> NewKey:
    revision, name = next_revision(connection), request.name
    if connection.scalar(select(exists().where(keys.c.name == name))):
        raise ApiError(409, f"There is, or was, a key called {name}. Names are not reused, so choose another.")
    if not (has_administrator or KeyScope.ADMIN in request.scopes or any_made(connection)):
        remedy = "Give it the scope `admin`, so that it can make others, or set PLAINTREE_API_KEY."
        raise ApiError(409, f"The first key ends the use of this service without one. {remedy}")
    secret, scopes = PREFIX + secrets.token_hex(32), [scope for scope in KeyScope if scope in request.scopes]
    row = {"name": name, "scopes": scopes, "created_at": now(), "revoked_at": None}
    connection.execute(insert(keys), row | {"digest": digest(secret.encode()), "revision": revision})
    trail.record(connection, Action.KEY_CREATED, name, scopes=scopes)
    return NewKey.model_validate(row | {"key": secret})


def revoke(connection: Connection, name: str) -> None:
    revision = next_revision(connection)
    if not (key := connection.execute(select(keys).where(keys.c.name == name)).first()):
        raise ApiError(404, f"There is no key called {name}. GET /keys lists them.")
    if key.revoked_at is None:
        connection.execute(update(keys).where(keys.c.name == name).values(revoked_at=now(), revision=revision))
        trail.record(connection, Action.KEY_REVOKED, name)


def page(connection: Connection, paging: Pagination) -> KeyPage:
    rows, total = paging.read(connection, select(keys).order_by(keys.c.created_at.desc(), keys.c.name))
    return KeyPage(total=total, keys=[Key.model_validate(row) for row in rows])


def any_made(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().select_from(keys))))


def changed(connection: Connection, since: int) -> list[tuple[int, bytes, Key]]:
    """The revision, digest and state of each key that was made or revoked after the revision `since`."""
    rows = connection.execute(select(keys).where(keys.c.revision > since).order_by(keys.c.revision)).mappings()
    return [(row["revision"], row["digest"], Key.model_validate(row)) for row in rows]
