"""JSON request bodies, read in the same way by the serving process and its children."""

from codecs import BOM_UTF8
from typing import Annotated, Any, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from plaintree.errors import InputError
from plaintree_service.http.errors import ApiError, invalid_request

ModelT = TypeVar("ModelT", bound=BaseModel)
Rows = Annotated[list[InstanceOf[dict[str, Any]]], Field(fail_fast=True)]
"""The keys of JSON are text already, so no row is copied to check that."""


class RequestModel(BaseModel):
    """A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")


def parse(shape: type[ModelT], raw: bytes, what: str = "The body", **fields: Any) -> ModelT:
    """Read a JSON object as `shape`. `fields` are those that arrived beside it, in a form."""
    try:
        value = orjson.loads(raw.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        remedy = "Send UTF-8, with finite numbers, and null for a missing value."
        raise ApiError(400, f"{what} is not valid JSON: {error.msg} at {place}. {remedy}") from None
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a JSON object, with its fields between braces.")
    for name, field in fields.items():
        if value.setdefault(name, field) != field:
            raise InputError(f"`{name}` differs between the form and `options`. Give it once.")
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        raise invalid_request(error.errors(include_input=False)) from None


def parse_options(shape: type[ModelT], options: str, **fields: Any) -> ModelT:
    """Read the JSON in a form's field `options`."""
    return parse(shape, options.encode(), "`options`", **fields)
