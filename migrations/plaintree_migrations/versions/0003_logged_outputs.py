"""A logged row keeps the model's outputs as a list, which live metrics read in place of the whole answer."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ROWS_AT_ONCE = 5000


def upgrade() -> None:
    op.add_column("logged_rows", sa.Column("outputs", sa.JSON, nullable=False, server_default="[]"))
    connection = op.get_bind()
    rows = sa.Table("logged_rows", sa.MetaData(), autoload_with=connection)
    key = list(rows.primary_key)
    update = sa.update(rows).where(*(column == sa.bindparam(f"old_{column.name}") for column in key))
    query = first = sa.select(*key, rows.c.answer).order_by(*key).limit(_ROWS_AT_ONCE)
    while batch := connection.execute(query).all():
        names = [f"old_{column.name}" for column in key]
        connection.execute(
            update, [dict(zip(names, row, strict=False)) | {"outputs": _outputs(row.answer)} for row in batch]
        )
        query = first.where(sa.tuple_(*key) > tuple(batch[-1][:-1]))


def _outputs(answer: dict[str, Any]) -> list[float]:
    """Both databases keep the order of a JSON object's keys, which is that of the outputs. A flag has no, then yes."""
    numbers = answer.get("probabilities") or answer["prediction"]
    if not isinstance(numbers, dict):
        return [numbers]
    return [list(value.values())[1] if isinstance(value, dict) else value for value in numbers.values()]
