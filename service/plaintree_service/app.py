"""Builds the application: creates each long-lived object, starts and stops them, and adds the features' routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.metadata import version

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Lifespan, Scope

from plaintree.errors import InputError
from plaintree_service.analyses import matchups, reports
from plaintree_service.analyses import routes as analyses
from plaintree_service.analyses.store import AnalysisHandler
from plaintree_service.audit import routes as audit
from plaintree_service.console import routes as console
from plaintree_service.database.engine import Database
from plaintree_service.datasets import routes as datasets
from plaintree_service.exports import routes as exports
from plaintree_service.fits import recalibration
from plaintree_service.fits import routes as fits
from plaintree_service.fits.store import FitHandler
from plaintree_service.fits.tasks import warm_up_for_fits, warm_up_for_requests
from plaintree_service.http.access import STATIC_PATH
from plaintree_service.http.errors import invalid_request, method_not_allowed, problem_response
from plaintree_service.http.middleware import FastRoute, RequestMiddleware, with_fast_routes
from plaintree_service.http.openapi import complete_openapi, error_responses
from plaintree_service.http.proxy import RootPathMiddleware
from plaintree_service.http.uploads import InFlight
from plaintree_service.keys import routes as keys
from plaintree_service.keys.store import KeyCache
from plaintree_service.models import routes as models
from plaintree_service.models.cache import ModelLoader
from plaintree_service.monitoring import routes as monitoring
from plaintree_service.monitoring.gauges import DriftGauges
from plaintree_service.monitoring.monitor import Monitor
from plaintree_service.open_inference import routes as open_inference
from plaintree_service.pictures import routes as pictures
from plaintree_service.policies import routes as policies
from plaintree_service.policies.store import PolicyCache
from plaintree_service.predictions import routes as predictions
from plaintree_service.predictions.tasks import warm_up_for_batches
from plaintree_service.runtime.kernels import loading_kernels
from plaintree_service.runtime.lanes import LOW_PRIORITY, Lane
from plaintree_service.runtime.metrics import ServiceMetrics
from plaintree_service.runtime.polling import RevisionPoller, background_loop
from plaintree_service.runtime.pool import ProcessPool, TaskLimits
from plaintree_service.runtime.queue import JobHandler
from plaintree_service.runtime.runner import JobRunner
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.shutdown import Shutdown, let_cancelled_requests_answer
from plaintree_service.runtime.state import AppState, register
from plaintree_service.settings import MB, Settings
from plaintree_service.telemetry import routes as telemetry

_DESCRIPTION = """\
Turns a table into a tree model that a person can read, and serves it with a reason for every prediction.

Each fit makes a new, immutable version of a name. A *ref* is `churn@3` (a version), `churn@challenger` (an alias)
or `churn` (short for `churn@live`)."""

_LOADER_PROCESSES = 2
_ROUTERS = (
    fits.router,
    recalibration.router,
    predictions.router,
    models.router,
    reports.router,
    analyses.router,
    matchups.router,
    policies.router,
    exports.router,
    pictures.router,
    models.alias_router,
    datasets.router,
    monitoring.router,
    keys.router,
    audit.router,
    open_inference.router,
)


def create_app(settings: Settings) -> ASGIApp:
    database, scratch = Database(settings.database_url), ScratchDirectory()
    shutdown, metrics = Shutdown(settings.drain_seconds), ServiceMetrics()
    key_cache, policy_cache = KeyCache(settings, database), PolicyCache(database)
    limits = TaskLimits("request", settings.max_request_seconds, settings.max_request_memory_mb)
    pool = Lane(settings.request_processes, warm_up_for_requests, limits, LOW_PRIORITY)
    batches = Lane(settings.request_processes, warm_up_for_batches, limits, keeps_one=True)
    loaders = ProcessPool(_LOADER_PROCESSES, warm_up_for_batches, limits)
    loader = ModelLoader(database, settings.model_cache_mb * MB, scratch, pool, loaders)
    monitor = Monitor(settings, database, metrics, scratch, loader, database_is_up=lambda: poller.database_is_up)
    poller: RevisionPoller = RevisionPoller(
        database, key_cache.refresh, loader.refresh, policy_cache.refresh, monitor.refresh
    )
    handlers: dict[str, JobHandler] = {"fit": FitHandler(), "analysis": AnalysisHandler()}
    # A promotion looks at the fields of the latest requests too.
    jobs = JobRunner(
        settings, database, scratch, shutdown, handlers, warm_up_for_fits, monitor.save_counts, poller.refresh
    )
    prediction_service = predictions.PredictionService(settings, loader, policy_cache, monitor, scratch, batches, pool)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(database.close)
            await asyncio.to_thread(database.migrate)
            stack.enter_context(scratch)
            await stack.enter_async_context(loading_kernels(jobs.pool))
            stack.callback(pool.close)
            stack.callback(batches.close)
            await stack.enter_async_context(loader.running())
            stack.enter_context(shutdown.listening())
            await stack.enter_async_context(background_loop(metrics.flush_soon))
            await stack.enter_async_context(monitor.running())
            await stack.enter_async_context(drift_gauges.running())
            await stack.enter_async_context(poller.running())
            await stack.enter_async_context(jobs.running())
            for children in (pool, batches, jobs.pool) if settings.keep_warm else ():
                children.keep_one_warm()
            yield
            await let_cancelled_requests_answer()

    app = _create_api(lifespan)
    state = AppState(settings, database, scratch, pool, jobs, poller, shutdown)
    drift_gauges = DriftGauges(state, loader)
    register(app, state, metrics, key_cache, policy_cache, loader, monitor, drift_gauges, prediction_service)
    middleware = partial(
        RequestMiddleware,
        settings=settings,
        keys=key_cache,
        in_flight=InFlight(settings.max_in_flight_mb * MB),
        record_request=metrics.record_request,
        is_stopping=lambda: shutdown.begun,
    )
    app.add_middleware(RootPathMiddleware, settings.root_path)
    app.add_middleware(middleware)  # inside Starlette's outermost error handler, which would answer in plain text
    predict = "/predict", prediction_service.predict_json

    def find_fast_route(scope: Scope) -> FastRoute | None:
        return predict if scope["path"] == "/predict" else open_inference.fast_route(prediction_service, scope)

    return with_fast_routes(app, middleware(app), find_fast_route)


def _create_api(lifespan: Lifespan[FastAPI]) -> FastAPI:
    app = FastAPIOffline(
        title="Plaintree",
        version=version("plaintree"),
        description=_DESCRIPTION,
        redoc_url=None,  # its page names a CDN
        static_url=STATIC_PATH,
        lifespan=lifespan,
        form_limits={"max_fields": 16, "max_files": 4},
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _handle_error),
    )
    app.include_router(console.router)
    app.include_router(telemetry.router)
    for router in _ROUTERS:
        app.include_router(router, responses=error_responses(401, 403, 422, 429, 503))
    complete_openapi(app)
    return app


async def _handle_error(request: Request, error: HTTPException | InputError | RequestValidationError) -> Response:
    if isinstance(error.__cause__, OSError | ClientDisconnect):  # FastAPI calls any failure to read a form a 400.
        raise error.__cause__
    if isinstance(error, RequestValidationError):
        error = invalid_request({**fault, "loc": fault["loc"][1:]} for fault in error.errors())
    scope = request.scope
    if isinstance(error, HTTPException) and error.status_code == 405 and not isinstance(scope["endpoint"], StaticFiles):
        error = method_not_allowed(request)
    return problem_response(error, scope["path"].removeprefix(scope["root_path"]))
