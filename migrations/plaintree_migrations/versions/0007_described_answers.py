"""A version says what it reads and answers, which a promotion compares. The stored documents have that."""

import gzip
from itertools import chain

import orjson
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    connection = op.get_bind()
    versions = sa.table("versions", sa.column("id"), sa.column("status"), sa.column("description", sa.JSON))
    chunks = sa.table("chunks", *map(sa.column, ("owner", "kind", "position")), sa.column("data", sa.LargeBinary))
    ready = sa.select(versions.c.id, versions.c.description).where(versions.c.status == "ready")
    for version_id, description in connection.execute(ready).all():
        pieces = sa.select(chunks.c.data).filter_by(owner=version_id, kind="document").order_by(chunks.c.position)
        document = orjson.loads(gzip.decompress(b"".join(connection.scalars(pieces))))
        schema, assessment = document["schema"], document["assessment"]
        units = {(column.get("between") or column).get("unit") for column in schema.get("target_columns", ())}
        levels = {column["name"]: column.get("levels") or [""] for column in schema["columns"]}
        for column in description["columns"]:
            column["numbered"] = all(level.removeprefix("-").isdecimal() for level in levels.get(column["name"], [""]))
        answers = {
            "classes": [*chain(*schema["target"].get("classes", ()))],
            "positive": assessment.get("positive") if assessment.get("scores") else None,
            "unit": units.pop() if len(units) == 1 else None,
        }
        connection.execute(sa.update(versions).filter_by(id=version_id).values(description=description | answers))
