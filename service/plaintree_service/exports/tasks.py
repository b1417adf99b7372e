"""Writing a model as code, in a child process."""

import gzip

from plaintree.explain.exports.python import to_python
from plaintree.explain.exports.sql import to_sql
from plaintree.model.document import from_json
from plaintree_service.exports.schemas import ExportFormat, ExportOptions, SqlDialect
from plaintree_service.processes.child import Parent


def write_code(_: Parent, ref: str, packed: bytes, options: ExportOptions) -> bytes:
    model = from_json(gzip.decompress(packed))
    if options.format is ExportFormat.PYTHON:
        return to_python(model, ref).encode()
    return to_sql(model, options.dialect or SqlDialect.SQLITE, ref, options.keep).encode()
