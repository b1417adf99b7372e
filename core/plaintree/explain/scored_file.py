"""A table with its predictions, as CSV."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from plaintree.errors import MAX_FAULTS, Fault, InputError
from plaintree.explain.answers import flat_fields
from plaintree.explain.extras import Extra, Paths, read_for
from plaintree.explain.predictor import Predictor
from plaintree.explain.traffic import Watcher
from plaintree.files.read import SpooledTable
from plaintree.table.encode import Encoded
from plaintree.table.features import label_text
from plaintree.table.table import Table

CELLS_AT_ONCE = 500_000

_STARTS_A_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_A_NUMBER = r"^\s*[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?\s*$"


def scored_csv(
    predictor: Predictor,
    table: Table | SpooledTable,
    *,
    absent_as_missing: bool = False,
    skip_errors: bool = False,
    watch: Watcher | None = None,
    extras: Sequence[Extra] = (),
) -> Iterator[bytes]:
    """The input columns, then the answers. Any error is raised before the first byte, while it can still be told."""

    def read(part: Table) -> tuple[Encoded, list[tuple[Extra, Encoded]]]:
        encoded = predictor.encoder.table(part, absent_as_missing)
        return encoded, read_for(extras, lambda encoder: encoder.table(part, absent_as_missing), encoded)

    def answer(part: Table) -> list[dict[str, Any]]:
        encoded, readings = read(part)
        return predictor.answer_encoded(encoded, watch=watch, readings=readings)

    step = max(1, CELLS_AT_ONCE // (len(table.names) + predictor.model.schema.target.n_outputs))
    faults: list[Fault] = []
    first_row = 0
    for part in table.slices(step):
        found = read(part)[0].faults
        faults += [fault.model_copy(update={"row": first_row + (fault.row or 0)}) for fault in found[:MAX_FAULTS]]
        if faults and not skip_errors:
            raise InputError.in_rows(faults)
        first_row += part.n_rows
    paths: Paths = {**flat_fields(predictor.model.schema.target), "rule": ["rule"], "reason": ["reason"]}
    for extra in extras:
        paths |= extra.columns
    return _write(table, step, answer, paths | ({"error": ["error", "message"]} if skip_errors else {}))


def _write(
    table: Table | SpooledTable, step: int, answer: Callable[[Table], list[dict[str, Any]]], paths: Paths
) -> Iterator[bytes]:
    for index, part in enumerate(table.slices(step)):
        added = _answer_columns(answer(part), paths)
        frame = part.as_text()
        taken = {*added, *frame.columns}
        frame = frame.rename({name: _unused(name, taken) for name in frame.columns if name in added})
        frame = frame.with_columns(pl.Series(name, cells, pl.String) for name, cells in added.items())
        if index == 0:
            yield _as_csv(pl.DataFrame([frame.columns], orient="row"))
        yield _as_csv(frame)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += " (input)"
    return name


def _answer_columns(answers: list[dict[str, Any]], paths: Paths) -> dict[str, list[str | None]]:
    columns = {}
    for name, keys in paths.items():
        cells: list[Any] = answers
        for key in keys:
            if isinstance(key, int):
                cells = [cell[key] if key < len(cell or ()) else None for cell in cells]
            else:
                cells = [cell and cell.get(key) for cell in cells]
        columns[name] = [None if cell is None else label_text(cell) for cell in cells]
    return columns


def _as_csv(frame: pl.DataFrame) -> bytes:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    cells = (pl.nth(index) for index in range(frame.width))
    safe = frame.select(
        pl.when(cell.str.contains(_STARTS_A_FORMULA) & ~cell.str.contains(_A_NUMBER))
        .then("'" + cell)
        .otherwise(cell)
        .alias(str(index))
        for index, cell in enumerate(cells)
    )
    return safe.write_csv(include_header=False).encode()
