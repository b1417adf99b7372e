"""Partial dependence, computed in a child process from a stored model and table."""

import gzip
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from plaintree.explain.dependence import POINTS, Dependence, table_dependence
from plaintree.model.document import from_json
from plaintree.table.table import Table
from plaintree_service.context import Folder, Service
from plaintree_service.datasets import store as datasets
from plaintree_service.errors import Refusal
from plaintree_service.models import lookup
from plaintree_service.models.routes import PathRef
from plaintree_service.openapi import problems
from plaintree_service.processes.child import Parent

router = APIRouter(tags=["models"])


@router.get("/models/{ref}/dependence", responses=problems(404, 409))
async def get_dependence(
    ref: PathRef,
    service: Service,
    folder: Folder,
    response: Response,
    feature: Annotated[str, Query(description="As the importance names it.")],
    points: Annotated[int, Query(ge=2, le=200, description="The most values to try.")] = POINTS,
    dataset: Annotated[str | None, Query(description="A stored table to average over; default: the fit's.")] = None,
) -> Dependence:
    """The model's mean answer as one feature is varied and the others are kept."""
    row = await service.database.read(lookup.find_ready, ref)
    version, table_id = lookup.ref_of(row), row["dataset"] if dataset is None else dataset
    if table_id is None:
        raise Refusal(409, f"The training table of {version} is not stored. Give a stored table's id as `dataset`.")
    weight = row["spec"].get("weight") if table_id == row["dataset"] else None
    await service.database.read(datasets.copy_to, table_id, table := folder / "table")
    response.headers["Plaintree-Model"] = str(version)
    return await service.pool.run(_compute, await service.cache.document(version), table, feature, weight, points)


def _compute(_: Parent, document: bytes, table: Path, feature: str, weight: str | None, points: int) -> Dependence:
    return table_dependence(from_json(gzip.decompress(document)), feature, Table.load(table), weight, points)
