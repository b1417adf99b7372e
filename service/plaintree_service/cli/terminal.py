"""What the commands share: the client, errors, and printing in which users' text cannot control the terminal."""

import io
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from plaintree.explain.summary import escape_controls

if TYPE_CHECKING:
    from plaintree.client import Client


class CommandError(Exception):
    """Ends the command. Its arguments are the lines that name the cause and the remedy."""


@contextmanager
def connect(url: str | None = None) -> Iterator["Client"]:
    """A client whose errors end the command. It does not retry, so that a person sees an error at once."""
    from plaintree.client import Client, ClientError  # here, since httpx would delay `serve` and each of its children

    try:
        with Client(url, timeout=None, retries=0) as client:
            yield client
    except ClientError as error:
        raise CommandError(*error.args) from None


def print_result(*lines: str) -> None:
    print(*map(escape_controls, lines), sep="\n", flush=True)


def print_message(*lines: str) -> None:
    """Print to standard error, which stays out of redirected results."""
    print(*map(escape_controls, lines), sep="\n", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print_result(*json.dumps(value, indent=2).splitlines())


@contextmanager
def open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """Standard output, or the file that --output names. A terminal gets the text at the end, with controls escaped."""
    from plaintree.client.payloads import replace_file

    with ExitStack() as stack:
        try:
            sink = stack.enter_context(replace_file(path)) if path else sys.stdout.buffer
        except OSError as error:
            raise CommandError(
                f"Cannot write in {error.filename}: {error.strerror}. Choose another --output."
            ) from None
        if not sink.isatty():
            yield sink
            sink.flush()
            return
        yield (spool := stack.enter_context(tempfile.TemporaryFile()))
        spool.seek(0)
        for line in io.TextIOWrapper(spool, "utf-8", errors="replace"):
            print_result(*line.splitlines())
