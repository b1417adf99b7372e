"""Evaluate a model on a new table, and ask for, read and stop analyses."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from plaintree.explain.report import Report
from plaintree_service.analyses import store, tasks
from plaintree_service.analyses.schemas import (
    Analysis,
    AnalysisPage,
    AnalysisRequest,
    EvaluationFileOptions,
    EvaluationRequest,
)
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, FileForm, save_body
from plaintree_service.http.errors import ApiError
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import MODEL_HEADER, PathRef
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.policies.store import PolicyCache, PolicyCacheDep
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Status
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

router = APIRouter(tags=["analyses"], responses=error_responses(404))
_ERRORS = error_responses(400, 409, 413)
_RESPONSES: dict[int | str, dict[str, Any]] = {
    201: {"description": "The analysis is ready."},
    202: {"description": "It is queued or running. `Location` says where to ask again.", "model": Analysis},
    **_ERRORS,
    **error_responses(429),
}


class EvaluationForm(FileForm):
    options: str = Field(
        default="{}",
        description="A JSON object with the other fields of an evaluation, and `read` for how to read the file.",
        examples=['{"top_k": 100}'],
    )


@router.post(
    "/models/{ref}/evaluate", response_model=Report, responses=_ERRORS, openapi_extra=json_body(EvaluationRequest)
)
async def evaluate(
    ref: PathRef,
    request: Request,
    state: StateDep,
    models: ModelLoaderDep,
    policies: PolicyCacheDep,
    folder: TempFolder,
) -> Response:
    """The model's report, measured on new labelled records or a stored table."""
    loaded = await models.get_for_child(str(ref))
    body, fetch = await save_body(request, folder), _fetcher(state, policies, folder)
    report = await state.pool.run(tasks.evaluate_request, loaded.source, body, state.settings.limits, listener=fetch)
    return Response(report, media_type="application/json", headers={MODEL_HEADER: loaded.ref})


@router.post("/models/{ref}/evaluate/file", response_model=Report, responses=_ERRORS, dependencies=EACH_FIELD_ONCE)
async def evaluate_file(
    ref: PathRef,
    form: Annotated[EvaluationForm, MULTIPART],
    state: StateDep,
    models: ModelLoaderDep,
    policies: PolicyCacheDep,
    folder: TempFolder,
) -> Response:
    """The model's report, measured on a new labelled file."""
    options = await state.parse_options(EvaluationFileOptions, form.options)
    loaded = await models.get_for_child(str(ref))
    file, fetch = await form.save(folder), _fetcher(state, policies, folder)
    report = await state.pool.run(
        tasks.evaluate_file, loaded.source, file, options, state.settings.limits, listener=fetch
    )
    return Response(report, media_type="application/json", headers={MODEL_HEADER: loaded.ref})


def _fetcher(
    state: AppState, policies: PolicyCache, folder: Path
) -> Callable[[str | tasks.PolicyNamed], Awaitable[Any]]:
    async def fetch(wanted: str | tasks.PolicyNamed) -> Any:
        if isinstance(wanted, str):
            return await datasets.table_fetcher(state.database, folder)(wanted)
        return await policies.get(wanted.ref)

    return fetch


@router.post("/models/{ref}/analyses", status_code=201, responses=_RESPONSES, openapi_extra=json_body(AnalysisRequest))
async def analyse(ref: PathRef, request: Request, response: Response, state: StateDep, folder: TempFolder) -> Analysis:
    """Start an analysis of reliability or stability, or a comparison. It is queued and stored as a fit is."""
    options, database, settings = await state.parse_body(AnalysisRequest, request), state.database, state.settings
    spec = options.model_dump(mode="json", exclude_none=True, exclude={"wait"})
    version = await database.read(store.find_refittable, ref)
    await database.read(queue.require_capacity, settings.max_queued_fits)
    table = await database.read(datasets.copy_table, folder, version["dataset"])
    await state.pool.run(tasks.check, table, version["spec"], spec, settings.limits)
    analysis = await database.write(store.submit, lookup.ref_of(version), spec, settings.max_queued_fits)
    state.jobs.notify()
    analysis = await state.jobs.wait(analysis, options.wait, partial(database.read, store.get, analysis.id))
    if analysis.error:
        raise ApiError(analysis.error.status, analysis.error.detail, analysis.error.errors)
    if analysis.status is Status.CANCELLED:
        raise ApiError(409, "The analysis was cancelled. Send it again for a new one.")
    response.headers["Location"] = f"/analyses/{analysis.id}"
    response.status_code = 202 if analysis.status.pending else 201
    return analysis


@router.get("/models/{ref}/analyses")
async def list_analyses(ref: PathRef, paging: PaginationDep, state: StateDep) -> AnalysisPage:
    """A version's analyses, newest first."""
    return await state.database.read(store.page, ref, paging)


@router.get("/analyses/{analysis_id}")
async def get_analysis(analysis_id: str, state: StateDep) -> Analysis:
    """An analysis with its progress or its findings."""
    return await state.database.read(store.get, analysis_id)


@router.post("/analyses/{analysis_id}/cancel", responses=error_responses(409))
async def cancel_analysis(analysis_id: str, state: StateDep) -> Analysis:
    """Stop an analysis that is queued or running."""
    analysis = await state.database.write(store.cancel, analysis_id)
    state.jobs.notify()
    return analysis


@router.delete("/analyses/{analysis_id}", status_code=204)
async def delete_analysis(analysis_id: str, state: StateDep) -> None:
    """Remove an analysis, and stop it if it is running."""
    await state.database.write(store.remove, analysis_id)
    state.jobs.notify()
