"""Partial dependence, computed in a child process from a stored model and table."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from plaintree.explain.dependence import POINTS, Dependence, table_dependence
from plaintree.table.table import Table
from plaintree_service.datasets import store as datasets
from plaintree_service.http.errors import ApiError
from plaintree_service.http.openapi import error_responses
from plaintree_service.http.refs import MODEL_HEADER, PathRef
from plaintree_service.models import lookup
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.packing import unpack
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.state import StateDep, TempFolder

router = APIRouter(tags=["models"])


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
    version, table_id = lookup.ref_of(row), row["dataset"] if dataset is None else dataset
    if table_id is None:
        raise ApiError(409, f"The training table of {version} is not stored. Give a stored table's id as `dataset`.")
    weight = row["spec"].get("weight") if table_id == row["dataset"] else None
    table = await state.database.read(datasets.copy_table, folder, table_id)
    response.headers[MODEL_HEADER] = str(version)
    return await state.pool.run(_compute, await models.document(version), table, feature, weight, points)


def _compute(_: Parent, document: bytes, table: Path, feature: str, weight: str | None, points: int) -> Dependence:
    return table_dependence(unpack(document), feature, Table.load(table), weight, points)
