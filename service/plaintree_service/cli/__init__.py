"""The `plaintree` command. Only `serve` and `warm-up` load the library, so that the others start quickly."""

import io
import sys

import typer

from plaintree_service.cli import example, export, fit, keys, listings, predict, serve
from plaintree_service.cli.terminal import Failure, tell

app = typer.Typer(
    help="Turn a table into a tree model that a person can read, and serve it.",
    epilog="fit, predict, rules, export, models and keys call the service at PLAINTREE_URL "
    "(default http://127.0.0.1:8000) with the key in PLAINTREE_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_CLIENT_COMMANDS = (fit.fit, predict.predict, listings.rules, export.export, listings.models)
for command in (serve.serve, *_CLIENT_COMMANDS, example.example, serve.warm_up):
    app.command()(command)
app.add_typer(keys.app, name="keys")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be outside the terminal's encoding
    try:
        app()
    except Failure as failure:
        tell(*failure.args)
        sys.exit(1)
    except OSError as error:
        tell(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
