"""The `plaintree` command. Only `serve`, `warm-up` and `outcomes` load the numeric code, so the rest start quickly."""

import io
import sys

import typer

from plaintree_service.cli import commands, serve
from plaintree_service.cli.terminal import CommandError, print_message

app = typer.Typer(
    help="Turn a table into a tree model that a person can read, and serve it.",
    epilog="All but serve, example and warm-up call the service at PLAINTREE_URL "
    "(default http://127.0.0.1:8000) with the key in PLAINTREE_API_KEY.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_CLIENT_COMMANDS = (commands.fit, commands.retrain, commands.predict, commands.rules, commands.export, commands.models)
for command in (serve.serve, *_CLIENT_COMMANDS, serve.example, serve.warm_up):
    app.command()(command)
app.command("import")(commands.import_model)
app.command()(commands.compare)
app.command("page")(commands.show_page)
for monitoring in (commands.outcomes, commands.live_metrics, commands.drift, commands.recalibrate):
    app.command()(monitoring)
keys = typer.Typer(help="Make, list and revoke named API keys.", no_args_is_help=True, rich_markup_mode=None)
keys.command("create")(commands.create_key)
keys.command("list")(commands.list_keys)
keys.command("revoke")(commands.revoke_key)
app.add_typer(keys, name="keys")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label may be outside the terminal's encoding
    try:
        app()
    except CommandError as error:
        print_message(*error.args)
        sys.exit(1)
    except OSError as error:
        print_message(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
