"""`plaintree rules` and `plaintree models`."""

from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from plaintree_service.cli.client import REF_HELP, Client, Json, model_path
from plaintree_service.cli.report import headline, target_text
from plaintree_service.cli.terminal import AsJson, Failure, aligned, show, show_json, tell


def rules(model: Annotated[str, Argument(help=REF_HELP)], as_json: AsJson = False) -> None:
    """Print a model's rules."""
    listing = Client().get(f"{model_path(model)}/rules")
    if as_json:
        show_json(listing)
        return
    for part in listing["parts"]:
        show(*part["lines"], "")
    width = len(str(len(listing["rules"])))
    for rule in listing["rules"]:
        show(f"{rule['id']:>{width}}. {rule['text']}")
        if rule.get("missing"):
            show(f"{'':{width}}  {rule['missing']}")
    show("", *listing["notes"])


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
    show(*aligned([header, *map(_row, page["models"])]))
    if (shown := offset + len(page["models"])) < page["total"]:
        tell(f"{page['total'] - shown:,} more follow from --offset {shown}.")


def _row(version: Json) -> list[str]:
    status = version["status"]
    return [
        version["ref"],
        ", ".join(version["aliases"]),
        f"running {version['progress']['fraction']:.0%}" if status == "running" else status,
        version["algorithm"],
        target_text(version),
        f"{version['size']['leaves']:,}" if version["size"] else "",
        headline(version["metrics"]),
        f"{datetime.fromisoformat(version['created_at']).astimezone():%Y-%m-%d %H:%M}",
    ]
