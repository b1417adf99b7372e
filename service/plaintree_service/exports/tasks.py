"""Writing a model as code, in a child process."""

from plaintree.exchange.python import to_python
from plaintree.exchange.sql import to_sql
from plaintree_service.exports.schemas import ExportFormat, ExportOptions, SqlDialect
from plaintree_service.models.packing import unpack
from plaintree_service.runtime.child import Parent


def write_code(_: Parent, ref: str, packed: bytes, options: ExportOptions) -> bytes:
    model = unpack(packed)
    if options.format is ExportFormat.PYTHON:
        return to_python(model, ref).encode()
    return to_sql(model, options.dialect or SqlDialect.SQLITE, ref, options.keep).encode()
