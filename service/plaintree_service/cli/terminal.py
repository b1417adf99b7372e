"""Printing. Names and labels come from users' tables, so none of them may steer the terminal."""

import json
import sys
from typing import Annotated

import typer

from plaintree.explain.summary import escape_controls

AsJson = Annotated[bool, typer.Option("--json", help="Print the service's answer as JSON.")]


class Failure(Exception):
    """Ends the command. Its arguments are the lines that name the cause and the remedy."""


def show(*lines: str) -> None:
    """Print results."""
    print(*map(escape_controls, lines), sep="\n", flush=True)


def tell(*lines: str) -> None:
    """Print messages, which stay out of redirected results."""
    print(*map(escape_controls, lines), sep="\n", file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    show(*json.dumps(value, indent=2).splitlines())
