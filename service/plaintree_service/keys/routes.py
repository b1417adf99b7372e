"""Make, list and revoke keys."""

from fastapi import APIRouter, Request, Response

from plaintree_service.http.bodies import parse
from plaintree_service.http.openapi import json_body, problems
from plaintree_service.http.paging import Paged
from plaintree_service.keys import store
from plaintree_service.keys.schemas import KeyPage, KeyRequest, NewKey
from plaintree_service.models.paths import PathName
from plaintree_service.runtime.state import Service

router = APIRouter(prefix="/keys", tags=["keys"])


@router.post("", status_code=201, responses=problems(400, 409, 413), openapi_extra=json_body(KeyRequest))
async def create_key(request: Request, response: Response, service: Service) -> NewKey:
    """Make a named key, and show it this once. From the first key on, every caller needs one."""
    order = parse(KeyRequest, await request.body())
    key = await service.database.write(store.add, order, has_administrator=service.settings.api_key is not None)
    await service.follower.refresh()
    response.headers["Cache-Control"] = "no-store"
    return key


@router.get("")
async def list_keys(window: Paged, service: Service) -> KeyPage:
    """The named keys, revoked ones too, newest first."""
    return await service.database.read(store.page, window)


@router.delete("/{name}", status_code=204, responses=problems(404))
async def revoke_key(name: PathName, service: Service) -> None:
    """Revoke a key for good. Every process refuses it within a second."""
    await service.database.write(store.revoke, name)
    await service.follower.refresh()
