"""Make a version with recalibrated quantiles. It fits nothing, so it is made within the request and never queued."""

from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from uuid import uuid4

import numpy as np
from fastapi import APIRouter, Request, Response
from pydantic import Field
from sqlalchemy import Connection, RowMapping, select

from plaintree import recalibrating
from plaintree.errors import InputError
from plaintree.explain.changes import recalibration_changes
from plaintree.explain.coverage import check_loss
from plaintree.files.read import read_file
from plaintree.model.model import Model
from plaintree.recalibrating import Forecasts, Recalibrated, RecalibrationSpec, inherited_columns
from plaintree.table.table import Table, from_records
from plaintree_service.database import chunks
from plaintree_service.database.engine import Database, child_database, next_revision
from plaintree_service.database.tables import versions
from plaintree_service.datasets import store as datasets
from plaintree_service.fits import store, tasks
from plaintree_service.fits.routes import IdempotencyKey, await_fit
from plaintree_service.fits.schemas import RecalibrateFileOptions, RecalibrateOptions, RecalibrateRequest
from plaintree_service.fits.tasks import FitIdentity
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, FileForm, parse, save_body
from plaintree_service.http.errors import ApiError
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.refs import LIVE, PathRef, Ref
from plaintree_service.models import aliases, lookup, packing
from plaintree_service.models import store as models_store
from plaintree_service.models.cache import ModelLoader, ModelLoaderDep
from plaintree_service.models.packing import PackedModel, Part
from plaintree_service.models.promotion import doubts
from plaintree_service.models.schemas import ModelVersion
from plaintree_service.monitoring import forecasts
from plaintree_service.monitoring import store as monitoring
from plaintree_service.monitoring.monitor import MonitorDep
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.state import AppState, StateDep, TempFolder
from plaintree_service.settings import Settings

router = APIRouter(tags=["fits"], responses=error_responses(400, 404, 409, 413))
_EVER = datetime.fromtimestamp(0, UTC)
_GIVE_A_TABLE = "Or give a table of recent rows, as `rows`, `dataset` or a file."


class RecalibrateForm(FileForm):
    options: str = Field(
        default="{}",
        description="A JSON object with the other fields of a recalibration, and `read` for how to read the file.",
        examples=['{"promote": true}'],
    )


class _Made(NamedTuple):
    parent: Ref
    promote: bool
    model: PackedModel


@router.post("/models/{ref}/recalibrate", status_code=201, openapi_extra=json_body(RecalibrateRequest))
async def recalibrate(
    ref: PathRef,
    request: Request,
    response: Response,
    state: StateDep,
    models: ModelLoaderDep,
    monitor: MonitorDep,
    folder: TempFolder,
    key: IdempotencyKey = None,
) -> ModelVersion:
    """Make a new version whose quantiles suit the recent outcomes: those of the log, or of a table."""
    if not (body := await save_body(request, folder)).stat().st_size:
        body.write_bytes(b"{}")
    identity = await state.pool.run(_identify, key, body, str(ref)) if key else None
    await monitor.save_log()
    return await _make(state, models, ref, body, None, identity, response)


@router.post("/models/{ref}/recalibrate/file", status_code=201, dependencies=EACH_FIELD_ONCE)
async def recalibrate_file(
    ref: PathRef,
    form: Annotated[RecalibrateForm, MULTIPART],
    response: Response,
    state: StateDep,
    models: ModelLoaderDep,
    folder: TempFolder,
    key: IdempotencyKey = None,
) -> ModelVersion:
    """The same with a file."""
    options, file = await state.parse_options(RecalibrateFileOptions, form.options), await form.save(folder)
    identity = await state.pool.run(tasks.identify_file, key, file, options, f"{ref}/recalibrate") if key else None
    return await _make(state, models, ref, file, options, identity, response)


async def _make(
    state: AppState,
    models: ModelLoader,
    ref: Ref,
    source: Path,
    upload: RecalibrateFileOptions | None,
    identity: FitIdentity | None,
    response: Response,
) -> ModelVersion:
    version = await state.database.read(store.find_earlier_version, identity) if identity else None
    if version is None:
        parent = lookup.ref_of(await state.database.read(lookup.find_ready, ref))
        made = await state.pool.run(_recalibrate, state.settings, parent, source, upload, listener=models.source)
        version = await state.database.write(_store, made, identity)
    return await await_fit(state, version, 0, response)


def _identify(_: Parent, key: str, body: Path, ref: str) -> FitIdentity:
    request = parse(RecalibrateRequest, body.read_bytes())
    return tasks.identify(key, request, request.rows, f"{ref}/recalibrate")


def _recalibrate(
    parent: Parent, settings: Settings, ref: Ref, source: Path, upload: RecalibrateFileOptions | None
) -> _Made:
    """In a child. `source` is a request's body, or the file of an `upload`."""
    database, model = child_database(settings.database_url), packing.unpack(parent.ask(ref))
    options = upload or (request := parse(RecalibrateRequest, source.read_bytes()))
    recalibrating.require_recalibratable(model)
    version, table = database.read_now(lookup.find_ready, ref), None
    if upload:
        table = read_file(source, upload.read, settings.limits, like=model.schema)
    elif request.rows is not None:
        table = from_records(request.rows, settings.limits)
    elif request.dataset is not None:
        table = Table.load(database.read_now(datasets.copy_table, source.parent, request.dataset))
    if table is None:
        made = _from_log(database, model, version, options)
    else:
        made = _from_table(database, model, version, options, table, source.parent)
    packed = packing.pack(made.model, source.parent, settings.max_model_mb)
    changes = recalibration_changes(model, made.found, made.summary)
    objections = {str(ref): [notice.model_dump() for notice in check_loss(made.found, str(ref))]}
    packed.description.update(
        parent=str(ref),
        changes=changes.model_dump(mode="json"),
        objections=version["description"].get("objections", {}) | objections,  # It predicts as its parent does.
        has_held_out=version["description"].get("has_held_out", False),
    )
    return _Made(ref, options.promote, packed)


def _from_table(
    database: Database, model: Model, version: RowMapping, options: RecalibrateOptions, table: Table, folder: Path
) -> Recalibrated:
    def fetch(dataset_id: str) -> Path:
        return database.read_now(datasets.copy_table, folder, dataset_id)

    fit = version["spec"] or {}
    fields: dict[str, Any] = {**inherited_columns(table, fit.get("weight"), (fit.get("validation") or {}).get("group"))}
    fields |= options.model_dump(include=set(RecalibrationSpec.model_fields), exclude_unset=True)
    trained_on = database.read_now(models_store.training_table, lookup.ref_of(version))
    training = Table.load(fetch(trained_on)) if trained_on else None
    spec = RecalibrationSpec(**fields)
    return recalibrating.recalibrate_on_table(model, table, spec, options.earlier_rows(fetch), training)


def _from_log(database: Database, model: Model, version: RowMapping, options: RecalibrateOptions) -> Recalibrated:
    name = version["name"]
    if extra := sorted(options.model_dump(exclude_defaults=True).keys() - {"days", "promote", "wait"}):
        raise InputError.about(extra[0], f"`{extra[0]}` describes a table. Give one, or remove it to use the log.")
    try:
        log = database.read_now(monitoring.get_log, name, 409)
    except ApiError as error:
        raise ApiError(409, f"{error.detail} {_GIVE_A_TABLE}") from None
    if not log.id_field:
        raise ApiError(409, f"The log of {name} keeps no row ids, so it has no outcomes. Set one. {_GIVE_A_TABLE}")
    logged = database.read_now(forecasts.read, model, name, database.read_now(_same_regions, version), _EVER)
    if not logged.rows:
        cause = f"The log of {lookup.ref_of(version)} has no answer with an id that asked for quantiles or chances."
        raise InputError(f"{cause} Wait for some. {_GIVE_A_TABLE}")
    logged = forecasts.without_late_repeats(logged)
    regions = np.array([row.note.region for row in logged.rows], np.int64)
    return recalibrating.recalibrate(model, Forecasts(logged.arrivals, regions, logged.predictions), options.days, True)


def _same_regions(connection: Connection, version: RowMapping) -> list[str]:
    """The ids of the versions that differ from this one by recalibration alone, whose logs serve it too."""
    query = select(*versions.c["id", "version", "description"]).filter_by(name=version["name"])
    rows = connection.execute(query.order_by(versions.c.version)).all()
    roots: dict[int | str, int | str] = {}
    for row in rows:
        is_recalibrated = models_store.is_recalibration(row.description)
        source = Ref.parse(row.description["parent"]).label if is_recalibrated else row.version
        roots[row.version] = roots.get(source, source)
    return [row.id for row in rows if roots[row.version] == roots[version["version"]]]


def _store(connection: Connection, made: _Made, identity: FitIdentity | None) -> ModelVersion:
    """It keeps its parent's table, settings and held-out predictions, which describe it as well."""
    revision, version_id, description = next_revision(connection), uuid4().hex, made.model.description
    if identity and (earlier := store.find_earlier_version(connection, identity)):  # a concurrent retry came first
        return earlier
    parent = lookup.find_ready(connection, made.parent)
    models_store.store_parts(connection, version_id, made.model)
    if chunks.load(connection, parent["id"], Part.HELD_OUT, held_out := BytesIO()):
        chunks.store(connection, version_id, Part.HELD_OUT.value, BytesIO(held_out.getvalue()))
    if made.promote and (live := aliases.holder(connection, parent["name"], LIVE)):
        lower_skill = [notice.model_dump() for notice in doubts(description, live)]
        description["objections"].setdefault(str(lookup.ref_of(live)), lower_skill)
    columns: dict[str, Any] = {"dataset": parent["dataset"], "spec": parent["spec"], "description": description}
    columns |= store.retry_columns(identity) | {"promote": made.promote}
    ref = models_store.add(connection, version_id, parent["name"], revision, **columns)
    models_store.make_ready(connection, ref, made.model, revision)
    return lookup.get(connection, ref)
