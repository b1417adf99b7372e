"""A model as it is stored: its gzipped document, rules, tree, importance and report, made in a child process."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import BaseModel

from plaintree.errors import InputError
from plaintree.explain.importance import importance
from plaintree.explain.report import report
from plaintree.explain.rules import list_nodes, list_rules
from plaintree.model.document import from_json, to_json
from plaintree.model.model import Model
from plaintree.table.schema import Schema
from plaintree.table.spec import HistorySpec
from plaintree_service.models.schemas import Description, ImportanceListing
from plaintree_service.models.sharing import SharedModel
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import MB

_DESCRIBED = ("algorithm", "used_columns", "interval_columns", "params", "monotone", "size", "details")

ModelSource: TypeAlias = bytes | SharedModel
"""What a child process opens a model from: its gzipped document, or the file that a large one was loaded into."""


class Part(StrEnum):
    """The gzipped JSON values that are stored with a version."""

    DOCUMENT = "document"
    RULES = "rules"
    TREE = "tree"
    IMPORTANCE = "importance"
    REPORT = "report"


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

    `shortfalls` has a sentence for each ref that its fit found it to be clearly worse than.
    """
    files: dict[Part, Path]


def describe(schema: Schema, **facts: Any) -> dict[str, Any]:
    names = list(schema.target.names)
    columns = [{"name": column.name, "type": column.type} for column in schema.inputs()]
    facts |= {"task": schema.target.task, "target": names[0] if len(names) == 1 else names, "columns": columns}
    units = {column.between.unit if column.between else column.unit for column in schema.target_columns}
    facts |= {"classes": [*chain(*schema.target.classes)], "unit": units.pop() if len(units) == 1 else None}
    return Description.model_validate(facts).model_dump(mode="json")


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
    for part, value in values.items():
        (folder / part).write_bytes(gzip.compress(value, compresslevel=3))
    facts = {name: getattr(model, name) for name in _DESCRIBED}
    histories = model.schema.histories(model.interval_features)
    facts["history"] = {name: HistorySpec.of_history(history) for name, history in histories.items()}
    facts["positive"] = model.assessment.positive if model.assessment.scores else None
    description = describe(model.schema, metrics=model.metrics or {}, warnings=model.warnings, **facts)
    return PackedModel(description | {"unlisted": unlisted}, {part: folder / part for part in values})


def unpack(source: ModelSource) -> Model:
    return source.open() if isinstance(source, SharedModel) else from_json(gzip.decompress(source))


def share(_: Parent, document: bytes, path: Path) -> SharedModel:
    return SharedModel.write(unpack(document), path)
