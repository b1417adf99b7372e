"""Reading tables, in a child process."""

from dataclasses import dataclass
from pathlib import Path

from plaintree.files.read import read_file
from plaintree.table.limits import Limits
from plaintree.table.options import ReadOptions
from plaintree.table.prepare import describe
from plaintree.table.table import Table, from_records
from plaintree_service.datasets.schemas import Contents, DatasetRequest
from plaintree_service.http.bodies import parse
from plaintree_service.runtime.child import Parent

PREVIEW_ROWS = 20


@dataclass(frozen=True)
class PackedTable:
    """A table that has been read and compressed, ready to be stored."""

    path: Path
    name: str | None
    n_rows: int
    n_columns: int
    contents: dict[str, object]


def pack(table: Table, name: str | None, folder: Path) -> PackedTable:
    table.save(path := folder / "table")
    contents = Contents(columns=describe(table), preview=table.head(PREVIEW_ROWS), warnings=list(table.notices))
    return PackedTable(path, name, table.n_rows, len(table.names), contents.model_dump(mode="json"))


def pack_records(_: Parent, body: Path, limits: Limits) -> PackedTable:
    request = parse(DatasetRequest, body.read_bytes())
    return pack(from_records(request.rows, limits), request.name, body.parent)


def pack_file(_: Parent, file: Path, name: str | None, options: ReadOptions, limits: Limits) -> PackedTable:
    return pack(read_file(file, options, limits), name, file.parent)
