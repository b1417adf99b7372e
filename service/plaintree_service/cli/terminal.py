"""Printing. Names and labels come from users' tables, so none of them may steer the terminal."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Annotated

import typer
from rich.cells import cell_len, set_cell_size

AsJson = Annotated[bool, typer.Option("--json", help="Print the service's answer as JSON.")]

# Control characters, line separators, and the marks that reorder text.
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class Failure(Exception):
    """Ends the command. Its arguments are the lines that name the cause and the remedy."""


def inert(text: str) -> str:
    return _STEERING.sub(lambda match: ascii(match[0])[1:-1], text)


def show(*lines: str) -> None:
    """Print results."""
    print(*map(inert, lines), sep="\n", flush=True)


def tell(*lines: str) -> None:
    """Print messages, which stay out of redirected results."""
    print(*map(inert, lines), sep="\n", file=sys.stderr, flush=True)


def show_json(value: object) -> None:
    show(*json.dumps(value, indent=2).splitlines())


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as padded columns. Nothing is cut or wrapped, so a line can be searched and copied."""
    rows = [[inert(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
