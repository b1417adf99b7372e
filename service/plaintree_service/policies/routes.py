"""Make and read policies, and see what one would do with a model."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from plaintree.predict.policy import preview
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import NAME_PATTERN
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.policies import store
from plaintree_service.policies.schemas import PolicyPage, PolicyPreview, PolicyRequest, PolicyVersion
from plaintree_service.policies.store import PolicyCacheDep
from plaintree_service.runtime.state import StateDep

router = APIRouter(prefix="/policies", tags=["policies"])
PolicyRef = Annotated[str, Path(description="`claims@2`, or `claims` for the newest version.")]


@router.post("", status_code=201, responses=error_responses(400, 413), openapi_extra=json_body(PolicyRequest))
async def create_policy(request: Request, state: StateDep) -> PolicyVersion:
    """Make the next version of a policy. Predictions that name the policy without a version follow it at once."""
    return await state.write_and_refresh(store.add, await state.parse_body(PolicyRequest, request))


@router.get("")
async def list_policies(
    paging: PaginationDep, state: StateDep, name: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None
) -> PolicyPage:
    """The versions of all policies or of one, newest first."""
    return await state.database.read(store.page, paging, name)


@router.get("/{policy}", responses=error_responses(404))
async def get_policy(policy: PolicyRef, state: StateDep) -> PolicyVersion:
    """One version of a policy."""
    return await state.database.read(store.get, store.parse_ref(policy))


@router.get("/{policy}/preview", responses=error_responses(404, 409))
async def preview_policy(
    policy: PolicyRef,
    model: Annotated[str, Query(description="The ref of a model.")],
    policies: PolicyCacheDep,
    models: ModelLoaderDep,
    amount: Annotated[
        float | None, Query(ge=0, le=1e100, description="For a policy that reads each row's amount, the one to assume.")
    ] = None,
) -> PolicyPreview:
    """Each band's lowest score with this model, its share of the rows and how many positive rows it would hold."""
    version, loaded = await policies.get(policy), await models.get(model)
    bands, in_sample = preview(version.policy, loaded.predictor.model, amount)
    return PolicyPreview(policy=version.ref, model=loaded.ref, in_sample=in_sample, bands=bands)
