"""The stored form of a model: versioned JSON, described in `docs/model-format.md`."""

from codecs import BOM_UTF8
from dataclasses import replace
from typing import Any, Final, Literal

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from plaintree.arrays import Floats, Records
from plaintree.errors import Fault, InputError, Notice
from plaintree.model import evidence, layout
from plaintree.model.assessment import Assessment, Metrics, Training
from plaintree.model.integrity import check_model, check_records, require
from plaintree.model.model import Combine, Join, Link, Model
from plaintree.model.tree import Tree
from plaintree.model.uncertainty import FARTHEST, LOGITS, Uncertainty, with_outputs
from plaintree.table.directions import Direction
from plaintree.table.schema import Schema

FORMAT: Final = "plaintree-model"
VERSION: Final = 2

TABLES = {"nodes": layout.NODE, "tests": layout.TEST, "terms": layout.TERM, "labels": layout.LABEL}
NEW_FIELDS, NEW_TERM_FIELDS = (
    ("bounds", "is_page", "monotone", "edits", evidence.DIGEST),
    ("origin", "operator", "second"),
)
"""Those that version 1 lacks."""
NEW_UNCERTAINTY_FIELDS = ("logits", "relative", "scorers")
NULL_BOUNDS = {"low": -np.inf, "high": np.inf}


class _Uncertainty(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tree: dict[str, Any]
    never_negative: bool
    logits: list[list[float]] | None = None
    relative: bool = True
    scorers: list[dict[str, Any]] = []


class _Document(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: Literal["plaintree-model"]
    version: Literal[1, 2]
    algorithm: str = Field(pattern=r"^\w{0,64}$")
    params: dict[str, Any]
    monotone: dict[str, Direction] = {}
    edits: list[str] = []
    table_schema: Schema = Field(alias="schema")
    combine: Combine
    link: Link
    bounds: list[list[float]] | None = None
    is_page: bool = False
    joins: list[Join]
    costs: list[list[float]] | None
    tree_weights: list[float]
    metrics: Metrics | None
    assessment: Assessment
    training: Training
    warnings: list[Notice]
    details: dict[str, Any]
    evidence_digest: str | None = None
    uncertainty: _Uncertainty | None
    trees: list[dict[str, Any]] = Field(min_length=1)


def to_json(model: Model) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "algorithm": model.algorithm,
        "params": model.params,
        "monotone": model.monotone,
        "edits": model.edits,
        "schema": model.schema.model_dump(mode="json"),
        "combine": model.combine,
        "link": model.link,
        "bounds": None if model.bounds is None else model.bounds.tolist(),
        "is_page": model.is_page,
        "joins": model.joins,
        "costs": None if model.costs is None else model.costs.tolist(),
        "tree_weights": model.tree_weights,
        "metrics": model.metrics and model.metrics.model_dump(mode="json", exclude_none=True),
        "assessment": model.assessment.model_dump(mode="json", exclude_defaults=True),
        "training": model.training.model_dump(),
        "warnings": [warning.model_dump() for warning in model.warnings],
        "details": model.details,
        **_write_trees(model),
    }
    document[evidence.DIGEST] = evidence.digest(document)
    if model.from_format_1:
        _as_version_1(document, model)
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def from_json(text: bytes | str) -> Model:
    """Read a document, and refuse any that the compiled code could not safely walk."""
    try:
        raw = orjson.loads(text.removeprefix(BOM_UTF8) if isinstance(text, bytes) else text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"The model document is not valid JSON: {error}.") from None
    if not isinstance(raw, dict) or raw.get("format") != FORMAT:
        raise InputError(f'This is not a model document: it lacks "format": "{FORMAT}". Send an exported model.')
    if raw.get("version") not in (1, VERSION):
        raise InputError(
            f"The model document has format version {str(raw.get('version'))[:20]}, and this release reads "
            f"versions 1 to {VERSION}. Upgrade Plaintree."
        )
    try:
        document = _Document.model_validate(raw)
    except ValidationError as error:
        faults = [Fault(field=".".join(map(str, e["loc"])), message=e["msg"]) for e in error.errors()[:20]]
        raise InputError(f"The model document is damaged: {faults[0].field}: {faults[0].message}.", faults) from None
    if document.version == 1:
        require(not raw.keys() & NEW_FIELDS, f"version 1 has none of {', '.join(NEW_FIELDS)}")
        new = NEW_UNCERTAINTY_FIELDS
        require(not (raw["uncertainty"] or {}).keys() & new, f"version 1 has no uncertainty with {', '.join(new)}")
        for tree in [*document.trees, *([document.uncertainty.tree] if document.uncertainty else [])]:
            _add_term_fields(tree)
    schema, costs, bounds = document.table_schema, document.costs, document.bounds
    converted = ("format", "version", "table_schema", "trees", "costs", "bounds", "uncertainty", evidence.DIGEST)
    model = Model(
        schema=schema,
        trees=[_read_tree(tree, schema) for tree in document.trees],
        costs=None if costs is None else _numbers(costs, "costs", schema.target.n_outputs),
        bounds=None if bounds is None else _numbers(bounds, "bounds", 2),
        uncertainty=_read_uncertainty(document.uncertainty, schema) if document.uncertainty else None,
        from_format_1=document.version == 1,
        **{name: value for name, value in document if name not in converted},
    )
    check_model(model)
    if model.from_format_1:
        return replace(model, warnings=[*model.warnings, evidence.UNCHECKED]) if model.metrics else model
    is_unchanged = evidence.digest(raw | _write_trees(model)) == document.evidence_digest
    return model if is_unchanged else evidence.without_evidence(model)


def _add_term_fields(tree: dict[str, Any]) -> None:
    """Version 1 lacks the fields that a page's lines need."""
    if isinstance(terms := tree.get("terms"), dict) and isinstance(terms.get("feature"), list):
        terms |= {name: [0] * len(terms["feature"]) for name in NEW_TERM_FIELDS}


def _as_version_1(document: dict[str, Any], model: Model) -> None:
    document |= {"version": 1, "schema": model.schema.model_dump(mode="json", exclude_unset=True)}
    document["training"] = model.training.model_dump(exclude_unset=True)
    document["warnings"] = [warning.model_dump() for warning in model.warnings if warning != evidence.UNCHECKED]
    for name in NEW_FIELDS:
        del document[name]
    for name in NEW_UNCERTAINTY_FIELDS if model.uncertainty else ():
        del document["uncertainty"][name]
    for tree in [*document["trees"], *([document["uncertainty"]["tree"]] if model.uncertainty else [])]:
        for name in NEW_TERM_FIELDS:
            del tree["terms"][name]


def _stored_fields(dtype: np.dtype[Any]) -> list[str]:
    return [name for name in dtype.names or () if not name.startswith("first_")]


def _write_trees(model: Model) -> dict[str, Any]:
    uncertainty = _write_uncertainty(model.uncertainty) if model.uncertainty else None
    return {"uncertainty": uncertainty, "trees": [_write_tree(tree) for tree in model.trees]}


def _write_tree(tree: Tree) -> dict[str, Any]:
    tables = {
        name: {field: np.ascontiguousarray(getattr(tree.arrays, name)[field]) for field in _stored_fields(dtype)}
        for name, dtype in TABLES.items()
    }
    return tables | {"values": tree.values, "coefficients": tree.arrays.coefficients, "statistics": tree.statistics}


def _read_tree(stored: dict[str, Any], schema: Schema) -> Tree:
    _require_keys(stored, "a tree", [*TABLES, "values", "coefficients", "statistics"])
    require(isinstance(stored["statistics"], dict), "statistics must be an object")
    nodes, tests, terms, labels = (_read_table(stored[name], name, dtype) for name, dtype in TABLES.items())
    values = _numbers(stored["values"], "values", schema.target.n_outputs)
    coefficients = _numbers(stored["coefficients"], "coefficients", schema.target.n_outputs)
    statistics = {name: _numbers(column, "statistics") for name, column in stored["statistics"].items()}
    check_records(schema, (nodes, tests, terms, labels), values, coefficients, statistics)
    return Tree.from_records(nodes, tests, terms, labels, values, coefficients, statistics)


def _write_uncertainty(uncertainty: Uncertainty) -> dict[str, Any]:
    return {
        "tree": _write_tree(uncertainty.tree),
        "never_negative": uncertainty.never_negative,
        "logits": uncertainty.logits,
        "relative": uncertainty.relative,
        "scorers": [_write_tree(tree) for tree in uncertainty.scorers],
    }


def _read_uncertainty(stored: _Uncertainty, schema: Schema) -> Uncertainty:
    require(schema.target.kind == "numbers" and len(schema.target.names) == 1, "uncertainty needs one numeric target")
    n_scores = _width(stored.scorers[0].get("values")) if stored.scorers else 0
    n_knots = _width(stored.logits) if stored.logits else len(LOGITS)
    scorers = [_read_tree(tree, with_outputs(schema, n_scores)) for tree in stored.scorers]
    tree = _read_tree(stored.tree, with_outputs(schema, n_knots, 1 + n_scores))
    logits = _numbers(stored.logits or [LOGITS] * len(tree.nodes), "logits", n_knots)
    require(len(logits) == len(tree.nodes), "uncertainty needs logits for each node")
    require(np.diff(logits, prepend=-FARTHEST, append=FARTHEST) > 0, f"logits must rise, within ±{FARTHEST:g}")
    require(np.diff(tree.values) >= 0, "the quantiles of a region must not fall")
    for own in (tree, *scorers):
        require(
            not own.has_formulas and own.nodes["missing"].min() >= 0, "uncertainty takes no formulas or shared rows"
        )
    return Uncertainty(tree, logits, stored.never_negative, stored.relative, scorers)


def _width(rows: Any) -> int:
    is_matrix = isinstance(rows, list) and rows and isinstance(rows[0], list) and rows[0]
    require(bool(is_matrix), "uncertainty needs lists of numbers as its values and logits")
    return len(rows[0])


def _require_keys(stored: Any, name: str, keys: list[str]) -> None:
    require(isinstance(stored, dict) and set(stored) == set(keys), f"{name} must have the fields {', '.join(keys)}")


def _read_table(stored: Any, name: str, dtype: np.dtype[Any]) -> Records:
    _require_keys(stored, name, _stored_fields(dtype))
    columns = {field: _numbers(column, f"{name}.{field}") for field, column in stored.items()}
    lengths = {len(column) for column in columns.values()}
    require(len(lengths) == 1, f"the lists of {name} must be equally long")
    records = np.zeros(lengths.pop(), dtype)
    for field, column in columns.items():
        if dtype[field].kind == "i":
            is_integer = (column == np.round(column)) & (column >= layout.FRACTIONAL) & (column < 2**31)
            require(is_integer, f"{name}.{field} must hold counts or positions")
        records[field] = np.nan_to_num(column, nan=NULL_BOUNDS[field]) if field in NULL_BOUNDS else column
    return records


def _numbers(stored: Any, name: str, width: int | None = None) -> Floats:
    """A list of numbers or, given a width, a list of such lists. A null becomes NaN."""
    row_shape = () if width is None else (width,)
    try:
        numbers = np.array(stored, np.float64) if stored != [] else np.empty((0, *row_shape))
    except (TypeError, ValueError):
        numbers = np.empty(())
    expected = "numbers" if width is None else f"lists of {width} numbers"
    require(numbers.ndim > 0 and numbers.shape[1:] == row_shape, f"{name} must be a list of {expected}")
    return numbers
