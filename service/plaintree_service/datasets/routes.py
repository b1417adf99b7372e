"""Upload, preview, list and delete tables."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from pydantic import Field

from plaintree_service.datasets import store, tasks
from plaintree_service.datasets.schemas import DatasetDetail, DatasetName, DatasetPage, DatasetRequest, FileOptions
from plaintree_service.http.bodies import parse_options
from plaintree_service.http.openapi import json_body, problems
from plaintree_service.http.paging import Paged
from plaintree_service.http.uploads import EACH_FIELD_ONCE, MULTIPART, FileForm, save_body
from plaintree_service.runtime.state import Folder, Service

router = APIRouter(tags=["datasets"])
DatasetId = Annotated[str, Path(description="The id that the upload returned.")]


class DatasetForm(FileForm):
    name: DatasetName | None = Field(default=None, description="A label for people. Default: the file's name.")
    options: str = Field(default="{}", description="A JSON object whose `read` says how to read the file.")


@router.post("/datasets", status_code=201, responses=problems(400, 413), openapi_extra=json_body(DatasetRequest))
async def create_dataset(request: Request, service: Service, folder: Folder) -> DatasetDetail:
    """Store JSON records as a table, for any number of fits."""
    table = await service.pool.run(tasks.pack_records, await save_body(request, folder), service.settings.limits)
    return await service.database.write(store.add, table, inline=False)


@router.post("/datasets/file", status_code=201, responses=problems(400, 413), dependencies=EACH_FIELD_ONCE)
async def upload_dataset(form: Annotated[DatasetForm, MULTIPART], service: Service, folder: Folder) -> DatasetDetail:
    """Store a file as a table, for any number of fits."""
    read, name = parse_options(FileOptions, form.options).read, form.name or form.file_name
    table = await service.pool.run(tasks.pack_file, await form.save(folder), name, read, service.settings.limits)
    return await service.database.write(store.add, table, inline=False)


@router.get("/datasets")
async def list_datasets(window: Paged, service: Service) -> DatasetPage:
    """The stored tables, newest first."""
    return await service.database.read(store.page, window)


@router.get("/datasets/{dataset_id}", responses=problems(404))
async def get_dataset(dataset_id: DatasetId, service: Service) -> DatasetDetail:
    """A table's first rows, and how its columns would be read."""
    return await service.database.read(store.get, dataset_id)


@router.delete("/datasets/{dataset_id}", status_code=204, responses=problems(404, 409))
async def delete_dataset(dataset_id: DatasetId, service: Service) -> None:
    """Remove a table for good. Models fitted on it stay."""
    await service.database.write(store.remove, dataset_id)
    await service.database.erase_deleted()
