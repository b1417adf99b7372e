"""Request bodies: JSON, read alike by the serving process and its children, and uploads that are saved to a file."""

import asyncio
import shutil
from codecs import BOM_UTF8
from pathlib import Path
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import Depends, Form, Request, UploadFile
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from plaintree.errors import InputError
from plaintree_service.http.errors import ApiError, invalid_request

ModelT = TypeVar("ModelT", bound=BaseModel)
Rows = Annotated[list[InstanceOf[dict[str, Any]]], Field(fail_fast=True)]
"""Records. `InstanceOf` keeps pydantic from copying each one to check its keys, which in JSON are always text."""
MULTIPART = Form(media_type="multipart/form-data")


class RequestModel(BaseModel):
    """The base of request schemas. An unknown field is an error, so that a misspelt one is not ignored."""

    model_config = ConfigDict(extra="forbid")


def parse(model: type[ModelT], raw: bytes, subject: str = "The body", **fields: Any) -> ModelT:
    """Read a JSON object as `model`. `fields` are the other fields of the form that it came in."""
    try:
        value = orjson.loads(raw.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        remedy = "Send UTF-8, with finite numbers, and null for a missing value."
        raise ApiError(400, f"{subject} is not valid JSON: {error.msg} at {place}. {remedy}") from None
    if not isinstance(value, dict):
        raise InputError(f"{subject} must be a JSON object, with its fields between braces.")
    for name, field in fields.items():
        if value.setdefault(name, field) != field:
            raise InputError(f"`{name}` differs between the form and `options`. Give it once.")
    try:  # `model_validate` only adds a call, which shows in the time for one row.
        return model.__pydantic_validator__.validate_python(value)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False)) from None


def parse_options(model: type[ModelT], options: str, **fields: Any) -> ModelT:
    """Read the JSON in a form's field `options`."""
    return parse(model, options.encode(), "`options`", **fields)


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
