"""A policy's version can be retired."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("policies", sa.Column("retired_at", sa.DateTime))
