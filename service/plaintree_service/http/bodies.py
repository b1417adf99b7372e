"""JSON request bodies, read in the same way by the serving process and its children."""

from codecs import BOM_UTF8
from typing import Annotated, Any, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from plaintree.errors import InputError
from plaintree_service.http.errors import ApiError, invalid_request

ModelT = TypeVar("ModelT", bound=BaseModel)
Rows = Annotated[list[InstanceOf[dict[str, Any]]], Field(fail_fast=True)]
"""Records. `InstanceOf` keeps pydantic from copying each one to check its keys, which in JSON are always text."""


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
