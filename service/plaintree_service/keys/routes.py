"""Make, list and revoke keys."""

from fastapi import APIRouter, Request, Response

from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import PathName
from plaintree_service.keys import store
from plaintree_service.keys.schemas import CreatedKey, KeyPage, KeyRequest
from plaintree_service.runtime.state import StateDep

router = APIRouter(prefix="/keys", tags=["keys"])


@router.post("", status_code=201, responses=error_responses(400, 409, 413), openapi_extra=json_body(KeyRequest))
async def create_key(request: Request, response: Response, state: StateDep) -> CreatedKey:
    """Make a named key, and show it this once. From the first key on, every caller needs one."""
    new_key = await state.parse_body(KeyRequest, request)
    key = await state.write_and_refresh(store.add, new_key, has_administrator=state.settings.api_key is not None)
    response.headers["Cache-Control"] = "no-store"
    return key


@router.get("")
async def list_keys(paging: PaginationDep, state: StateDep) -> KeyPage:
    """The named keys, revoked ones too, newest first."""
    return await state.database.read(store.page, paging)


@router.delete("/{name}", status_code=204, responses=error_responses(404))
async def revoke_key(name: PathName, state: StateDep) -> None:
    """Revoke a key for good. Every process refuses it within a second."""
    await state.write_and_refresh(store.revoke, name)
