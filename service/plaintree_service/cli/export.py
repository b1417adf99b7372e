"""`plaintree export`: a model as its document, as SQL or as Python."""

from typing import Annotated, Literal

from typer import Argument, Option

from plaintree_service.cli.client import REF_HELP, Client, model_path
from plaintree_service.cli.output import OutputFile, copy_body, opened
from plaintree_service.cli.terminal import tell

_KEEP_HELP = "For sql: a column, such as a key, to return before the answers. Repeat it for several."


def export(
    model: Annotated[str, Argument(help=REF_HELP)],
    format: Annotated[Literal["json", "sql", "python"], Option(help="json can be imported again.")] = "json",
    dialect: Annotated[Literal["sqlite", "postgresql"] | None, Option(help="For sql.  [default: sqlite]")] = None,
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help=_KEEP_HELP)] = None,
    output: OutputFile = None,
) -> None:
    """Write a model as JSON, as an SQL query or as a Python module."""
    query = {name: value for name, value in {"format": format, "dialect": dialect, "keep": keep}.items() if value}
    media_type = "application/json" if format == "json" else "text/plain"
    with (
        opened(output) as sink,
        Client().stream("GET", f"{model_path(model)}/export", media_type, params=query) as response,
    ):
        copy_body(response, sink)
    if output:
        tell(f"Wrote {response.headers['Plaintree-Model']} to {output}.")
