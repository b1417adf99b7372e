"""Request bodies that go to a file: multipart forms, and JSON that may be large."""

import asyncio
import shutil
from pathlib import Path

from fastapi import Depends, Form, Request, UploadFile
from pydantic import Field

from plaintree.errors import InputError
from plaintree_service.http.bodies import RequestModel

MULTIPART = Form(media_type="multipart/form-data")


class FileForm(RequestModel):
    file: UploadFile = Field(description="A CSV, TSV, xlsx or Parquet file.", json_schema_extra={"format": "binary"})

    async def save(self, folder: Path) -> Path:
        path = folder / "upload"
        with path.open("wb") as copy:
            await asyncio.to_thread(shutil.copyfileobj, self.file.file, copy)
        return path

    @property
    def file_name(self) -> str | None:
        return "".join(filter(str.isprintable, self.file.filename or ""))[:200] or None


async def _refuse_repeats(request: Request) -> None:
    form = await request.form()
    for name in form:
        if len(form.getlist(name)) > 1:
            raise InputError(f"The form has `{name}` more than once. Send each field once; lists go in `options`.")


EACH_FIELD_ONCE = [Depends(_refuse_repeats)]


async def save_body(request: Request, folder: Path) -> Path:
    """Write a raw body to a file as it arrives, for a child process to read."""
    path = folder / "body"
    with path.open("wb") as file:
        async for chunk in request.stream():
            file.write(chunk)
    return path
