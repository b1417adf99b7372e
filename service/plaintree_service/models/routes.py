"""List, read, import, cancel and delete model versions, and move their aliases."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response, StreamingResponse

from plaintree.explain.dependence import POINTS, Dependence, table_dependence
from plaintree.explain.page import PageListing, list_page
from plaintree.explain.rules import NodeListing, RuleListing
from plaintree.table.table import Table
from plaintree_service.database.chunks import CHUNK_BYTES
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import save_body
from plaintree_service.http.errors import ApiError
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import MAX_VERSION, MODEL_HEADER, NAME_PATTERN, PathAlias, PathName, PathRef, Ref
from plaintree_service.http.uploads import LARGEST_IN_MEMORY
from plaintree_service.models import aliases, lookup, schemas, store
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.importing import ImportOptions, import_and_pack
from plaintree_service.models.packing import ModelSource, Part, unpack
from plaintree_service.models.schemas import Alias, AliasHistory, AliasListing, AliasRequest, ModelPage, ModelVersion
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.queue import Status
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

router = APIRouter(tags=["models"])
alias_router = APIRouter(prefix="/models/{name}/aliases", tags=["aliases"], responses=error_responses(404))
DOCUMENT = {
    "type": "object",
    "additionalProperties": True,
    "title": "Document",
    "description": "A model in Plaintree's versioned JSON format.",
}


@router.get("/models")
async def list_models(
    paging: PaginationDep,
    state: StateDep,
    name: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    status: Status | None = None,
) -> ModelPage:
    """The versions of all models or of one, newest first."""
    return await state.database.read(lookup.page, paging, name, status)


@router.get("/models/{ref}", responses=error_responses(404))
async def get_model(ref: PathRef, state: StateDep) -> ModelVersion:
    """A version's status, progress, size, metrics and warnings."""
    return await state.database.read(lookup.get, ref)


@router.delete("/models/{ref}", status_code=204, responses=error_responses(404, 409))
async def delete_model(ref: PathRef, state: StateDep) -> None:
    """Remove one version for good, with a table that came inline and that no other version uses."""
    await state.database.write_in_steps(partial(store.erase_some_rows, ref=ref))
    await state.write_and_refresh(store.remove, ref)
    state.jobs.notify()
    await state.database.erase_deleted()


@router.delete("/models/{name}/versions", status_code=204, responses=error_responses(404))
async def delete_all_versions(name: PathName, state: StateDep) -> None:
    """Remove a model for good: every version, the live one too, with its aliases, pending fits, log and outcomes."""
    await state.database.write_in_steps(partial(store.erase_some_of_log, name=name))
    await state.write_and_refresh(store.remove_all, name)
    state.jobs.notify()
    await state.database.erase_deleted()


@router.post("/models/{ref}/cancel", responses=error_responses(404, 409))
async def cancel_fit(ref: PathRef, state: StateDep) -> ModelVersion:
    """Stop a fit that is queued or running."""
    version = await state.database.write(store.cancel, ref)
    state.jobs.notify()
    return version


@router.get("/models/{ref}/page", response_model=PageListing, responses=error_responses(404, 409))
async def get_page(ref: PathRef, state: StateDep, models: ModelLoaderDep) -> Response:
    """A single tree as a page: find your rule, then add one amount from each line. Other models get a 422."""
    version = lookup.ref_of(await state.database.read(lookup.find_ready, ref))
    page = await state.pool.run(_write_page, (await models.get_for_child(str(version))).source)
    return Response(page, media_type="application/json", headers={MODEL_HEADER: str(version)})


def _write_page(_: Parent, source: ModelSource) -> str:
    return list_page(unpack(source)).model_dump_json()


@router.get("/models/{ref}/rules", response_model=RuleListing, responses=error_responses(404, 409))
async def get_rules(ref: PathRef, state: StateDep) -> Response:
    """One rule for each leaf of a single tree."""
    return await send_part(state, ref, Part.RULES)


@router.get("/models/{ref}/tree", response_model=NodeListing, responses=error_responses(404, 409))
async def get_tree(ref: PathRef, state: StateDep) -> Response:
    """The nodes of a single tree, root first."""
    return await send_part(state, ref, Part.TREE)


@router.get("/models/{ref}/importance", response_model=schemas.ImportanceListing, responses=error_responses(404, 409))
async def get_importance(ref: PathRef, state: StateDep) -> Response:
    """How much each feature contributes to the model."""
    return await send_part(state, ref, Part.IMPORTANCE)


@router.post(
    "/models/{name}/import",
    status_code=201,
    responses=error_responses(404, 413),
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": DOCUMENT}}}},
)
async def import_model(
    name: PathName, request: Request, state: StateDep, folder: TempFolder, options: Annotated[ImportOptions, Query()]
) -> ModelVersion:
    """Make a new version from an exported document, LightGBM's text or XGBoost's JSON, sent as the body."""
    spec, settings, file = options.spec, state.settings, await save_body(request, folder)
    table = None if options.dataset is None else await state.database.read(datasets.copy_table, folder, options.dataset)
    model = await state.pool.run(import_and_pack, file, spec, table, settings.limits, settings.max_model_mb)
    return await state.write_and_refresh(store.add_imported, name, model, promote=options.promote)


@router.get("/models/{ref}/dependence", responses=error_responses(404, 409))
async def get_dependence(
    ref: PathRef,
    state: StateDep,
    models: ModelLoaderDep,
    folder: TempFolder,
    response: Response,
    feature: Annotated[str, Query(description="As the importance names it.")],
    points: Annotated[int, Query(ge=2, le=200, description="The most values to try.")] = POINTS,
    dataset: Annotated[str | None, Query(description="A stored table to average over; default: the fit's.")] = None,
) -> Dependence:
    """The model's mean answer as one feature is varied and the others are kept."""
    row = await state.database.read(lookup.find_ready, ref)
    own = await state.database.read(store.training_table, version := lookup.ref_of(row))
    if (table_id := own if dataset is None else dataset) is None:
        raise ApiError(409, f"The training table of {version} is not stored. Give a stored table's id as `dataset`.")
    weight = row["spec"].get("weight") if table_id == own else None
    table = await state.database.read(datasets.copy_table, folder, table_id)
    response.headers[MODEL_HEADER] = str(version)
    loaded = await models.get_for_child(str(version))
    return await state.pool.run(_partial_dependence, loaded.source, table, feature, weight, points)


def _partial_dependence(
    _: Parent, source: ModelSource, table: Path, feature: str, weight: str | None, points: int
) -> Dependence:
    return table_dependence(unpack(source), feature, Table.load(table), weight, points)


@alias_router.get("")
async def list_aliases(name: PathName, state: StateDep) -> AliasListing:
    """A model's aliases, and the version that each points at."""
    return await state.database.read(aliases.listing, name)


@alias_router.get("/{alias}")
async def get_alias(name: PathName, alias: PathAlias, state: StateDep) -> Alias:
    """The version that an alias points at."""
    return await state.database.read(aliases.get, name, alias)


@alias_router.put("/{alias}", responses=error_responses(400, 409, 413), openapi_extra=json_body(AliasRequest))
async def set_alias(name: PathName, alias: PathAlias, request: Request, state: StateDep) -> schemas.MovedAlias:
    """Point an alias at a version that is ready. Every process follows within a second."""
    wanted = await state.parse_body(AliasRequest, request)
    return await state.write_and_refresh(aliases.point_at, name, alias, wanted.version, wanted.expected)


@alias_router.get("/{alias}/preview", responses=error_responses(409))
async def preview_move(
    name: PathName,
    alias: PathAlias,
    version: Annotated[int, Query(ge=1, le=MAX_VERSION, examples=[2])],
    state: StateDep,
) -> schemas.MovePreview:
    """What pointing the alias at a version would warn of. Nothing is moved."""
    return await state.database.read(aliases.preview, name, alias, version)


@alias_router.post(
    "/{alias}/rollback", responses=error_responses(400, 409, 413), openapi_extra=json_body(schemas.RollbackRequest)
)
async def roll_back(name: PathName, alias: PathAlias, request: Request, state: StateDep) -> schemas.MovedAlias:
    """Go back to the version before this one. Each further rollback goes further back."""
    expected = (await state.parse_body(schemas.RollbackRequest, request)).expected if await request.body() else None
    return await state.write_and_refresh(aliases.roll_back, name, alias, expected)


@alias_router.delete("/{alias}", status_code=204)
async def delete_alias(name: PathName, alias: PathAlias, state: StateDep) -> None:
    """Remove an alias. Its version and its history stay."""
    await state.write_and_refresh(aliases.remove, name, alias)


@alias_router.get("/{alias}/history")
async def get_alias_history(name: PathName, alias: PathAlias, paging: PaginationDep, state: StateDep) -> AliasHistory:
    """Every move of an alias, newest first."""
    return await state.database.read(aliases.history, name, alias, paging)


async def send_part(state: AppState, ref: Ref, part: Part) -> Response:
    with ExitStack() as stack:
        packed = stack.enter_context(SpooledTemporaryFile(LARGEST_IN_MEMORY))
        headers = {MODEL_HEADER: str(await state.database.read(lookup.copy_part, ref, part, packed))}
        stack.pop_all()
    return StreamingResponse(_unpacked(packed), media_type="application/json", headers=headers)


def _unpacked(packed: IO[bytes]) -> Iterator[bytes]:
    with packed:
        packed.seek(0)
        yield from iter(partial(gzip.GzipFile(fileobj=packed, mode="rb").read, CHUNK_BYTES), b"")
