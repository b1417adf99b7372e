"""A model as it is stored: its gzipped document, rules, tree, importance and report, made in a child process."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from pydantic import BaseModel

from plaintree.errors import InputError
from plaintree.explain.importance import importance
from plaintree.explain.report import report
from plaintree.explain.rules import list_nodes, list_rules
from plaintree.model.document import from_json, to_json
from plaintree.model.model import HeldOutOutputs, Model
from plaintree.table.schema import Column, Schema
from plaintree.table.spec import HistorySpec
from plaintree_service.models.schemas import Description, ImportanceListing
from plaintree_service.models.sharing import SharedModel
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import MB

_DESCRIBED = ("algorithm", "used_columns", "interval_columns", "params", "monotone", "edits", "size", "details")
_MOST_HELD_OUT = 4_000_000
"""Of held-out predictions, only a sample with so many numbers is stored."""

ModelSource: TypeAlias = bytes | SharedModel
"""What a child process opens a model from: its gzipped document, or the file that a large one was loaded into."""


class Part(StrEnum):
    """The gzipped values that are stored with a version. All but the last are JSON."""

    DOCUMENT = "document"
    RULES = "rules"
    TREE = "tree"
    IMPORTANCE = "importance"
    REPORT = "report"
    HELD_OUT = "held_out"


_LISTINGS: dict[Part, Callable[[Model], BaseModel]] = {
    Part.RULES: list_rules,
    Part.TREE: list_nodes,
    Part.IMPORTANCE: lambda model: ImportanceListing(importance=importance(model)),
    Part.REPORT: report,
}


@dataclass(frozen=True)
class PackedModel:
    description: dict[str, Any]
    """A `Description`, and under `unlisted` the reason for each `Part` that the model does not have.

    `objections` has, by ref, what its fit found against its taking that version's place.
    """
    files: dict[Part, Path]


def describe(schema: Schema, **facts: Any) -> dict[str, Any]:
    names = list(schema.target.names)
    columns = [
        {"name": column.name, "type": column.type, "numbered": _has_numbers_as_labels(column)}
        for column in schema.inputs()
    ]
    facts |= {"task": schema.target.task, "target": names[0] if len(names) == 1 else names, "columns": columns}
    facts |= {"classes": [*chain(*schema.target.classes)], "unit": schema.target_unit}
    facts |= {"loss": schema.target.loss, "quantile": schema.target.quantile}
    return Description.model_validate(facts).model_dump(mode="json")


def _has_numbers_as_labels(column: Column) -> bool:
    return bool(column.levels) and all(level.removeprefix("-").isdecimal() for level in column.levels)


def pack(model: Model, folder: Path, max_megabytes: int) -> PackedModel:
    values, unlisted = {Part.DOCUMENT: to_json(model)}, {}
    if len(values[Part.DOCUMENT]) > max_megabytes * MB:  # it could be exported, but never imported
        remedy = "Fit a smaller one, or raise PLAINTREE_MAX_MODEL_MB."
        raise InputError(f"The model is larger than the limit of {max_megabytes} MB. {remedy}")
    for part, listing in _LISTINGS.items():
        try:
            values[part] = listing(model).model_dump_json().encode()
        except InputError as error:
            unlisted[part.value] = error.detail
    if model.held_out:
        values[Part.HELD_OUT] = _pack_held_out(model.held_out)
    for part, value in values.items():
        (folder / part).write_bytes(gzip.compress(value, compresslevel=3))
    facts = {name: getattr(model, name) for name in _DESCRIBED}
    histories = model.schema.histories(model.interval_features)
    facts["history"] = {name: HistorySpec.of_history(history) for name, history in histories.items()}
    facts["protected"] = model.training.protected
    facts["positive"] = model.settled_positive
    description = describe(model.schema, metrics=model.metrics or {}, warnings=model.warnings, **facts)
    description |= {"unlisted": unlisted, "has_held_out": Part.HELD_OUT in values}
    return PackedModel(description, {part: folder / part for part in values})


def _pack_held_out(held_out: HeldOutOutputs) -> bytes:
    rows, outputs, checksum = held_out
    kept = np.sort(np.random.default_rng(0).permutation(len(rows))[: _MOST_HELD_OUT // outputs.shape[1]])
    np.savez(packed := BytesIO(), rows=rows[kept], outputs=outputs[kept], checksum=checksum)
    return packed.getvalue()


def unpack_held_out(packed: bytes) -> HeldOutOutputs:
    arrays = np.load(BytesIO(gzip.decompress(packed)))
    return HeldOutOutputs(arrays["rows"], arrays["outputs"], int(arrays["checksum"]))


def unpack(source: ModelSource) -> Model:
    return source.open() if isinstance(source, SharedModel) else from_json(gzip.decompress(source))


def share(_: Parent, document: bytes, path: Path) -> SharedModel:
    return SharedModel.write(unpack(document), path)
