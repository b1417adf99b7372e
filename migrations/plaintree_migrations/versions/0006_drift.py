"""Traffic has histograms and keeps the order of its latest rows, and a version can be given a reference."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("traffic", sa.Column("histogram", sa.LargeBinary))
    op.create_table(
        "latest_traffic",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite")),
        sa.Column("version_id", sa.Text, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("n_rows", sa.BigInteger, nullable=False),
        sa.Column("counts", sa.JSON, nullable=False),
        sa.Column("histogram", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_latest_traffic"),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], "fk_latest_traffic_version_id", ondelete="CASCADE"),
    )
    op.create_index("ix_latest_traffic_version_id", "latest_traffic", ["version_id"])
    op.create_table(
        "drift_references",
        sa.Column("version_id", sa.Text),
        sa.Column("given", sa.JSON(none_as_null=True)),
        sa.Column("figures", sa.JSON(none_as_null=True)),
        sa.Column("bands", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("version_id", name="pk_drift_references"),
        sa.ForeignKeyConstraint(["version_id"], ["versions.id"], "fk_drift_references_version_id", ondelete="CASCADE"),
    )
