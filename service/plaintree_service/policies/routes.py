"""Make, read and retire policies, and see what one would do with a model."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from plaintree.errors import InputError
from plaintree.explain.preview import preview
from plaintree_service.datasets import store as datasets
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import NAME_PATTERN, Ref
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.policies import store, tasks
from plaintree_service.policies.schemas import PolicyPage, PolicyPreview, PolicyRequest, PolicyVersion
from plaintree_service.policies.store import PolicyCacheDep
from plaintree_service.runtime.state import StateDep, TempFolder

router = APIRouter(prefix="/policies", tags=["policies"])
PolicyRef = Annotated[str, Path(description="`claims@2`, or `claims` for the newest version.")]


@router.post("", status_code=201, responses=error_responses(400, 413), openapi_extra=json_body(PolicyRequest))
async def create_policy(request: Request, state: StateDep) -> PolicyVersion:
    """Make the next version of a policy. Predictions that name the policy without a version follow it at once."""
    return await state.write_and_refresh(store.add, await state.parse_body(PolicyRequest, request))


@router.get("")
async def list_policies(
    paging: PaginationDep,
    state: StateDep,
    name: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    retired: Annotated[bool, Query(description="List the retired versions instead of those in use.")] = False,
) -> PolicyPage:
    """The versions of all policies or of one, newest first."""
    return await state.database.read(store.page, paging, name, retired)


@router.get("/{policy}", responses=error_responses(404))
async def get_policy(policy: PolicyRef, state: StateDep) -> PolicyVersion:
    """One version of a policy."""
    return await state.database.read(store.get, store.parse_ref(policy))


@router.post("/{policy}/retire", status_code=204, responses=error_responses(404))
async def retire_policy(
    policy: Annotated[str, Path(description="`claims@2`, or `claims` for every version.")], state: StateDep
) -> None:
    """Stop a policy from deciding. It can still be read, so that past decisions can be traced."""
    await state.write_and_refresh(store.retire, store.parse_ref(policy))


@router.get("/{policy}/preview", responses=error_responses(404, 409))
async def preview_policy(
    policy: PolicyRef,
    model: Annotated[str, Query(description="The ref of a model.")],
    policies: PolicyCacheDep,
    models: ModelLoaderDep,
    state: StateDep,
    folder: TempFolder,
    dataset: Annotated[
        str | None, Query(description="The id of a stored table to decide, with its real amounts and the overrides.")
    ] = None,
    amount: Annotated[
        float | None, Query(ge=0, le=1e100, description="Without a table: one amount to assume for every row.")
    ] = None,
) -> PolicyPreview:
    """What each band would hold with this model: by its held-out scores, or on a stored table."""
    stored, loaded = await policies.get(policy), await models.get_for_child(model)
    if dataset is None:
        result = await asyncio.to_thread(preview, await loaded.make_decider(stored), amount)
    elif amount is not None:
        raise InputError.about("amount", "A table has its own amounts. Remove `amount`.")
    else:
        version = await state.database.read(lookup.find_ready, Ref.parse(loaded.ref))
        table = await state.database.read(datasets.copy_table, folder, dataset)
        result = await state.pool.run(tasks.preview_table, loaded.source, stored, table, dataset == version["dataset"])
    return PolicyPreview(policy=stored.ref, model=loaded.ref, **dict(result))
