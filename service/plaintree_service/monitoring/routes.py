"""Drift, the shadow, the prediction log, outcomes and live metrics."""

import asyncio
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Annotated, TypeVar, TypeVarTuple

from fastapi import APIRouter, Query, Request

from plaintree.assess.live import CountedAnswers
from plaintree.assess.segments import MAX_BY
from plaintree_service.database.engine import latest_revision
from plaintree_service.database.tables import now
from plaintree_service.datasets.store import copy_table
from plaintree_service.http.bodies import save_body
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import PathName, PathRef, Ref
from plaintree_service.models.cache import ModelLoader, ModelLoaderDep
from plaintree_service.models.store import erase_some_of_log
from plaintree_service.monitoring import drift, log_store, store, tasks
from plaintree_service.monitoring.agreement import shadow_report
from plaintree_service.monitoring.monitor import MonitorDep
from plaintree_service.monitoring.schemas import (
    LONGEST_ID,
    NO_NUL,
    DriftReference,
    DriftReport,
    LiveMetrics,
    Log,
    LoggedPage,
    LogSettings,
    OutcomesReceipt,
    OutcomesRequest,
    ReferenceRequest,
    ShadowReport,
)
from plaintree_service.monitoring.segments import SegmentRequest
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.polling import POLL_SECONDS
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

T = TypeVar("T")
Args = TypeVarTuple("Args")

router = APIRouter(prefix="/models", tags=["monitoring"], responses=error_responses(404, 409))
_Hours = Annotated[int, Query(ge=0, le=store.KEPT_HOURS, description="Full hours before the current one.")]
_Id = Annotated[str | None, Query(max_length=LONGEST_ID, pattern=NO_NUL)]
_WEEK, _EVER = 7 * 24, 100_000


@router.get("/{ref}/drift")
async def get_drift(
    ref: PathRef,
    state: StateDep,
    models: ModelLoaderDep,
    monitor: MonitorDep,
    folder: TempFolder,
    hours: _Hours = _WEEK,
) -> DriftReport:
    """Columns, scores, bands and rules against training: overall, in the latest rows and over time. It needs no log."""
    await monitor.save_counts()
    report = await _in_child(state, models, drift.report, ref, store.start_of_hour(hours), folder)
    report.log = await state.database.read(store.find_log, ref.name)
    return report


@router.put("/{ref}/drift/reference", responses=error_responses(400, 413), openapi_extra=json_body(ReferenceRequest))
async def set_drift_reference(
    ref: PathRef, request: Request, state: StateDep, models: ModelLoaderDep, folder: TempFolder
) -> DriftReference:
    """Measure a version's drift against a stored table, as an imported model needs. It holds for past traffic too."""
    body = await state.parse_body(ReferenceRequest, request)
    version, given, figures = await _in_child(state, models, drift.set_reference, ref, body, folder)
    await state.database.write(drift.store_reference, version, given, figures)
    return given


@router.delete("/{ref}/drift/reference", status_code=204)
async def delete_drift_reference(ref: PathRef, state: StateDep) -> None:
    """Measure a version's drift against its own training rows again."""
    await state.database.write(drift.remove_reference, ref)


@router.get("/{name}/shadow")
async def get_shadow(name: PathName, state: StateDep, monitor: MonitorDep, hours: _Hours = _WEEK) -> ShadowReport:
    """How the decisions of the version under the alias `shadow` differ from the live one's. It needs no log."""
    await monitor.save_counts()
    return await state.database.read(shadow_report, name, store.start_of_hour(hours))


@router.put("/{name}/log", responses=error_responses(400, 413), openapi_extra=json_body(LogSettings))
async def set_log(name: PathName, request: Request, state: StateDep) -> Log:
    """Turn the prediction log on for all versions of a model, or replace its settings."""
    log = await state.write_and_refresh(store.start_log, name, await state.parse_body(LogSettings, request))
    await asyncio.sleep(3 * POLL_SECONDS)  # so that every other process logs the caller's next request too
    return log


@router.get("/{name}/log")
async def get_log(name: PathName, state: StateDep) -> Log:
    """The settings of the prediction log; 404 while it is off."""
    return await state.database.read(store.get_log, name)


@router.delete("/{name}/log", status_code=204)
async def delete_log(name: PathName, state: StateDep) -> None:
    """Turn the log off, and remove its rows and outcomes for good."""
    await state.database.write_in_steps(partial(erase_some_of_log, name=name))
    await state.write_and_refresh(store.stop_log, name)
    await state.database.erase_deleted()


@router.get("/{ref}/predictions", response_model_exclude_unset=True)
async def list_predictions(
    ref: PathRef,
    paging: PaginationDep,
    state: StateDep,
    monitor: MonitorDep,
    row_id: _Id = None,
    prediction_id: _Id = None,
) -> LoggedPage:
    """A version's logged rows, newest first, with their outcomes."""
    await monitor.save_log()
    return await state.database.read(log_store.logged_page, ref, paging, row_id, prediction_id)


@router.post("/{name}/outcomes", responses=error_responses(400, 413), openapi_extra=json_body(OutcomesRequest))
async def post_outcomes(
    name: PathName, request: Request, state: StateDep, models: ModelLoaderDep, monitor: MonitorDep, folder: TempFolder
) -> OutcomesReceipt:
    """Say what happened to rows, by your own ids. Posting an id again corrects its outcome."""
    body = await save_body(request, folder)
    await monitor.save_log()
    return await _in_child(state, models, tasks.post_outcomes, name, body)


@router.get("/{ref}/live-metrics")
async def get_live_metrics(
    ref: PathRef,
    state: StateDep,
    models: ModelLoaderDep,
    folder: TempFolder,
    hours: Annotated[int, Query(ge=1, le=_EVER, description="Only rows scored within this time.")] = _EVER,
    against: Annotated[str | None, Query(description="A ref to compare with. Default: the shadow, if any.")] = None,
    answers: Annotated[CountedAnswers, Query(description="Which of the answers for one id count.")] = "all",
    by: Annotated[
        list[str] | None, Query(max_length=MAX_BY, description="Columns to break the metrics down by.")
    ] = None,
    policy: Annotated[str | None, Query(description="Break down the rows that it decided, with their bands.")] = None,
    dataset: Annotated[
        str | None, Query(description="A stored table with the rows' ids, and further columns for `by`.")
    ] = None,
) -> LiveMetrics:
    """How well a version did on the logged rows that have an outcome, and against another version on the same rows."""
    other, since = Ref.parse(against) if against else None, now() - timedelta(hours=hours)
    table = None if dataset is None else await state.database.read(copy_table, folder, dataset)
    segments = SegmentRequest(by or [], policy, table) if by or policy or table else None
    return await _in_child(state, models, tasks.live_metrics, ref, other, since, answers, segments)


async def _in_child(state: AppState, models: ModelLoader, task: Callable[[Parent, str, *Args], T], *args: *Args) -> T:
    """An outage is found out here, or each request would hold a child until its own deadline."""
    await state.database.read(latest_revision)
    return await state.pool.run(task, state.settings.database_url, *args, listener=models.source)
