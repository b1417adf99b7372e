"""Checking and running fits, in child processes. They see files only, never the database."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from plaintree import fitting, retraining, warming
from plaintree.assess.succession import Predecessor, compare_with_predecessor
from plaintree.assess.traffic import Cohort
from plaintree.editing import measuring
from plaintree.errors import InputError
from plaintree.explain.changes import describe_changes
from plaintree.explain.objections import check_outcomes, check_shortfall, check_traffic
from plaintree.files.read import read_file
from plaintree.model.model import Model
from plaintree.progress import Progress
from plaintree.table.cells import counted
from plaintree.table.joining import join_tables
from plaintree.table.limits import Limits, check_bytes
from plaintree.table.table import Table, from_records
from plaintree_service.datasets import tasks as datasets
from plaintree_service.fits.schemas import (
    EditRequest,
    FitFileOptions,
    FitOptions,
    FitRequest,
    JobOptions,
    RetrainFileOptions,
    RetrainRequest,
)
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import nested_too_deeply
from plaintree_service.http.refs import Ref
from plaintree_service.models import packing
from plaintree_service.models.schemas import PageEdit
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.runner import progress_reporter


@dataclass(frozen=True)
class Submission:
    """A fit that has passed every check that can be made without running it."""

    name: str
    wait: float
    promote: bool
    spec: dict[str, Any] | None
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


class Upload(NamedTuple):
    file_name: str | None
    options: RetrainFileOptions


class Earlier(NamedTuple):
    """A stored version, copied to files."""

    ref: str
    document: Path
    table: Path | None


def warm_up_for_requests() -> None:
    """It is defined here so that a child that unpickles it also imports all that checking a fit needs."""


def warm_up_for_fits() -> None:
    """It is defined here so that a child that unpickles it also imports all that a fit needs."""
    warming.warm_up_pages()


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


def check_retraining(
    parent: Parent, ref: str, spec: dict[str, Any], source: Path, upload: Upload | None, limits: Limits
) -> Submission:
    """`source` is a request's body, or the file of an `upload`. Asks its parent for `ref`'s model, and for tables."""
    model, tables = packing.unpack(parent.ask(Ref.parse(ref))), {}
    options = upload.options if upload else (request := parse(RetrainRequest, source.read_bytes()))
    for dataset_id in options.datasets:
        if dataset_id in tables:
            raise InputError.about("datasets", f"`datasets` has {dataset_id} twice. Name each table once.")
        tables[dataset_id] = Table.load(parent.ask(dataset_id))
        check_bytes(sum(table.n_bytes for table in tables.values()), limits, "All these tables' data")
    if upload:
        tables["that was sent"] = read_file(source, upload.options.read, limits, like=model.schema)
    elif request.rows is not None:
        tables["that was sent"] = from_records(request.rows, limits)
    if not tables:
        raise InputError("There is nothing to retrain on. Give `datasets`, `rows` or both.")
    table = retraining.with_known_classes(model, joined := join_tables(tables))
    job = {"name": Ref.parse(ref).name, "wait": options.wait, "promote": options.promote}
    fit_options = FitOptions.model_validate(retraining.settled_spec(model, spec, table) | job)
    is_stored = list(tables) == options.datasets[:1] and table is joined
    name = upload and upload.file_name
    if name and options.datasets:
        name = f"{name[:150]}, after {counted(len(options.datasets), 'earlier table')}"
    stored = options.datasets[0] if is_stored else (name, source.parent)
    submission = _check(fit_options, table, limits, stored)
    return replace(submission, description=submission.description | {"parent": ref})


def check_edit(
    parent: Parent,
    ref: str,
    spec: dict[str, Any] | None,
    dataset: str,
    trained_on: str | None,
    request: EditRequest,
    limits: Limits,
) -> Submission:
    """Makes the edits once, without measuring them. Asks its parent for `ref`'s model, and for the tables."""
    model, table = packing.unpack(parent.ask(Ref.parse(ref))), Table.load(parent.ask(dataset))
    if request.dataset:
        training = Table.load(parent.ask(trained_on)) if trained_on else None
        measuring.draft_on_table(model, request, table, fitting.FitSpec(**spec) if spec else None, training)
    else:
        fit_spec = fitting.FitSpec.model_validate(spec)
        measuring.draft_from_fit(model, request, fitting.read_dataset(table, fit_spec, limits), fit_spec)
    edit = request.model_dump(mode="json", include=set(PageEdit.model_fields))
    description = packing.describe(model.schema, algorithm=model.algorithm, warnings=[], parent=ref, edit=edit)
    return Submission(Ref.parse(ref).name, request.wait, request.promote, spec, description, dataset)


def fit(
    parent: Parent,
    table: Path,
    spec: dict[str, Any] | None,
    limits: Limits,
    max_model_mb: int,
    origin: Earlier | None = None,
    live: Earlier | None = None,
    traffic: list[Cohort] | None = None,
    edit: dict[str, Any] | None = None,
) -> packing.PackedModel:
    """It is compared with the version that it is made from, and with the live one and its latest `traffic`."""
    progress, former = progress_reporter(parent), origin and packing.unpack(origin.document.read_bytes())
    progress(0, "reading the table")
    if edit:
        model, dataset, held_out = _edit(former, PageEdit.model_validate(edit), table, spec, limits, progress)
    else:
        dataset = fitting.read_dataset(Table.load(table), fit_spec := fitting.FitSpec.model_validate(spec), limits)
        model, held_out = fitting.fit_with_held_out(dataset, fit_spec, progress)
        model = replace(model, warnings=[*model.warnings, *measuring.check_lost_edits(former)])
    packed = packing.pack(model, table.parent, max_model_mb)
    for earlier in filter(None, {origin, live}):
        progress(1, f"comparing with {earlier.ref}")
        cells = Table.load(table)  # Again, since it would have doubled the memory of the fit.
        its_model = former if former and earlier == origin else packing.unpack(earlier.document.read_bytes())
        before = Predecessor(its_model, Table.load(earlier.table) if earlier.table else None)
        succession = compare_with_predecessor(model, cells, dataset, held_out, before)
        if earlier == origin:
            packed.description["changes"] = describe_changes(before.model, model, succession).model_dump(mode="json")
        found = [*check_shortfall(succession, earlier.ref)]
        if earlier == live and traffic and not edit:
            found += check_outcomes(succession, earlier.ref, traffic)
            found += check_traffic(model, cells, (spec or {}).get("weight"), before.model, traffic)
        packed.description.setdefault("objections", {})[earlier.ref] = [notice.model_dump() for notice in found]
    return packed


def _edit(
    model: Model | None, edit: PageEdit, table: Path, spec: dict[str, Any] | None, limits: Limits, progress: Progress
) -> measuring.Edited:
    if model is None:
        raise InputError("The version to edit was deleted while this one waited.")
    if edit.dataset:
        return measuring.edit_on_table(model, edit, Table.load(table), fitting.FitSpec(**spec) if spec else None)
    dataset = fitting.read_dataset(Table.load(table), fit_spec := fitting.FitSpec.model_validate(spec), limits)
    return measuring.edit_fit(model, edit, dataset, fit_spec, progress)


def identify_edit(_: Parent, key: str, request: EditRequest, ref: str) -> FitIdentity:
    return identify(key, request, None, ref)


def identify_request(_: Parent, key: str, body: Path, ref: str | None = None) -> FitIdentity:
    """`ref` is the one that is to be retrained, if any."""
    request = parse(RetrainRequest, body.read_bytes()) if ref else parse(FitRequest, body.read_bytes())
    return identify(key, request, request.rows, ref)


def identify_file(_: Parent, key: str, file: Path, options: JobOptions, ref: str | None = None) -> FitIdentity:
    with file.open("rb") as source:
        return identify(key, options, hashlib.file_digest(source, "sha256").hexdigest(), ref)


def identify(key: str, options: JobOptions, table: object, ref: str | None) -> FitIdentity:
    fields = options.model_dump(mode="json", exclude={"wait", "rows"}, exclude_unset=True)
    fields |= {"retrain": ref} if ref else {}
    try:
        text = orjson.dumps([fields, table], option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise nested_too_deeply() from None
    return FitIdentity(key, hashlib.sha256(text).hexdigest(), options.wait)
