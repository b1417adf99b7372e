"""Request bodies: JSON, read alike by the serving process and its children, and uploads that are saved to a file."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import AsyncIterable, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TypeAlias, TypeVar

import orjson
from fastapi import Depends, Form, Request, UploadFile
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from plaintree.errors import InputError
from plaintree_service.http.errors import ApiError, invalid_request, nested_too_deeply
from plaintree_service.http.uploads import LARGEST_IN_MEMORY

ModelT = TypeVar("ModelT", bound=BaseModel)
Rows = Annotated[list[InstanceOf[dict[str, Any]]], Field(fail_fast=True)]
"""Records. `InstanceOf` keeps pydantic from copying each one to check its keys, which in JSON are always text."""
Body: TypeAlias = bytes | AsyncIterator[bytes]
"""Whole or, if it is too large to hold, in pieces that are still arriving."""
DEEPEST_NESTING = 32
"""For values that are stored or pickled. JSON writers give up sooner than the reader does."""
MULTIPART = Form(media_type="multipart/form-data")
_COPIER = ThreadPoolExecutor(1)
"""A copy keeps a core busy, so several at once would leave none for predictions."""


class RequestModel(BaseModel):
    """The base of request schemas. An unknown field is an error, so that a misspelt one is not ignored."""

    model_config = ConfigDict(extra="forbid")


def parse(model: type[ModelT], raw: bytes) -> ModelT:
    """Read a JSON object as `model`."""
    return validate(model, read_object(raw))


def parse_shallow(model: type[ModelT], raw: bytes, subject: str, fields: dict[str, Any]) -> ModelT:
    """The same for settings, which get pickled and stored. `fields` are the others of the form that they came in."""
    value = read_object(raw, subject)
    if nesting_depth(value) > DEEPEST_NESTING:
        raise nested_too_deeply()
    for name, field in fields.items():
        if value.setdefault(name, field) != field:
            raise InputError(f"`{name}` differs between the form and `options`. Give it once.")
    return validate(model, value)


def nesting_depth(value: object) -> int:
    if isinstance(value, dict | list):
        return 1 + max(map(nesting_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


def read_object(raw: bytes, subject: str = "The body") -> dict[str, Any]:
    try:
        value = orjson.loads(raw.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        remedy = "Send UTF-8, with finite numbers, and null for a missing value."
        raise ApiError(400, f"{subject} is not valid JSON: {error.msg} at {place}. {remedy}") from None
    if not isinstance(value, dict):
        raise InputError(f"{subject} must be a JSON object, with its fields between braces.")
    return value


def validate(model: type[ModelT], value: dict[str, Any]) -> ModelT:
    try:  # `model_validate` only adds a call, which shows in the time for one row.
        return model.__pydantic_validator__.validate_python(value)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False, include_url=False)) from None


class FileForm(RequestModel):
    file: UploadFile = Field(description="A CSV, TSV, xlsx or Parquet file.", json_schema_extra={"format": "binary"})

    async def save(self, folder: Path) -> Path:
        path = folder / "upload"
        with path.open("wb") as copy:
            while await asyncio.wrap_future(_COPIER.submit(self._copy_a_piece, copy)):
                pass
        return path

    def _copy_a_piece(self, copy: BinaryIO) -> int:
        return copy.write(self.file.file.read(LARGEST_IN_MEMORY))

    @property
    def file_name(self) -> str | None:
        return "".join(filter(str.isprintable, self.file.filename or ""))[:200] or None


async def _refuse_repeats(request: Request) -> None:
    form = await request.form()
    for name in form:
        if len(form.getlist(name)) > 1:
            raise InputError(f"The form has `{name}` more than once. Send each field once; lists go in `options`.")


EACH_FIELD_ONCE = [Depends(_refuse_repeats)]


async def read_body(receive: Receive) -> Body:
    pieces, n_bytes = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message["body"])
        if not message["more_body"]:
            return b"".join(pieces)
        if (n_bytes := n_bytes + len(pieces[-1])) > LARGEST_IN_MEMORY:
            return _with_the_rest(pieces, receive)
    raise ClientDisconnect


async def _with_the_rest(pieces: list[bytes], receive: Receive) -> AsyncIterator[bytes]:
    while pieces:
        yield pieces.pop(0)
    async for piece in Request({"type": "http"}, receive).stream():
        yield piece


async def save_body(request: Request, folder: Path) -> Path:
    """Write a raw body to a file as it arrives, for a child process to read."""
    return await save_pieces(request.stream(), folder / "body")


async def save_pieces(pieces: AsyncIterable[bytes], path: Path) -> Path:
    with path.open("wb") as file:
        async for piece in pieces:
            await asyncio.to_thread(file.write, piece)  # A busy disk makes a write wait.
    return path
