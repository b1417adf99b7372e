"""Make, read and retire policies, and see what one would do with a model."""

import asyncio
import pathlib
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request

from plaintree.errors import InputError
from plaintree.explain.preview import Preview, preview
from plaintree.predict.policy import LARGEST_COST, Decider, Policy
from plaintree_service.datasets import store as datasets
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.http.refs import NAME_PATTERN, Ref
from plaintree_service.models.cache import LoadedModel, ModelLoaderDep
from plaintree_service.models.store import training_table
from plaintree_service.policies import store, tasks
from plaintree_service.policies.schemas import (
    AMOUNT_HELP,
    DATASET_HELP,
    MODEL_HELP,
    PolicyPage,
    PolicyPreview,
    PolicyRequest,
    PolicyVersion,
    PreviewRequest,
)
from plaintree_service.policies.store import PolicyCacheDep
from plaintree_service.runtime.state import AppState, StateDep, TempFolder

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
    model: Annotated[str, Query(description=MODEL_HELP)],
    policies: PolicyCacheDep,
    models: ModelLoaderDep,
    state: StateDep,
    folder: TempFolder,
    dataset: Annotated[str | None, Query(description=DATASET_HELP)] = None,
    amount: Annotated[float | None, Query(ge=0, le=LARGEST_COST, description=AMOUNT_HELP)] = None,
) -> PolicyPreview:
    """What each band would hold with this model: by its held-out scores, or on a stored table."""
    stored, loaded = await policies.get(policy), await models.get_for_child(model)
    result = await _preview(state, folder, loaded, stored.json, dataset, amount)
    return PolicyPreview(policy=stored.ref, model=loaded.ref, **dict(result))


@router.post("/preview", responses=error_responses(400, 404, 409, 413), openapi_extra=json_body(PreviewRequest))
async def preview_unsaved_policy(
    request: Request, models: ModelLoaderDep, state: StateDep, folder: TempFolder
) -> PolicyPreview:
    """The preview of a policy that is sent along, and is not stored."""
    asked = await state.parse_body(PreviewRequest, request)
    loaded, policy = await models.get_for_child(asked.model), asked.policy.model_dump_json().encode()
    result = await _preview(state, folder, loaded, policy, asked.dataset, asked.amount)
    return PolicyPreview(policy=None, model=loaded.ref, **dict(result))


async def _preview(
    state: AppState, folder: pathlib.Path, loaded: LoadedModel, policy: bytes, dataset: str | None, amount: float | None
) -> Preview:
    if dataset is None:
        return await asyncio.to_thread(
            lambda: preview(Decider(loaded.predictor.model, Policy.model_validate_json(policy)), amount)
        )
    if amount is not None:
        raise InputError.about("amount", "A table has its own amounts. Remove `amount`.")
    in_sample = dataset == await state.database.read(training_table, Ref.parse(loaded.ref))
    table = await state.database.read(datasets.copy_table, folder, dataset)
    return await state.pool.run(tasks.preview_table, loaded.source, policy, table, in_sample)
