"""Checking and running fits, in child processes. They see files only, never the database."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from plaintree import fitting, warming
from plaintree.explain import predictor
from plaintree.files.read import read_file
from plaintree.table.limits import Limits
from plaintree.table.table import Table, from_records
from plaintree_service.datasets import tasks as datasets
from plaintree_service.fits.schemas import FitFileOptions, FitOptions, FitRequest
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import nested_too_deeply
from plaintree_service.models import packing
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.runner import progress_reporter


@dataclass(frozen=True)
class Submission:
    """A fit that has passed every check that can be made without running it."""

    name: str
    wait: float
    promote: bool
    spec: dict[str, Any]
    description: dict[str, Any]
    table: datasets.PackedTable | str
    """The table that came with it, or the id of a stored one."""


@dataclass(frozen=True)
class FitIdentity:
    """What tells a retry from a different fit that reuses its `Idempotency-Key`."""

    key: str
    fingerprint: str
    """A hash of the table and of every field but `wait`, whatever their order."""
    wait: float


def warm_up_for_requests() -> None:
    """It is defined here so that a child that unpickles it also imports all that checking a fit needs."""
    predictor.warm_up()


def warm_up_for_fits() -> None:
    if hasattr(os, "nice"):
        os.nice(5)  # requests come first
    warming.warm_up()


def check_request(parent: Parent, body: Path, limits: Limits) -> Submission:
    """Asks its parent for the path of a copy of the stored table, if the request names one."""
    request = parse(FitRequest, body.read_bytes())
    if request.dataset is not None:
        return _check(request, Table.load(parent.ask(request.dataset)), limits, request.dataset)
    return _check(request, from_records(request.rows or [], limits), limits, (None, body.parent))


def check_file(_: Parent, file: Path, file_name: str | None, options: FitFileOptions, limits: Limits) -> Submission:
    return _check(options, read_file(file, options.read, limits), limits, (file_name, file.parent))


def _check(options: FitOptions, table: Table, limits: Limits, source: str | tuple[str | None, Path]) -> Submission:
    """`source` is the id of the stored table, or the name and folder under which to pack a new one."""
    spec = options.spec()
    dataset = fitting.check(table, fitting.FitSpec.model_validate(spec), limits)
    description = packing.describe(dataset.schema, algorithm=options.algorithm, warnings=dataset.notices)
    stored = source if isinstance(source, str) else datasets.pack(table, *source)
    return Submission(options.name, options.wait, options.promote, spec, description, stored)


def fit(parent: Parent, table: Path, spec: dict[str, Any], limits: Limits, max_model_mb: int) -> packing.PackedModel:
    fit_spec = fitting.FitSpec.model_validate(spec)
    model = fitting.fit_table(Table.load(table), fit_spec, limits, progress_reporter(parent))
    return packing.pack(model, table.parent, max_model_mb)


def identify_request(_: Parent, key: str, body: Path) -> FitIdentity:
    request = parse(FitRequest, body.read_bytes())
    return _identify(key, request, request.rows)


def identify_file(_: Parent, key: str, file: Path, options: FitFileOptions) -> FitIdentity:
    with file.open("rb") as source:
        return _identify(key, options, hashlib.file_digest(source, "sha256").hexdigest())


def _identify(key: str, options: FitOptions, table: object) -> FitIdentity:
    fields = options.model_dump(mode="json", exclude={"wait", "rows"}, exclude_unset=True)
    try:
        text = orjson.dumps([fields, table], option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise nested_too_deeply() from None
    return FitIdentity(key, hashlib.sha256(text).hexdigest(), options.wait)
