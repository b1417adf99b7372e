"""The prediction log keeps its rows in compressed blocks, with an index of their ids beside them."""

import zlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

import numpy as np
import orjson
import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ROWS_AT_ONCE = 1000
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    version = sa.ForeignKey("versions.id", name="fk_log_blocks_version_id", ondelete="CASCADE")
    blocks = op.create_table(
        "log_blocks",
        sa.Column("id", _SERIAL),
        sa.Column("version_id", sa.Text, version, nullable=False),
        sa.Column("shadow", sa.Boolean, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("prediction_id", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("n_rows", sa.Integer, nullable=False),
        sa.Column("prediction_ids", sa.JSON, nullable=False),
        sa.Column("runs", sa.JSON, nullable=False),
        sa.Column("row_ids", sa.JSON, nullable=False),
        sa.Column("outputs", sa.LargeBinary, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_log_blocks"),
        sa.UniqueConstraint("version_id", "at", "prediction_id", "position", name="uq_log_blocks_version_id"),
    )
    op.create_table(
        "log_keys",
        sa.Column("version_id", sa.Text),
        sa.Column("is_row_id", sa.Boolean),
        sa.Column("key", sa.Text),
        sa.Column("block_id", sa.BigInteger),
        sa.PrimaryKeyConstraint("version_id", "is_row_id", "key", "block_id", name="pk_log_keys"),
        sqlite_with_rowid=False,
    )
    block = sa.ForeignKey("log_blocks.id", name="fk_unindexed_blocks_block_id", ondelete="CASCADE")
    unindexed = op.create_table(
        "unindexed_blocks",
        sa.Column("block_id", _SERIAL, block, autoincrement=False),
        sa.PrimaryKeyConstraint("block_id", name="pk_unindexed_blocks"),
    )
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":  # Trying to compress them would take longer than all the rest.
        for column in ("prediction_ids", "runs", "row_ids", "outputs", "data"):
            op.execute(f"ALTER TABLE log_blocks ALTER {column} SET STORAGE EXTERNAL")
    for rows in _logged_rows(connection):
        groups = groupby(rows, lambda row: (row.version_id, row.shadow, row.at.replace(microsecond=0)))
        connection.execute(sa.insert(blocks), [_block(list(group)) for _, group in groups])
    connection.execute(sa.insert(unindexed).from_select(["block_id"], sa.select(blocks.c.id)))
    op.drop_table("logged_rows")


def _logged_rows(connection: sa.Connection) -> Iterator[Any]:
    rows = sa.Table("logged_rows", sa.MetaData(), autoload_with=connection)
    key = list(rows.primary_key)
    query = first = sa.select(rows).order_by(*key).limit(_ROWS_AT_ONCE)
    while batch := connection.execute(query).all():
        yield batch
        query = first.where(sa.tuple_(*key) > tuple(batch[-1]._mapping[column] for column in key))


def _block(rows: list[Any]) -> dict[str, Any]:
    """Each row is an entry and a run of its own."""
    lines = [
        [{"predictions": [row.answer]}, None if row.inputs is None else [[[*row.inputs], [[*row.inputs.values()]]]]]
        for row in rows
    ]
    last = {name: rows[-1]._mapping[name] for name in ("version_id", "shadow", "at", "prediction_id", "position")}
    return last | {
        "n_rows": len(rows),
        "prediction_ids": [row.prediction_id for row in rows],
        "runs": [[(row.at - datetime(1970, 1, 1)) // timedelta(microseconds=1), row.position, 1] for row in rows],
        "row_ids": [row.row_id for row in rows],
        "outputs": np.array([row.outputs for row in rows], np.float64).tobytes(),
        "data": zlib.compress(b"\n".join(map(orjson.dumps, lines)), 1),
    }
