"""The options of an import, and its task, which reads the file in a child process."""

from pathlib import Path
from typing import Any

from pydantic import Field

from plaintree.errors import InputError
from plaintree.exchange.importing.load import import_file, with_measurements
from plaintree.exchange.importing.spec import ImportFormat, ImportSpec
from plaintree.interop import json_or_text
from plaintree.table.limits import Limits
from plaintree.table.table import Table
from plaintree_service.http.bodies import DEEPEST_NESTING, RequestModel, nesting_depth, validate
from plaintree_service.models.packing import PackedModel, pack
from plaintree_service.runtime.child import Parent


def _as_in_spec(name: str, remark: str = "") -> Any:
    return Field(default=None, description=f"{ImportSpec.model_fields[name].description} {remark}".strip())


class ImportOptions(RequestModel):
    """An `ImportSpec` as a query, in which every value is text."""

    promote: bool = False
    format: ImportFormat | None = _as_in_spec("format")
    target: list[str] | None = _as_in_spec("target")
    labels: list[str] | None = _as_in_spec("labels", "Repeat it for each. A JSON value is read as one.")
    positive: str | None = _as_in_spec("positive")
    features: list[str] | None = _as_in_spec("features", "Repeat it for each.")
    categories: str | None = _as_in_spec("categories", 'A JSON object, such as {"plan": ["basic", "plus"]}.')
    iterations: int | None = _as_in_spec("iterations")
    missing: float | None = _as_in_spec("missing")
    dataset: str | None = Field(
        default=None, description="A stored table of labelled rows that the model has not seen, for its metrics."
    )

    @property
    def spec(self) -> ImportSpec:
        fields = self.model_dump(exclude_none=True, exclude={"promote", "dataset"})
        fields |= {name: json_or_text(fields[name]) for name in ("positive", "categories") if name in fields}
        fields |= {"labels": list(map(json_or_text, self.labels))} if self.labels else {}
        return validate(ImportSpec, fields)


def import_and_pack(
    _: Parent, file: Path, spec: ImportSpec, table: Path | None, limits: Limits, max_megabytes: int
) -> PackedModel:
    model = import_file(file.read_bytes(), spec, limits)
    if nesting_depth([model.params, model.details]) > DEEPEST_NESTING:
        raise InputError("The document's `params` or `details` are nested too deeply. Send an exported model.")
    return pack(with_measurements(model, Table.load(table)) if table else model, file.parent, max_megabytes)
