"""Stored tables in the database."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from uuid import uuid4

from sqlalchemy import Connection, delete, exists, insert, select

from plaintree_service.audit.trail import Action, record_event
from plaintree_service.database import chunks
from plaintree_service.database.engine import Database, next_revision
from plaintree_service.database.tables import datasets, jobs, now, versions
from plaintree_service.datasets.schemas import Dataset, DatasetDetail, DatasetPage
from plaintree_service.datasets.tasks import PackedTable
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination

_KIND = "table"


def add(connection: Connection, table: PackedTable, *, inline: bool) -> DatasetDetail:
    row = {
        "id": uuid4().hex,
        "name": table.name,
        "inline": inline,
        "n_rows": table.n_rows,
        "n_columns": table.n_columns,
        "n_bytes": table.path.stat().st_size,
        "created_at": now(),
    }
    dataset = DatasetDetail.model_validate(row | table.contents)
    connection.execute(insert(datasets), row | {"contents": table.contents})
    with table.path.open("rb") as source:
        chunks.store(connection, dataset.id, _KIND, source)
    if not inline:
        record_event(connection, Action.DATASET_CREATED, dataset.id, n_rows=table.n_rows)
    return dataset


def require(connection: Connection, dataset_id: str) -> None:
    # PostgreSQL raises on a NUL, where it should find nothing.
    if not (dataset_id.isalnum() and connection.scalar(select(exists().where(datasets.c.id == dataset_id)))):
        raise ApiError(404, f"There is no dataset {dataset_id[:100]!r}. GET /datasets lists them, with their ids.")


def get(connection: Connection, dataset_id: str) -> DatasetDetail:
    require(connection, dataset_id)
    row = connection.execute(select(datasets).where(datasets.c.id == dataset_id)).mappings().one()
    return DatasetDetail.model_validate({**row, **row["contents"]})


def page(connection: Connection, paging: Pagination) -> DatasetPage:
    query = select(*datasets.c[*Dataset.model_fields]).order_by(datasets.c.created_at.desc(), datasets.c.id)
    rows, total = paging.read(connection, query)
    return DatasetPage(total=total, datasets=[Dataset.model_validate(row) for row in rows])


def copy_table(connection: Connection, folder: Path, dataset_id: str, file_name: str = "table") -> Path:
    """Copy a stored table to a file in `folder`, for a child process to read."""
    require(connection, dataset_id)
    with (path := folder / file_name).open("wb") as target:
        chunks.load(connection, dataset_id, _KIND, target)
    return path


def table_fetcher(database: Database, folder: Path) -> Callable[[str], Awaitable[Path]]:
    """The listener for a task that asks its parent for a stored table by id."""
    return lambda dataset_id: database.read(copy_table, folder, dataset_id)


def remove(connection: Connection, dataset_id: str) -> None:
    next_revision(connection)
    require(connection, dataset_id)
    pending = select(versions.c.name, versions.c.version).join(jobs).where(versions.c.dataset == dataset_id)
    if refs := [f"{name}@{version}" for name, version in connection.execute(pending.order_by(jobs.c.id).limit(5))]:
        raise ApiError(
            409, f"Pending fits or analyses need this dataset ({', '.join(refs)}). Wait for them, or cancel them."
        )
    _erase(connection, dataset_id)


def release(connection: Connection, dataset_id: str) -> None:
    """Remove a table that came with a fit, if no version uses it any more."""
    unused = ~exists().where(versions.c.dataset == dataset_id)
    if connection.scalar(select(datasets.c.inline).where(datasets.c.id == dataset_id, unused)):
        _erase(connection, dataset_id)


def _erase(connection: Connection, dataset_id: str) -> None:
    connection.execute(delete(datasets).where(datasets.c.id == dataset_id))
    chunks.remove(connection, dataset_id)
    record_event(connection, Action.DATASET_DELETED, dataset_id)
