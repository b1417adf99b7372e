"""`plaintree keys`."""

from datetime import datetime
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option, Typer

from plaintree.explain.summary import align_columns
from plaintree_service.cli.client import Client
from plaintree_service.cli.terminal import AsJson, show, show_json, tell

app = Typer(help="Make, list and revoke named API keys.", no_args_is_help=True, rich_markup_mode=None)
_Name = Annotated[str, Argument(help="The key's name, as the audit trail shows it.")]


@app.command()
def create(
    name: _Name, scopes: Annotated[list[str], Option("--scope", help="predict, read, write or admin; may be repeated.")]
) -> None:
    """Make a key and print it, this once."""
    key = Client().call("POST", "/keys", json={"name": name, "scopes": scopes})
    tell(f"The key {name} has the scopes: {', '.join(key['scopes'])}. Keep it now, since it cannot be shown again.")
    show(key["key"])


@app.command("list")
def list_keys(
    offset: Annotated[int, Option(help="How many keys to skip; up to 1,000 follow.")] = 0, as_json: AsJson = False
) -> None:
    """List the keys, newest first."""
    page = Client().get("/keys", limit=1000, offset=offset)
    if as_json:
        show_json(page)
    elif not page["total"]:
        tell("There is no named key yet. `plaintree keys create` makes one.")
    else:
        rows = [[k["name"], ", ".join(k["scopes"]), _day(k["created_at"]), _day(k["revoked_at"])] for k in page["keys"]]
        show(*align_columns([["key", "scopes", "created", "revoked"], *rows]))


@app.command()
def revoke(name: _Name) -> None:
    """Revoke a key for good."""
    with Client().stream("DELETE", f"/keys/{quote(name, safe='')}", ""):
        tell(f"The key {name} is revoked.")


def _day(instant: str | None) -> str:
    return f"{datetime.fromisoformat(instant).astimezone():%Y-%m-%d}" if instant else ""
