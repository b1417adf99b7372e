"""Submit a fit, a retraining or an edit, and list the algorithms."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request, Response
from pydantic import Field

from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS
from plaintree_service.datasets import store as datasets
from plaintree_service.fits import store, tasks
from plaintree_service.fits.schemas import (
    AlgorithmInfo,
    AlgorithmListing,
    EditRequest,
    FitFileOptions,
    FitRequest,
    RetrainFileOptions,
    RetrainRequest,
)
from plaintree_service.fits.tasks import FitIdentity
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, FileForm, save_body
from plaintree_service.http.errors import ApiError
from plaintree_service.http.examples import EXAMPLE_MODEL
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.refs import NAME_RULE, RETRY_KEY_PATTERN, PathRef, Ref
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoader, ModelLoaderDep
from plaintree_service.models.schemas import ModelVersion
from plaintree_service.models.store import training_table
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Status
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

router = APIRouter(tags=["fits"])
_RESPONSES: dict[int | str, dict[str, Any]] = {
    201: {"description": "The version is ready."},
    202: {"description": "The fit is queued or running. `Location` says where to ask again.", "model": ModelVersion},
    **error_responses(400, 404, 409, 413, 429),
}
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias=store.IDEMPOTENCY_HEADER,
        pattern=RETRY_KEY_PATTERN,
        description="Unique to this fit, such as a UUID. A retry with the same key makes no second version.",
    ),
]


class FitForm(FileForm):
    name: str = Field(description=NAME_RULE, examples=[EXAMPLE_MODEL])
    target: str | None = Field(
        default=None, description="The column to predict. List several in `options` instead.", examples=["left"]
    )
    options: str = Field(
        default="{}",
        description="A JSON object with the other fields of a fit, and `read` for how to read the file.",
        examples=['{"params": {"max_depth": 4}}'],
    )


@router.post("/fit", status_code=201, responses=_RESPONSES, openapi_extra=json_body(FitRequest))
async def fit(
    request: Request, response: Response, state: StateDep, folder: TempFolder, key: IdempotencyKey = None
) -> ModelVersion:
    """Fit a new version of a model to JSON records or a stored table."""
    body = await save_body(request, folder)
    identity = await state.pool.run(tasks.identify_request, key, body) if key else None
    fetch = datasets.table_fetcher(state.database, folder)
    check = partial(state.pool.run, tasks.check_request, body, state.settings.limits, listener=fetch)
    return await _submit(state, check, identity, response)


@router.post("/fit/file", status_code=201, responses=_RESPONSES, dependencies=EACH_FIELD_ONCE)
async def fit_file(
    form: Annotated[FitForm, MULTIPART],
    response: Response,
    state: StateDep,
    folder: TempFolder,
    key: IdempotencyKey = None,
) -> ModelVersion:
    """Fit a new version of a model to a file."""
    form_fields = form.model_dump(include={"name", "target"}, exclude_none=True)
    options = await state.parse_options(FitFileOptions, form.options, **form_fields)
    file = await form.save(folder)
    identity = await state.pool.run(tasks.identify_file, key, file, options) if key else None
    check = partial(state.pool.run, tasks.check_file, file, form.file_name, options, state.settings.limits)
    return await _submit(state, check, identity, response)


class RetrainForm(FileForm):
    options: str = Field(
        default="{}",
        description="A JSON object with `promote`, `wait`, `read`, and `datasets` whose rows come before the file's.",
        examples=['{"promote": true}'],
    )


@router.post("/models/{ref}/retrain", status_code=201, responses=_RESPONSES, openapi_extra=json_body(RetrainRequest))
async def retrain(
    ref: PathRef,
    request: Request,
    response: Response,
    state: StateDep,
    models: ModelLoaderDep,
    folder: TempFolder,
    key: IdempotencyKey = None,
) -> ModelVersion:
    """Fit a new version with all of a version's settings, on new data. Its `changes` say what is different."""
    body = await save_body(request, folder)
    identity = await state.pool.run(tasks.identify_request, key, body, str(ref)) if key else None
    return await _submit(state, partial(_check_retraining, state, models, ref, body, None), identity, response)


@router.post("/models/{ref}/retrain/file", status_code=201, responses=_RESPONSES, dependencies=EACH_FIELD_ONCE)
async def retrain_file(
    ref: PathRef,
    form: Annotated[RetrainForm, MULTIPART],
    response: Response,
    state: StateDep,
    models: ModelLoaderDep,
    folder: TempFolder,
    key: IdempotencyKey = None,
) -> ModelVersion:
    """The same with a file."""
    upload = tasks.Upload(form.file_name, await state.parse_options(RetrainFileOptions, form.options))
    file = await form.save(folder)
    identity = await state.pool.run(tasks.identify_file, key, file, upload.options, str(ref)) if key else None
    return await _submit(state, partial(_check_retraining, state, models, ref, file, upload), identity, response)


async def _check_retraining(
    state: AppState, models: ModelLoader, ref: Ref, source: Path, upload: tasks.Upload | None
) -> tasks.Submission:
    row = await state.database.read(lookup.find_ready, ref)
    if row["spec"] is None:
        raise ApiError(409, f"{lookup.ref_of(row)} was imported, so its fit's settings are unknown. Use POST /fit.")
    arguments = str(lookup.ref_of(row)), row["spec"], source, upload, state.settings.limits
    return await state.pool.run(tasks.check_retraining, *arguments, listener=_fetcher(state, models, source.parent))


def _fetcher(state: AppState, models: ModelLoader, folder: Path) -> Callable[[Ref | str], Awaitable[object]]:
    """Gives a child the model of a ref, and the path of a copy of a stored table."""
    fetch = datasets.table_fetcher(state.database, folder)
    return lambda question: models.source(question) if isinstance(question, Ref) else fetch(question)


@router.post("/models/{ref}/edit", status_code=201, responses=_RESPONSES, openapi_extra=json_body(EditRequest))
async def edit(
    ref: PathRef,
    request: Request,
    response: Response,
    state: StateDep,
    models: ModelLoaderDep,
    folder: TempFolder,
    key: IdempotencyKey = None,
) -> ModelVersion:
    """Make a new version by changing a version's page by hand. It is queued as a fit is, and measured anew."""
    asked = await state.parse_body(EditRequest, request)
    identity = await state.pool.run(tasks.identify_edit, key, asked, str(ref)) if key else None

    async def check() -> tasks.Submission:
        row = await state.database.read(lookup.find_ready, ref)
        if asked.dataset == row["dataset"]:  # only the rows that its fit held out can measure it
            asked.dataset = None
        if (table := asked.dataset or row["dataset"]) is None:
            remedy = "Give as `dataset` a stored table of labelled rows that it has not seen."
            raise ApiError(409, f"{lookup.ref_of(row)} has no training table to measure an edit on. {remedy}")
        trained_on = await state.database.read(training_table, ref)
        arguments = str(lookup.ref_of(row)), row["spec"], table, trained_on, asked, state.settings.limits
        return await state.pool.run(tasks.check_edit, *arguments, listener=_fetcher(state, models, folder))

    return await _submit(state, check, identity, response)


@router.get("/algorithms")
async def list_algorithms() -> AlgorithmListing:
    """The algorithms, with the settings that each takes."""
    return _algorithm_listing()


@cache
def _algorithm_listing() -> AlgorithmListing:
    algorithms = [
        AlgorithmInfo(
            name=learner.name,
            summary=learner.summary,
            default=learner.name == DEFAULT_ALGORITHM,
            targets=sorted(learner.targets),
            weights=True,
            costs=True,
            monotone=learner.monotone,
            losses=list(learner.losses) if "numbers" in learner.targets else [],
            provenance=learner.provenance,
            settings=learner.settings.model_json_schema(),
        )
        for learner in LEARNERS.values()
    ]
    return AlgorithmListing(algorithms=algorithms)


async def _submit(
    state: AppState, check: Callable[[], Awaitable[tasks.Submission]], identity: FitIdentity | None, response: Response
) -> ModelVersion:
    """A retry skips every check: since the first try, the queue may have filled or the table been deleted."""
    if identity and (version := await state.database.read(store.find_earlier_version, identity)):
        return await await_fit(state, version, identity.wait, response)
    await state.database.read(queue.require_capacity, state.settings.max_queued_fits)
    state.jobs.pool.warm_one()
    submission = await check()
    version = await state.database.write(store.submit, submission, state.settings.max_queued_fits, identity)
    state.jobs.notify()
    return await await_fit(state, version, submission.wait, response)


async def await_fit(state: AppState, version: ModelVersion, seconds: float, response: Response) -> ModelVersion:
    reload = partial(state.database.read, lookup.get, Ref.parse(version.ref))
    version = await state.jobs.wait(version, seconds, reload)
    if version.error:
        raise ApiError(version.error.status, version.error.detail, version.error.errors, version.ref)
    if version.status is Status.CANCELLED:
        remedy = f"Send it again for a new version, with a new {store.IDEMPOTENCY_HEADER} if it had one."
        raise ApiError(409, f"The fit of {version.ref} was cancelled. {remedy}", ref=version.ref)
    response.headers["Location"] = f"/models/{version.ref}"
    if version.status.pending:
        response.status_code = 202
    else:
        await state.poller.refresh()  # another process may have run the fit, and moved `live`
    return version
