"""A version's report: as it was stored, or broken down by columns of its training table."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from plaintree.assess.segments import MAX_BY, held_out_breakdowns
from plaintree.explain.report import Report, report
from plaintree.fitting import FitSpec, read_dataset
from plaintree.table.limits import Limits
from plaintree.table.table import Table
from plaintree_service.datasets import store as datasets
from plaintree_service.http.errors import ApiError
from plaintree_service.http.openapi import error_responses
from plaintree_service.http.refs import MODEL_HEADER, PathRef
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.packing import ModelSource, Part, unpack, unpack_held_out
from plaintree_service.models.routes import send_part
from plaintree_service.policies.store import PolicyCacheDep, StoredPolicy
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.state import StateDep, TempFolder

router = APIRouter(tags=["models"])


@router.get("/models/{ref}/report", response_model=Report, responses=error_responses(404, 409))
async def get_report(
    ref: PathRef,
    state: StateDep,
    models: ModelLoaderDep,
    policies: PolicyCacheDep,
    folder: TempFolder,
    by: Annotated[
        list[str] | None, Query(max_length=MAX_BY, description="Columns of the training table to break it down by.")
    ] = None,
    policy: Annotated[str | None, Query(description="A policy whose bands are measured in each segment.")] = None,
) -> Response:
    """How far the model can be trusted: metrics with intervals, curves, residuals and each rule's outcome."""
    if not by and policy is None:
        return await send_part(state, ref, Part.REPORT)
    row = await state.database.read(lookup.find_ready, ref)
    version, chosen = lookup.ref_of(row), None if policy is None else await policies.get(policy)
    if row["dataset"] is None or not row["description"].get("has_held_out"):
        lack = "its training table" if row["dataset"] is None else "held-out predictions"
        remedy = f"Give `by` and a labelled table to POST /models/{version}/evaluate."
        raise ApiError(409, f"{version} is stored without {lack}, which a breakdown of its report needs. {remedy}")
    _, held_out = await state.database.read(lookup.read_part, version, Part.HELD_OUT)
    table = await state.database.read(datasets.copy_table, folder, row["dataset"])
    source, limits = (await models.get_for_child(str(version))).source, state.settings.limits
    text = await state.pool.run(_break_down, source, held_out, table, row["spec"], limits, by or [], chosen)
    return Response(text, media_type="application/json", headers={MODEL_HEADER: str(version)})


def _break_down(
    _: Parent,
    source: ModelSource,
    held_out: bytes,
    path: Path,
    spec: dict[str, Any],
    limits: Limits,
    by: list[str],
    stored: StoredPolicy | None,
) -> str:
    model, table = replace(unpack(source), held_out=unpack_held_out(held_out)), Table.load(path)
    dataset = read_dataset(table, FitSpec.model_validate(spec), limits)
    return report(
        model, held_out_breakdowns(model, table, dataset, by, stored.policy if stored else None)
    ).model_dump_json()
