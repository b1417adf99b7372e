"""`plaintree rules` and `plaintree models`."""

from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from plaintree.explain.summary import align_columns, format_main_score, format_rules, format_target
from plaintree_service.cli.client import REF_HELP, Client, Json, model_path
from plaintree_service.cli.terminal import AsJson, Failure, show, show_json, tell


def rules(model: Annotated[str, Argument(help=REF_HELP)], as_json: AsJson = False) -> None:
    """Print a model's rules."""
    listing = Client().get(f"{model_path(model)}/rules")
    show_json(listing) if as_json else print(format_rules(listing), flush=True)


def models(
    name: Annotated[str | None, Argument(help="List only this model's versions.")] = None,
    limit: Annotated[int, Option(help="The most versions to list.")] = 50,
    offset: Annotated[int, Option(help="How many versions to skip.")] = 0,
    as_json: AsJson = False,
) -> None:
    """List model versions, newest first."""
    page = Client().get("/models", limit=limit, offset=offset, **({"name": name} if name else {}))
    if as_json:
        show_json(page)
        return
    if not page["total"]:
        if name:
            raise Failure(f"There is no model called {name}. `plaintree fit` makes one.")
        tell("There is no model yet. `plaintree fit` makes one.")
        return
    header = ["model", "aliases", "status", "algorithm", "target", "leaves", "score", "created"]
    show(*align_columns([header, *map(_row, page["models"])]))
    if (shown := offset + len(page["models"])) < page["total"]:
        tell(f"{page['total'] - shown:,} more follow from --offset {shown}.")


def _row(version: Json) -> list[str]:
    status = version["status"]
    return [
        version["ref"],
        ", ".join(version["aliases"]),
        f"running {version['progress']['fraction']:.0%}" if status == "running" else status,
        version["algorithm"],
        format_target(version["target"]),
        f"{version['size']['leaves']:,}" if version["size"] else "",
        format_main_score(version["metrics"]),
        f"{datetime.fromisoformat(version['created_at']).astimezone():%Y-%m-%d %H:%M}",
    ]
