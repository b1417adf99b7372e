"""Datasets, model versions, jobs and aliases."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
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
        sa.PrimaryKeyConstraint("id", name="pk_versions"),
        sa.UniqueConstraint("name", "version", name="uq_versions_name"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger, autoincrement=False),
        sa.Column(
            "version_id", sa.Text, sa.ForeignKey("versions.id", name="fk_jobs_version_id"), nullable=False, index=True
        ),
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
