"""Large compressed values, stored in chunks so that neither a row nor a process must hold one whole."""

from functools import partial
from typing import IO, BinaryIO

from sqlalchemy import Connection, delete, insert, select

from plaintree_service.database.tables import chunks

CHUNK_BYTES = 2**20


def store(connection: Connection, owner: str, kind: str, source: BinaryIO) -> None:
    for position, data in enumerate(iter(partial(source.read, CHUNK_BYTES), b"")):
        connection.execute(insert(chunks), {"owner": owner, "kind": kind, "position": position, "data": data})


def load(connection: Connection, owner: str, kind: str, target: IO[bytes]) -> bool:
    """Copy the value into `target`, and return whether there is one."""
    query = select(chunks.c.data).where(chunks.c.owner == owner, chunks.c.kind == kind).order_by(chunks.c.position)
    with connection.execute(query.execution_options(yield_per=8)) as pieces:
        return sum(target.write(data) for data in pieces.scalars()) > 0


def remove(connection: Connection, owner: str) -> None:
    connection.execute(delete(chunks).where(chunks.c.owner == owner))
