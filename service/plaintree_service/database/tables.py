"""The tables. A change here needs a migration in `plaintree_migrations`.

Read JSON whole if it may hold a NUL, as a column's name may: PostgreSQL's JSON operators refuse such a document.
"""

from datetime import UTC, datetime

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)


class Instant(TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, so neither database is given one."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def now() -> datetime:
    return datetime.now(UTC)


_SERIAL = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows only under this type name

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

# One row. See `next_revision`.
clock = Table("clock", metadata, Column("revision", BigInteger, nullable=False))

chunks = Table(
    "chunks",
    metadata,
    Column("owner", Text, primary_key=True),  # the id of a dataset or a version
    Column("kind", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text),
    Column("inline", Boolean, nullable=False),
    Column("n_rows", BigInteger, nullable=False),
    Column("n_columns", Integer, nullable=False),
    Column("n_bytes", BigInteger, nullable=False),
    Column("created_at", Instant, nullable=False, index=True),
    Column("contents", JSON, nullable=False),
)

# A name outlives its versions, so that their numbers are never reused.
models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),  # the last change to what its refs resolve to
)

versions = Table(
    "versions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, ForeignKey("models.name"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),  # when it was submitted
    Column("status", Text, nullable=False),
    Column("promote", Boolean, nullable=False),
    Column("dataset", Text, ForeignKey("datasets.id", ondelete="SET NULL"), index=True),
    Column("created_at", Instant, nullable=False),
    Column("finished_at", Instant),
    Column("spec", JSON),
    Column("description", JSON, nullable=False),
    Column("error", JSON),
    Column("idempotency_key", Text),
    Column("idempotency_owner", Text),  # the actor who sent that key
    Column("fingerprint", Text),  # of the request that came with that key
    UniqueConstraint("name", "version"),
    Index("ix_versions_idempotency_key", "idempotency_key", "idempotency_owner", unique=True),
)

analyses = Table(
    "analyses",
    metadata,
    Column("id", Text, primary_key=True),
    Column("version_id", Text, ForeignKey("versions.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("revision", BigInteger, nullable=False),  # when it was submitted
    Column("status", Text, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("finished_at", Instant),
    Column("spec", JSON, nullable=False),
    Column("findings", JSON),
    Column("error", JSON),
)

policies = Table(
    "policies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("created_at", Instant, nullable=False),
    Column("policy", JSON, nullable=False),
    Column("retired_at", Instant),
)

# Work that is queued or running. Ending a job deletes its row.
jobs = Table(
    "jobs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),  # a revision: ordered, and never reused
    Column("version_id", Text, ForeignKey("versions.id"), nullable=False, index=True),
    Column("analysis_id", Text, ForeignKey("analyses.id")),  # null for the fit of the version itself
    Column("attempt", Integer, nullable=False, default=0),
    Column("handed_back", Integer, nullable=False, default=0),  # attempts that ended in an orderly shutdown
    Column("leased_until", Double, nullable=False, default=0),  # seconds since 1970, by the database's clock
    Column("fraction", Double, nullable=False, default=0),
    Column("stage", Text, nullable=False, default="queued"),
)

aliases = Table(
    "aliases",
    metadata,
    Column("name", Text, ForeignKey("models.name"), primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    Column("updated_at", Instant, nullable=False),
)

alias_changes = Table(
    "alias_changes",
    metadata,
    Column("name", Text, ForeignKey("models.name"), primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    Column("asked_revision", BigInteger, nullable=False),  # when it was requested; 0 if automatic
    Column("version", Integer),
    Column("previous", Integer),
    Column("cause", Text, nullable=False),
    Column("changed_at", Instant, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("scopes", JSON, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),  # when it was made or revoked
    Column("created_at", Instant, nullable=False),
    Column("revoked_at", Instant),
)

audit_events = Table(
    "audit_events",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("at", Instant, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False, index=True),
    Column("details", JSON, nullable=False),
    Column("request_id", Text),
)

traffic = Table(
    "traffic",
    metadata,
    Column("version_id", Text, ForeignKey("versions.id", ondelete="CASCADE"), primary_key=True),
    Column("hour", Instant, primary_key=True),
    Column("counts", JSON, nullable=False),
    Column("last_saves", JSON, nullable=False, server_default="{}"),  # by process, the number of its last save
    Column("histogram", LargeBinary),  # see `monitoring/store.py`
)

# The last thousand or so of those rows again, in stretches of consecutive requests.
latest_traffic = Table(
    "latest_traffic",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("version_id", Text, ForeignKey("versions.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("at", Instant, nullable=False),
    Column("n_rows", BigInteger, nullable=False),
    Column("counts", JSON, nullable=False),
    Column("histogram", LargeBinary, nullable=False),
)

# What drift is measured against, where a version's document does not say.
drift_references = Table(
    "drift_references",
    metadata,
    Column("version_id", Text, ForeignKey("versions.id", ondelete="CASCADE"), primary_key=True),
    Column("given", JSON(none_as_null=True)),  # null unless a caller named the table
    Column("figures", JSON(none_as_null=True)),
    Column("bands", JSON, nullable=False),  # by policy
)

# The models whose prediction log is on.
logs = Table(
    "logs",
    metadata,
    Column("name", Text, ForeignKey("models.name"), primary_key=True),
    Column("id_field", Text),
    Column("keep_days", Double, nullable=False),
    Column("keep_inputs", Boolean, nullable=False),
    Column("paused", Boolean, nullable=False),
    Column("started_at", Instant, nullable=False),
)

# The prediction log. `monitoring/blocks.py` describes the columns from `at` on.
log_blocks = Table(
    "log_blocks",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("version_id", Text, ForeignKey("versions.id", ondelete="CASCADE"), nullable=False),
    Column("shadow", Boolean, nullable=False),
    Column("at", Instant, nullable=False),
    Column("prediction_id", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("n_rows", Integer, nullable=False),
    Column("prediction_ids", JSON, nullable=False),
    Column("runs", JSON, nullable=False),
    Column("row_ids", JSON, nullable=False),
    Column("outputs", LargeBinary, nullable=False),
    Column("data", LargeBinary, nullable=False),  # last, since SQLite reads a row from its start
    UniqueConstraint("version_id", "at", "prediction_id", "position"),
)

# The blocks that hold a row's id or an answer's. It has no foreign keys, whose checks would slow it severalfold.
log_keys = Table(
    "log_keys",
    metadata,
    Column("version_id", Text, primary_key=True),
    Column("is_row_id", Boolean, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("block_id", BigInteger, primary_key=True),
    sqlite_with_rowid=False,
)

# The blocks whose keys are still to be added there.
unindexed_blocks = Table(
    "unindexed_blocks",
    metadata,
    Column("block_id", _SERIAL, ForeignKey("log_blocks.id", ondelete="CASCADE"), primary_key=True, autoincrement=False),
)

outcomes = Table(
    "outcomes",
    metadata,
    Column("name", Text, ForeignKey("models.name"), primary_key=True),
    Column("row_id", Text, primary_key=True),
    Column("outcome", JSON, nullable=False),  # keyed by target
    Column("posted_at", Instant, nullable=False, index=True),
)
