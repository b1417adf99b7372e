"""Traffic remembers each process's last save."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("traffic", sa.Column("last_saves", sa.JSON, nullable=False, server_default="{}"))
