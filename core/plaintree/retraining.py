"""Carry what a model's table settled over to a new table, so that a refit reads and answers as the model does."""

from contextlib import suppress
from typing import Any

from plaintree.errors import InputError
from plaintree.model.model import Model
from plaintree.table.cells import Headers, distinct_cells, listed, series_of
from plaintree.table.labels import LabelReader
from plaintree.table.schema import Column, shared_type
from plaintree.table.table import Table


def settled_spec(model: Model, sent: dict[str, Any], table: Table) -> dict[str, Any]:
    """The settings that were `sent` for `model`, with what its own table settled and a new one may leave open."""
    schema, headers = model.schema, Headers(table.names)
    if absent := [name for name in model.used_columns if headers.find(name) is None and name not in schema.histories()]:
        remedy = "Add what is lacking, or fit anew to do without it."
        raise InputError(f"The new table lacks {listed(absent)}, which the model uses. {remedy}")
    columns = {headers.find(name) or name: own for name, own in sent.get("columns", {}).items()}
    for column in schema.inputs():
        if (header := headers.find(column.name)) is not None and (settled := _settled_reading(column, table, header)):
            own = {key: value for key, value in columns.get(header, {}).items() if value is not None}
            columns[header] = own if "levels" in own else settled | own
    found = {"task": schema.target.task, "positive": model.settled_positive, "columns": columns or None}
    if durations := sent.get("durations"):  # A cut-off belongs to the earlier table.
        found["durations"] = {name: {k: v for k, v in own.items() if k != "cutoff"} for name, own in durations.items()}
    return sent | {key: value for key, value in found.items() if value is not None}


def with_known_classes(model: Model, table: Table) -> Table:
    """The table, with its target spelt as `model` answers: callers who get `yes` must not get `Yes` from one file."""
    target, header = model.schema.target, Headers(table.names).find(model.schema.target.names[0])
    if target.kind != "classes" or shared_type(target.classes[0]) is not str or header is None:
        return table
    (cells, positions), reader = distinct_cells(table.columns[header]), LabelReader(model.label_texts[0])
    known = list(cells)
    for at, cell in enumerate(cells):
        with suppress(ValueError):  # a new class, or a missing value
            known[at] = target.classes[0][int(reader.read(cell))]
    return (
        table if known == cells else Table(table.columns | {header: series_of(known).gather(positions)}, table.origin)
    )


def _settled_reading(column: Column, table: Table, header: str) -> dict[str, Any]:
    if column.type == "category":  # In a short table, labels may look like numbers or identifiers.
        return {"type": "category"}
    if column.date_order and len(table.date_orders_of(header)) != 1 and not table.origin.stated.date_order:
        return {"date_order": column.date_order}
    return {"decimal": column.decimal} if column.decimal and table.decimal_of(header) == "doubtful" else {}
