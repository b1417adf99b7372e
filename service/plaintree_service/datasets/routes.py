"""Upload, preview, list and delete tables."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import Field

from plaintree_service.datasets import store, tasks
from plaintree_service.datasets.schemas import (
    DatasetDetail,
    DatasetName,
    DatasetPage,
    DatasetRequest,
    FileOptions,
    ReadingRequest,
    TableReading,
)
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, FileForm, save_body
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.paging import PaginationDep
from plaintree_service.runtime.state import StateDep, TempFolder

router = APIRouter(tags=["datasets"])
DatasetId = Annotated[str, Path(description="The id that the upload returned.")]


class DatasetForm(FileForm):
    name: DatasetName | None = Field(default=None, description="A label for people. Default: the file's name.")
    options: str = Field(default="{}", description="A JSON object whose `read` says how to read the file.")


@router.post("/datasets", status_code=201, responses=error_responses(400, 413), openapi_extra=json_body(DatasetRequest))
async def create_dataset(request: Request, state: StateDep, folder: TempFolder) -> DatasetDetail:
    """Store JSON records as a table, for any number of fits."""
    table = await state.pool.run(tasks.pack_records, await save_body(request, folder), state.settings.limits)
    return await state.database.write(store.add, table, inline=False)


@router.post("/datasets/file", status_code=201, responses=error_responses(400, 413), dependencies=EACH_FIELD_ONCE)
async def upload_dataset(form: Annotated[DatasetForm, MULTIPART], state: StateDep, folder: TempFolder) -> DatasetDetail:
    """Store a file as a table, for any number of fits."""
    read, name = (await state.parse_options(FileOptions, form.options)).read, form.name or form.file_name
    table = await state.pool.run(tasks.pack_file, await form.save(folder), name, read, state.settings.limits)
    return await state.database.write(store.add, table, inline=False)


@router.get("/datasets")
async def list_datasets(paging: PaginationDep, state: StateDep) -> DatasetPage:
    """The stored tables, newest first."""
    return await state.database.read(store.page, paging)


@router.get("/datasets/{dataset_id}", responses=error_responses(404))
async def get_dataset(dataset_id: DatasetId, state: StateDep) -> DatasetDetail:
    """A table's first rows, and how its columns would be read."""
    return await state.database.read(store.get, dataset_id)


@router.post(
    "/datasets/{dataset_id}/reading", responses=error_responses(400, 404, 413), openapi_extra=json_body(ReadingRequest)
)
async def read_dataset(dataset_id: DatasetId, request: Request, state: StateDep, folder: TempFolder) -> TableReading:
    """How a fit with these settings would read the table: its columns, its target's classes, and what is wrong."""
    spec = await state.parse_body(ReadingRequest, request)
    table = await state.database.read(store.copy_table, folder, dataset_id)
    return await state.pool.run(tasks.read_as_fit, table, spec, state.settings.limits)


@router.delete("/datasets/{dataset_id}", status_code=204, responses=error_responses(404, 409))
async def delete_dataset(dataset_id: DatasetId, state: StateDep) -> None:
    """Remove a table for good. Models fitted on it stay."""
    await state.database.write(store.remove, dataset_id)
    await state.database.erase_deleted()
