"""List, read, import, cancel and delete model versions."""

import gzip
from functools import partial
from io import BytesIO
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response, StreamingResponse

from plaintree.explain.nodes import NodeListing
from plaintree.explain.report import Report
from plaintree.explain.rules import RuleListing
from plaintree_service.database.chunks import CHUNK_BYTES
from plaintree_service.http.openapi import problems
from plaintree_service.http.paging import Paged
from plaintree_service.http.refs import MODEL_HEADER, NAME_PATTERN, Ref
from plaintree_service.http.uploads import save_body
from plaintree_service.models import lookup, store
from plaintree_service.models.packing import Part, pack_document
from plaintree_service.models.paths import PathName, PathRef
from plaintree_service.models.schemas import ImportanceListing, ModelPage, ModelVersion, Status
from plaintree_service.runtime.state import Folder, Parts, Service

router = APIRouter(tags=["models"])
DOCUMENT = {"type": "object", "title": "Document", "description": "A model in Plaintree's versioned JSON format."}


@router.get("/models")
async def list_models(
    window: Paged,
    service: Service,
    name: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    status: Status | None = None,
) -> ModelPage:
    """The versions of all models or of one, newest first."""
    return await service.database.read(lookup.page, window, name, status)


@router.get("/models/{ref}", responses=problems(404))
async def get_model(ref: PathRef, service: Service) -> ModelVersion:
    """A version's status, progress, size, metrics and warnings."""
    return await service.database.read(lookup.get, ref)


@router.delete("/models/{ref}", status_code=204, responses=problems(404, 409))
async def delete_model(ref: PathRef, service: Service) -> None:
    """Remove one version for good, with a table that came inline and that no other version uses."""
    await service.database.write(store.remove, ref)
    service.dispatcher.notify()
    await service.follower.refresh()
    await service.database.erase_deleted()


@router.post("/models/{ref}/cancel", responses=problems(404, 409))
async def cancel_fit(ref: PathRef, service: Service) -> ModelVersion:
    """Stop a fit that is queued or running."""
    version = await service.database.write(store.cancel, ref)
    service.dispatcher.notify()
    return version


@router.get("/models/{ref}/rules", response_model=RuleListing, responses=problems(404, 409))
async def get_rules(ref: PathRef, service: Service) -> Response:
    """One rule for each leaf of a single tree."""
    return await send_part(service, ref, Part.RULES)


@router.get("/models/{ref}/tree", response_model=NodeListing, responses=problems(404, 409))
async def get_tree(ref: PathRef, service: Service) -> Response:
    """The nodes of a single tree, root first."""
    return await send_part(service, ref, Part.TREE)


@router.get("/models/{ref}/importance", response_model=ImportanceListing, responses=problems(404, 409))
async def get_importance(ref: PathRef, service: Service) -> Response:
    """How much each feature contributes to the model."""
    return await send_part(service, ref, Part.IMPORTANCE)


@router.get("/models/{ref}/report", response_model=Report, responses=problems(404, 409))
async def get_report(ref: PathRef, service: Service) -> Response:
    """How far the model can be trusted: metrics with intervals, curves, residuals and each rule's outcome."""
    return await send_part(service, ref, Part.REPORT)


@router.post(
    "/models/{name}/import",
    status_code=201,
    responses=problems(413),
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": DOCUMENT}}}},
)
async def import_model(
    name: PathName, request: Request, service: Service, folder: Folder, promote: bool = False
) -> ModelVersion:
    """Make a new version from an exported document."""
    model = await service.pool.run(pack_document, await save_body(request, folder), service.settings.max_model_mb)
    version = await service.database.write(store.add_imported, name, model, promote=promote)
    await service.follower.refresh()
    return version


async def send_part(service: Parts, ref: Ref, part: Part) -> Response:
    version, packed = await service.database.read(lookup.read_part, ref, part)
    pieces = iter(partial(gzip.GzipFile(fileobj=BytesIO(packed)).read, CHUNK_BYTES), b"")
    return StreamingResponse(pieces, media_type="application/json", headers={MODEL_HEADER: str(version)})
