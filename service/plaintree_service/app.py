"""The application: its parts, their lifetime and its routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from plaintree.errors import InputError
from plaintree.explain import predictor
from plaintree_service.analyses import routes as analyses
from plaintree_service.audit import routes as audit
from plaintree_service.background import repeating
from plaintree_service.console import routes as console
from plaintree_service.database.engine import Database
from plaintree_service.datasets import routes as datasets
from plaintree_service.exports import routes as exports
from plaintree_service.fits import routes as fits
from plaintree_service.fits.tasks import warm_up_for_requests
from plaintree_service.http.access import STATIC_PATH
from plaintree_service.http.errors import invalid_request, problem_response
from plaintree_service.http.middleware import guard
from plaintree_service.http.openapi import complete_openapi, problems
from plaintree_service.keys import routes as keys
from plaintree_service.keys.cache import KeyRing
from plaintree_service.models import alias_routes as aliases
from plaintree_service.models import dependence
from plaintree_service.models import routes as models
from plaintree_service.models.cache import ModelCache
from plaintree_service.monitoring import routes as monitoring
from plaintree_service.monitoring.monitor import Monitor
from plaintree_service.open_inference import routes as open_inference
from plaintree_service.pictures import routes as pictures
from plaintree_service.policies import routes as policies
from plaintree_service.policies.cache import PolicyBook
from plaintree_service.predictions import routes as predictions
from plaintree_service.runtime.metrics import Meter
from plaintree_service.runtime.polling import Follower
from plaintree_service.runtime.pool import Budget, Pool
from plaintree_service.runtime.runner import Dispatcher
from plaintree_service.runtime.scratch import Scratch
from plaintree_service.runtime.shutdown import Shutdown
from plaintree_service.runtime.state import Parts
from plaintree_service.settings import MB, Settings
from plaintree_service.telemetry import routes as telemetry

_DESCRIPTION = """\
Turns a table into a tree model that a person can read, and serves it with a reason for every prediction.

Each fit makes a new, immutable version of a name. A *ref* is `churn@3` (a version), `churn@challenger` (an alias)
or `churn` (short for `churn@live`)."""

_router = APIRouter(tags=["service"])


def create_app(settings: Settings) -> ASGIApp:
    app = FastAPIOffline(
        title="Plaintree",
        version=version("plaintree"),
        description=_DESCRIPTION,
        redoc_url=None,  # its page names a CDN
        static_url=STATIC_PATH,
        lifespan=lambda app: _lifespan(app, settings),
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), _answer_problem),
    )
    app.include_router(_router)
    app.include_router(console.router)
    app.include_router(telemetry.router)
    for feature in (
        fits,
        predictions,
        models,
        analyses,
        policies,
        dependence,
        exports,
        pictures,
        aliases,
        datasets,
        monitoring,
        keys,
        audit,
        open_inference,
    ):
        app.include_router(feature.router, responses=problems(401, 403, 422, 503))
    complete_openapi(app)
    return guard(app, settings, shortcuts={"/predict": predictions.predict_json})


@asynccontextmanager
async def _lifespan(app: FastAPI, settings: Settings) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        database = Database(settings.database_url)
        stack.callback(database.close)
        await asyncio.to_thread(database.migrate)
        scratch = Scratch()
        stack.callback(scratch.close)
        predictor.warm_up()
        cache = ModelCache(database, settings.model_cache_mb * MB)
        await cache.preload()
        key_ring, meter, shutdown = KeyRing(settings, database), Meter(), Shutdown(settings.drain_seconds)
        stack.enter_context(shutdown.listening())
        await stack.enter_async_context(repeating(meter.keep_shared))
        monitor = Monitor(settings, database, meter, scratch)
        await stack.enter_async_context(monitor.running())
        policy_book = PolicyBook(database)
        follower = Follower(database, key_ring.catch_up, cache.catch_up, policy_book.catch_up, monitor.catch_up)
        await stack.enter_async_context(follower.running())
        budget = Budget("request", settings.max_request_seconds, settings.max_request_memory_mb)
        pool = Pool(settings.request_processes, warm_up_for_requests, budget)
        stack.callback(pool.close)
        pool.keep_one_warm()
        dispatcher = Dispatcher(settings, database, scratch, shutdown, follower.refresh)
        await stack.enter_async_context(dispatcher.running())
        app.state.parts = Parts(
            settings,
            database,
            scratch,
            pool,
            cache,
            dispatcher,
            key_ring,
            monitor,
            meter,
            follower,
            shutdown,
            policy_book,
        )
        yield


async def _answer_problem(request: Request, error: HTTPException | InputError | RequestValidationError) -> Response:
    if isinstance(error, RequestValidationError):
        error = invalid_request({**fault, "loc": fault["loc"][1:]} for fault in error.errors())
    return problem_response(error, request.scope["path"])
