"""An idempotency key belongs to the caller who sent it. For the keys so far, the audit trail says who that was."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("versions", sa.Column("idempotency_owner", sa.Text))
    op.drop_index("ix_versions_idempotency_key")
    op.create_index("ix_versions_idempotency_key", "versions", ["idempotency_key", "idempotency_owner"], unique=True)
    versions = sa.table("versions", *map(sa.column, ("name", "version", "idempotency_key", "idempotency_owner")))
    events = sa.table("audit_events", *map(sa.column, ("actor", "action", "subject")), sa.column("details", sa.JSON))
    sender = sa.select(events.c.actor).where(
        events.c.action == "fit_submitted",
        events.c.subject == versions.c.name,
        events.c.details["version"].as_integer() == versions.c.version,
    )
    keyed = sa.update(versions).where(versions.c.idempotency_key.is_not(None))
    op.execute(keyed.values(idempotency_owner=sender.scalar_subquery()))
