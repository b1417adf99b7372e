"""Reading tables, in a child process."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plaintree.errors import InputError
from plaintree.files.read import read_file
from plaintree.table.cells import Headers, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.identifiers import screen_column
from plaintree.table.infer import RawColumn
from plaintree.table.limits import Limits
from plaintree.table.options import ReadOptions
from plaintree.table.prepare import prepare, screen_table
from plaintree.table.preview import ColumnReading, describe, describe_column
from plaintree.table.table import Table, from_records
from plaintree_service.datasets.schemas import Contents, DatasetRequest, ReadingRequest, TableReading
from plaintree_service.http.bodies import parse
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.queue import Failure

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


def read_as_fit(_: Parent, path: Path, spec: ReadingRequest, limits: Limits) -> TableReading:
    table = Table.load(path)
    try:
        target, screened = screen_table(table, spec, limits)
    except InputError as error:
        headers = Headers(table.names)
        specs = {headers.find(name): own for name, own in spec.columns.items()}
        sources = (RawColumn(table, name, specs.get(name)) for name in table.names)
        failure = Failure(detail=error.detail, errors=table.origin.with_lines(error.faults))
        columns = [describe_column(source, screen_column(source)) for source in sources]
        return TableReading(columns=columns, target_error=failure if spec.target else None)
    found: dict[str, Any] = {"classes": target.classes[0]} if target.kind == "classes" else {}
    columns = [describe_column(*column) for column in screened]
    with suppress(InputError):  # A column at fault says so itself.
        dataset = prepare(table, spec, limits)
        _mark_known_later(columns, dataset)
        found["suggested_history"] = dataset.suggested_history or {}
        if (positive := spec.scoring_options(dataset).positive) is not None and not spec.positive_is_ambiguous(dataset):
            found["positive"] = target.classes[0][positive]
    return TableReading(columns=columns, task=target.task, **found)


def _mark_known_later(columns: list[ColumnReading], dataset: Dataset) -> None:
    used = {column.name for column in dataset.schema.columns}
    for notice in (notice for notice in dataset.notices if notice.code == "known_later"):
        for column in columns:
            if column.name not in used and quoted(column.name) in notice.message:
                column.left_out, column.left_out_code = notice.message, notice.code
