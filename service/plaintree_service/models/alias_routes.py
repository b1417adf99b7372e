"""Promote, roll back, and see what was served when."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from plaintree_service.http.bodies import parse
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import ALIAS_PATTERN, PathName
from plaintree_service.models import aliases
from plaintree_service.models.schemas import Alias, AliasHistory, AliasListing, AliasRequest
from plaintree_service.runtime.state import StateDep

router = APIRouter(prefix="/models/{name}/aliases", tags=["aliases"], responses=error_responses(404))
PathAlias = Annotated[str, Path(pattern=ALIAS_PATTERN, description="Like a name, but starting with a letter.")]


@router.get("")
async def list_aliases(name: PathName, state: StateDep) -> AliasListing:
    """A model's aliases, and the version that each points at."""
    return await state.database.read(aliases.listing, name)


@router.get("/{alias}")
async def get_alias(name: PathName, alias: PathAlias, state: StateDep) -> Alias:
    """The version that an alias points at."""
    return await state.database.read(aliases.get, name, alias)


@router.put("/{alias}", responses=error_responses(400, 409, 413), openapi_extra=json_body(AliasRequest))
async def set_alias(name: PathName, alias: PathAlias, request: Request, state: StateDep) -> Alias:
    """Point an alias at a version that is ready. Every process follows within a second."""
    version = parse(AliasRequest, await request.body()).version
    moved = await state.database.write(aliases.point, name, alias, version)
    await state.poller.refresh()
    return moved


@router.delete("/{alias}", status_code=204)
async def delete_alias(name: PathName, alias: PathAlias, state: StateDep) -> None:
    """Remove an alias. Its version and its history stay."""
    await state.database.write(aliases.remove, name, alias)
    await state.poller.refresh()


@router.get("/{alias}/history")
async def get_alias_history(name: PathName, alias: PathAlias, paging: PaginationDep, state: StateDep) -> AliasHistory:
    """Every move of an alias, newest first."""
    return await state.database.read(aliases.history, name, alias, paging)
