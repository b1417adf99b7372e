"""Datasets, model versions, jobs, aliases, keys, the audit trail and monitoring."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_models()
    _create_access()
    _create_monitoring()


def _create_models() -> None:
    clock = op.create_table("clock", sa.Column("revision", sa.BigInteger, nullable=False))
    op.bulk_insert(clock, [{"revision": 0}])
    op.create_table(
        "chunks",
        sa.Column("owner", sa.Text),
        sa.Column("kind", sa.Text),
        sa.Column("position", sa.Integer),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("owner", "kind", "position", name="pk_chunks"),
    )
    op.create_table(
        "datasets",
        sa.Column("id", sa.Text),
        sa.Column("name", sa.Text),
        sa.Column("inline", sa.Boolean, nullable=False),
        sa.Column("n_rows", sa.BigInteger, nullable=False),
        sa.Column("n_columns", sa.Integer, nullable=False),
        sa.Column("n_bytes", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False, index=True),
        sa.Column("contents", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_datasets"),
    )
    op.create_table(
        "models",
        sa.Column("name", sa.Text),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.PrimaryKeyConstraint("name", name="pk_models"),
    )
    op.create_table(
        "versions",
        sa.Column("id", sa.Text),
        sa.Column("name", sa.Text, sa.ForeignKey("models.name", name="fk_versions_name"), nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("promote", sa.Boolean, nullable=False),
        sa.Column(
            "dataset",
            sa.Text,
            sa.ForeignKey("datasets.id", name="fk_versions_dataset", ondelete="SET NULL"),
            index=True,
        ),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("spec", sa.JSON),
        sa.Column("description", sa.JSON, nullable=False),
        sa.Column("error", sa.JSON),
        sa.Column("idempotency_key", sa.Text, index=True, unique=True),
        sa.Column("fingerprint", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_versions"),
        sa.UniqueConstraint("name", "version", name="uq_versions_name"),
    )
    _create_analyses_and_policies()
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger, autoincrement=False),
        sa.Column(
            "version_id", sa.Text, sa.ForeignKey("versions.id", name="fk_jobs_version_id"), nullable=False, index=True
        ),
        sa.Column("analysis_id", sa.Text, sa.ForeignKey("analyses.id", name="fk_jobs_analysis_id")),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("handed_back", sa.Integer, nullable=False),
        sa.Column("leased_until", sa.Double, nullable=False),
        sa.Column("fraction", sa.Double, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_table(
        "aliases",
        sa.Column("name", sa.Text, sa.ForeignKey("models.name", name="fk_aliases_name")),
        sa.Column("alias", sa.Text),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("name", "alias", name="pk_aliases"),
    )
    op.create_table(
        "alias_changes",
        sa.Column("name", sa.Text, sa.ForeignKey("models.name", name="fk_alias_changes_name")),
        sa.Column("alias", sa.Text),
        sa.Column("revision", sa.BigInteger),
        sa.Column("asked_revision", sa.BigInteger, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("previous", sa.Integer),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("changed_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("name", "alias", "revision", name="pk_alias_changes"),
    )


def _create_analyses_and_policies() -> None:
    version = sa.ForeignKey("versions.id", name="fk_analyses_version_id", ondelete="CASCADE")
    op.create_table(
        "analyses",
        sa.Column("id", sa.Text),
        sa.Column("version_id", sa.Text, version, nullable=False, index=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("findings", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.PrimaryKeyConstraint("id", name="pk_analyses"),
    )
    op.create_table(
        "policies",
        sa.Column("name", sa.Text),
        sa.Column("version", sa.Integer),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("name", "version", name="pk_policies"),
    )


def _create_access() -> None:
    op.create_table(
        "keys",
        sa.Column("name", sa.Text),
        sa.Column("digest", sa.LargeBinary, nullable=False),
        sa.Column("scopes", sa.JSON, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("revoked_at", sa.DateTime),
        sa.PrimaryKeyConstraint("name", name="pk_keys"),
    )
    op.create_table(
        "audit_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False, index=True),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("request_id", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_audit_events"),
    )


def _create_monitoring() -> None:
    op.create_table(
        "traffic",
        sa.Column(
            "version_id", sa.Text, sa.ForeignKey("versions.id", name="fk_traffic_version_id", ondelete="CASCADE")
        ),
        sa.Column("hour", sa.DateTime),
        sa.Column("counts", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("version_id", "hour", name="pk_traffic"),
    )
    op.create_table(
        "logs",
        sa.Column("name", sa.Text, sa.ForeignKey("models.name", name="fk_logs_name")),
        sa.Column("id_field", sa.Text),
        sa.Column("keep_days", sa.Double, nullable=False),
        sa.Column("keep_inputs", sa.Boolean, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_logs"),
    )
    op.create_table(
        "logged_rows",
        sa.Column(
            "version_id", sa.Text, sa.ForeignKey("versions.id", name="fk_logged_rows_version_id", ondelete="CASCADE")
        ),
        sa.Column("at", sa.DateTime),
        sa.Column("prediction_id", sa.Text),
        sa.Column("position", sa.Integer),
        sa.Column("row_id", sa.Text),
        sa.Column("shadow", sa.Boolean, nullable=False),
        sa.Column("inputs", sa.JSON),
        sa.Column("answer", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("version_id", "at", "prediction_id", "position", name="pk_logged_rows"),
        sa.Index("ix_logged_rows_row_id", "row_id", "version_id"),
    )
    op.create_table(
        "outcomes",
        sa.Column("name", sa.Text, sa.ForeignKey("models.name", name="fk_outcomes_name")),
        sa.Column("row_id", sa.Text),
        sa.Column("outcome", sa.JSON, nullable=False),
        sa.Column("posted_at", sa.DateTime, nullable=False, index=True),
        sa.PrimaryKeyConstraint("name", "row_id", name="pk_outcomes"),
    )
