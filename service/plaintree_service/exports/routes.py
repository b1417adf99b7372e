"""Export a model, and describe its rows."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse, Response

from plaintree.exchange.row_schema import row_schema
from plaintree_service.exports.tasks import ExportFormat, ExportOptions, write_code
from plaintree_service.http.openapi import error_responses
from plaintree_service.http.refs import MODEL_HEADER, POLICY_HEADER, PathRef, Ref
from plaintree_service.models.cache import ModelLoaderDep
from plaintree_service.models.packing import Part
from plaintree_service.models.routes import DOCUMENT, send_part
from plaintree_service.policies.store import PolicyCacheDep
from plaintree_service.runtime.scratch import respond
from plaintree_service.runtime.state import StateDep

router = APIRouter(tags=["models"], responses=error_responses(404, 409))
_SUFFIXES = {ExportFormat.SQL: "sql", ExportFormat.PYTHON: "py"}


# Text is declared first: a generated client reads every format in the first way, and JSON can be read as text.
@router.get(
    "/models/{ref}/export",
    response_class=PlainTextResponse,
    responses={200: {"content": {"application/json": {"schema": DOCUMENT}}}},
)
async def export_model(
    ref: PathRef,
    options: Annotated[ExportOptions, Query()],
    state: StateDep,
    models: ModelLoaderDep,
    policies: PolicyCacheDep,
) -> Response:
    """The model document, which `import` takes back; one SQL query; or a Python module with no dependencies."""
    if options.format is ExportFormat.JSON:
        return await send_part(state, ref, Part.DOCUMENT)
    loaded = await models.get_for_child(str(ref))
    version = Ref.parse(loaded.ref)
    file_name = f"{version.name}_{version.label}.{_SUFFIXES[options.format]}"
    headers = {MODEL_HEADER: str(version), "Content-Disposition": f'attachment; filename="{file_name}"'}
    if policy := None if options.policy is None else await policies.get(options.policy):
        headers[POLICY_HEADER] = policy.ref
    async with state.scratch.spool() as spool:
        code = await state.pool.run(write_code, loaded.ref, loaded.source, options, policy, spool)
        return respond(code, PlainTextResponse.media_type, headers)


@router.get("/models/{ref}/schema")
async def get_row_schema(ref: PathRef, response: Response, models: ModelLoaderDep) -> dict[str, Any]:
    """The JSON Schema of a row to predict."""
    loaded = await models.get(str(ref))
    response.headers[MODEL_HEADER] = loaded.ref
    return row_schema(loaded.predictor.model, loaded.ref)
