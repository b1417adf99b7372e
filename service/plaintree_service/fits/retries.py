"""`Idempotency-Key`: a fit that is sent again gets the version that it made the first time."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import orjson
from fastapi import Header
from sqlalchemy import Connection, select

from plaintree.errors import InputError
from plaintree_service.database.tables import versions
from plaintree_service.fits.schemas import FitFileOptions, FitOrder, FitRequest
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import nested_too_deeply
from plaintree_service.http.refs import RETRY_KEY_PATTERN
from plaintree_service.models import lookup
from plaintree_service.models.schemas import ModelVersion
from plaintree_service.runtime.child import Parent

HEADER = "Idempotency-Key"
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias=HEADER,
        pattern=RETRY_KEY_PATTERN,
        description="Unique to this fit, such as a UUID. A retry with the same key makes no second version.",
    ),
]


@dataclass(frozen=True)
class KeyedFit:
    key: str
    fingerprint: str
    """Of all that was asked for but `wait`, whatever the order of the fields."""
    wait: float

    def columns(self) -> dict[str, str]:
        return {"idempotency_key": self.key, "fingerprint": self.fingerprint}


def identify_request(_: Parent, key: str, body: Path) -> KeyedFit:
    request = parse(FitRequest, body.read_bytes())
    return _identify(key, request, request.rows)


def identify_file(_: Parent, key: str, file: Path, options: FitFileOptions) -> KeyedFit:
    with file.open("rb") as source:
        return _identify(key, options, hashlib.file_digest(source, "sha256").hexdigest())


def _identify(key: str, order: FitOrder, table: object) -> KeyedFit:
    fields = order.model_dump(mode="json", exclude={"wait", "rows"}, exclude_unset=True)
    try:
        text = orjson.dumps([fields, table], option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise nested_too_deeply() from None
    return KeyedFit(key, hashlib.sha256(text).hexdigest(), order.wait)


def first_version(connection: Connection, fit: KeyedFit) -> ModelVersion | None:
    """The version that was made under this key, if there is one."""
    made = select(*versions.c["name", "version", "fingerprint"]).where(versions.c.idempotency_key == fit.key)
    if not (row := connection.execute(made).mappings().first()):
        return None
    if row["fingerprint"] != fit.fingerprint:
        remedy = "Give each new fit a new key, and send a retry unchanged."
        raise InputError.about(HEADER, f"This {HEADER} was used for a different fit, {lookup.ref_of(row)}. {remedy}")
    return lookup.get(connection, lookup.ref_of(row))
