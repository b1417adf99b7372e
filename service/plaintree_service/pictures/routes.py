"""Pictures of a model as SVG, its card, and rows to try it on."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar, TypeVarTuple

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse, Response

from plaintree.analysis import Findings
from plaintree.explain.examples import ExampleListing
from plaintree.explain.pictures.options import PictureListing, PictureName, PictureOptions, RowOptions
from plaintree_service.analyses import store as analyses
from plaintree_service.datasets import store as datasets
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import MODEL_HEADER, PathRef, Ref
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.schemas import ModelVersion
from plaintree_service.models.store import training_table
from plaintree_service.pictures import tasks
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

T = TypeVar("T")
Args = TypeVarTuple("Args")

router = APIRouter(tags=["pictures"], responses=error_responses(404, 409))
_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
# On request, SVG is labelled as text. openapi-python-client drops an answer that is offered only as an image.
_TEXT = "text/plain"
_OR_AS_TEXT: dict[int | str, dict[str, Any]] = {200: {"content": {_TEXT: {"schema": {"type": "string"}}}}}


class SvgResponse(Response):
    media_type = "image/svg+xml"


class _Renderer:
    """Runs drawing tasks for one version in a child process, which may ask for the training table."""

    def __init__(self, state: AppState, folder: Path, version: ModelVersion, stored: tasks.StoredVersion) -> None:
        self._pool, self._fetch_table = state.pool, datasets.table_fetcher(state.database, folder)
        self._stored, self.version = stored, version
        self.headers = {MODEL_HEADER: version.ref, "Content-Security-Policy": _SECURITY_POLICY}

    async def run(self, task: Callable[[Parent, tasks.StoredVersion, *Args], T], *args: *Args) -> T:
        return await self._pool.run(task, self._stored, *args, listener=self._fetch_table)

    async def picture(self, name: PictureName, options: PictureOptions, request: Request) -> SvgResponse:
        media_type = _TEXT if request.headers.get("accept") == _TEXT else None
        svg = await self.run(tasks.draw, name, options)
        return SvgResponse(svg, headers=self.headers | {"Vary": "Accept"}, media_type=media_type)


async def _renderer(ref: PathRef, state: StateDep, models: ModelLoaderDep, folder: TempFolder) -> _Renderer:
    loaded = await models.get_for_child(str(ref))
    resolved = Ref.parse(loaded.ref)
    version = await state.database.read(lookup.get, resolved)
    newest_first = (await state.database.read(analyses.page, resolved, Pagination())).analyses
    kinds = Findings.model_fields
    findings = Findings(
        **{kind: own for each in reversed(newest_first) for kind in kinds if (own := getattr(each, kind))}
    )
    stored = tasks.StoredVersion(loaded.source, version.dataset, version.spec, state.settings.limits, findings)
    return _Renderer(state, folder, version, stored)


RendererDep = Annotated[_Renderer, Depends(_renderer)]


@router.get("/models/{ref}/pictures")
async def list_pictures(renderer: RendererDep) -> PictureListing:
    """The pictures that a model has, and the values that their options can take."""
    return await renderer.run(tasks.list_pictures)


@router.get("/models/{ref}/pictures/{picture}", response_class=SvgResponse, responses=_OR_AS_TEXT)
async def get_picture(
    picture: PictureName, options: Annotated[PictureOptions, Query()], request: Request, renderer: RendererDep
) -> SvgResponse:
    """One picture, as SVG."""
    return await renderer.picture(picture, options, request)


@router.post(
    "/models/{ref}/path",
    response_class=SvgResponse,
    responses=_OR_AS_TEXT | error_responses(400, 413),
    openapi_extra=json_body(RowOptions),
)
async def draw_path(request: Request, state: StateDep, renderer: RendererDep) -> SvgResponse:
    """The tree as SVG, with one record's path highlighted. It is a POST so that the record stays out of logs."""
    return await renderer.picture(PictureName.TREE, await state.parse_body(RowOptions, request), request)


@router.get("/models/{ref}/examples")
async def list_examples(renderer: RendererDep) -> ExampleListing:
    """Up to 20 training rows to try the model on, with their history columns and outcomes; none without its table."""
    return await renderer.run(tasks.list_examples) if renderer.version.dataset else ExampleListing(examples=[])


@router.get("/models/{ref}/card", response_class=HTMLResponse)
async def get_card(state: StateDep, renderer: RendererDep) -> HTMLResponse:
    """The model card: one self-contained, printable HTML file for an auditor."""
    version = renderer.version
    made = f"Edited from {version.parent}" if version.edit else "Fitted" if version.spec else "Imported"
    if version.changes and version.changes.recalibration:
        made = f"Recalibrated from {version.parent}"
    facts = {
        made: f"{version.created_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC",
        "Aliases": f"{', '.join(version.aliases) or 'None'}, as of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
    if version.spec:
        facts["Request"] = json.dumps(version.spec, ensure_ascii=False)
    table = "a table that has since been deleted" if version.spec else ""
    if dataset := await state.database.read(training_table, Ref.parse(version.ref)):
        stored = await state.database.read(datasets.get, dataset)
        table = stored.name or "a table without a name"
        facts["Table"] = f"{table}, stored as {stored.id} with {stored.n_rows:,} rows"
    return HTMLResponse(await renderer.run(tasks.write_card, version.ref, facts, table), headers=renderer.headers)
