"""Running the migrations that a database lacks."""

from pkgutil import iter_modules

import sqlalchemy as sa

import plaintree_migrations

_VERSIONS = sa.table("alembic_version", sa.column("version_num"))


class UnknownRevision(Exception):
    """The database has had a migration that this release does not know."""


def upgrade(connection: sa.Connection) -> None:
    if _is_current(connection):
        return
    # Only now, since importing Alembic would be a tenth of every start.
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "plaintree_migrations:.")
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise UnknownRevision(error) from None


def latest_migration() -> str:
    """A migration's file name starts with its revision."""
    files = iter_modules([f"{folder}/versions" for folder in plaintree_migrations.__path__])
    return max(file.name.partition("_")[0] for file in files)


def _is_current(connection: sa.Connection) -> bool:
    has_versions = sa.inspect(connection).has_table(_VERSIONS.name)
    return has_versions and connection.scalars(sa.select(_VERSIONS)).all() == [latest_migration()]
