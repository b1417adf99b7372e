"""What the protocol's metadata reads from the database."""

from sqlalchemy import Connection, select

from plaintree_service.database.tables import versions
from plaintree_service.runtime.queue import Status


def ready_versions(connection: Connection, name: str) -> list[str]:
    query = select(versions.c.version).where(versions.c.name == name, versions.c.status == Status.READY)
    return list(map(str, connection.scalars(query.order_by(versions.c.version))))
