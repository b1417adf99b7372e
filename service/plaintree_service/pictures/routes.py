"""Pictures of a model as SVG, and its card."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar, TypeVarTuple

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, Response

from plaintree.explain.pictures.options import PictureListing, PictureName, PictureOptions, RowOptions
from plaintree_service.analyses import store as analyses
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import parse
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import MODEL_HEADER, PathRef
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.schemas import ModelVersion
from plaintree_service.pictures import tasks
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

T = TypeVar("T")
Args = TypeVarTuple("Args")

router = APIRouter(tags=["pictures"], responses=error_responses(404, 409))
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# On request, SVG is labelled as text. openapi-python-client drops an answer that is offered only as an image.
_TEXT = "text/plain"
_OR_AS_TEXT: dict[int | str, dict[str, Any]] = {200: {"content": {_TEXT: {"schema": {"type": "string"}}}}}


class SvgResponse(Response):
    media_type = "image/svg+xml"


class _Studio:
    """Runs a task on one version, with the training table at hand."""

    def __init__(self, state: AppState, folder: Path, version: ModelVersion, subject: tasks.Subject) -> None:
        self._service, self._folder, self._subject, self.version = state, folder, subject, version
        self.headers = {MODEL_HEADER: version.ref, "Content-Security-Policy": _POLICY}

    async def run(self, task: Callable[[Parent, tasks.Subject, *Args], T], *args: *Args) -> T:
        fetch = datasets.table_fetcher(self._service.database, self._folder)
        return await self._service.pool.run(task, self._subject, *args, listener=fetch)

    async def picture(self, name: PictureName, options: PictureOptions, request: Request) -> SvgResponse:
        media_type = _TEXT if request.headers.get("accept") == _TEXT else None
        svg = await self.run(tasks.draw, name, options)
        return SvgResponse(svg, headers=self.headers | {"Vary": "Accept"}, media_type=media_type)


async def _studio(ref: PathRef, state: StateDep, models: ModelLoaderDep, folder: TempFolder) -> _Studio:
    fixed = await models.resolve(str(ref))
    version = await state.database.read(lookup.get, fixed)
    newest_first = (await state.database.read(analyses.page, fixed, Pagination())).analyses
    reliability = next((of.reliability for of in newest_first if of.reliability), None)
    document = await models.document(fixed)
    subject = tasks.Subject(document, version.dataset, version.spec, state.settings.limits, reliability)
    return _Studio(state, folder, version, subject)


Studio = Annotated[_Studio, Depends(_studio)]


@router.get("/models/{ref}/pictures")
async def list_pictures(studio: Studio) -> PictureListing:
    """The pictures that a model has, and the values that their options can take."""
    return await studio.run(tasks.list_pictures)


@router.get("/models/{ref}/pictures/{picture}", response_class=SvgResponse, responses=_OR_AS_TEXT)
async def get_picture(
    picture: PictureName, options: Annotated[PictureOptions, Query()], request: Request, studio: Studio
) -> SvgResponse:
    """One picture, as SVG."""
    return await studio.picture(picture, options, request)


@router.post(
    "/models/{ref}/path",
    response_class=SvgResponse,
    responses=_OR_AS_TEXT | error_responses(400, 413),
    openapi_extra=json_body(RowOptions),
)
async def draw_path(request: Request, studio: Studio) -> SvgResponse:
    """The tree as SVG, with one record's path highlighted. It is a POST so that the record stays out of logs."""
    return await studio.picture(PictureName.TREE, parse(RowOptions, await request.body()), request)


@router.get("/models/{ref}/card", response_class=HTMLResponse)
async def get_card(studio: Studio) -> HTMLResponse:
    """The model card: one self-contained, printable HTML file for an auditor."""
    version = studio.version
    facts = {
        "Fitted" if version.spec else "Imported": f"{version.created_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        "Aliases": f"{', '.join(version.aliases) or 'None'}, as of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
    if version.spec:
        facts["Request"] = json.dumps(version.spec, ensure_ascii=False)
    return HTMLResponse(await studio.run(tasks.write_card, version.ref, facts), headers=studio.headers)
