"""Promote, roll back, and see what was served when."""

from typing import Annotated

from fastapi import APIRouter, Path, Request

from plaintree_service.http.bodies import parse
from plaintree_service.http.openapi import json_body, problems
from plaintree_service.http.paging import Paged
from plaintree_service.http.refs import ALIAS_PATTERN
from plaintree_service.models import aliases
from plaintree_service.models.paths import PathName
from plaintree_service.models.schemas import Alias, AliasHistory, AliasListing, AliasRequest
from plaintree_service.runtime.state import Service

router = APIRouter(prefix="/models/{name}/aliases", tags=["aliases"], responses=problems(404))
PathAlias = Annotated[str, Path(pattern=ALIAS_PATTERN, description="Like a name, but starting with a letter.")]


@router.get("")
async def list_aliases(name: PathName, service: Service) -> AliasListing:
    """A model's aliases, and the version that each points at."""
    return await service.database.read(aliases.listing, name)


@router.get("/{alias}")
async def get_alias(name: PathName, alias: PathAlias, service: Service) -> Alias:
    """The version that an alias points at."""
    return await service.database.read(aliases.get, name, alias)


@router.put("/{alias}", responses=problems(400, 409, 413), openapi_extra=json_body(AliasRequest))
async def set_alias(name: PathName, alias: PathAlias, request: Request, service: Service) -> Alias:
    """Point an alias at a version that is ready. Every process follows within a second."""
    version = parse(AliasRequest, await request.body()).version
    moved = await service.database.write(aliases.point, name, alias, version)
    await service.follower.refresh()
    return moved


@router.delete("/{alias}", status_code=204)
async def delete_alias(name: PathName, alias: PathAlias, service: Service) -> None:
    """Remove an alias. Its version and its history stay."""
    await service.database.write(aliases.remove, name, alias)
    await service.follower.refresh()


@router.get("/{alias}/history")
async def get_alias_history(name: PathName, alias: PathAlias, window: Paged, service: Service) -> AliasHistory:
    """Every move of an alias, newest first."""
    return await service.database.read(aliases.history, name, alias, window)
