"""Where a command puts an answer's body: standard output, or the file that --output names."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated
from uuid import uuid4

from typer import Option

from plaintree_service.cli.terminal import Failure, show

if TYPE_CHECKING:
    from httpx import Response

OutputFile = Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="Write here, not to stdout.")]


def opened(output: Path | None) -> AbstractContextManager[IO[bytes]]:
    return _replacing(output) if output else nullcontext(sys.stdout.buffer)


def copy_body(response: "Response", sink: IO[bytes]) -> None:
    if sink.isatty():
        for line in response.iter_lines():
            show(line)
    else:
        sink.writelines(response.iter_bytes())
        sink.flush()


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():  # a pipe or a device has no contents to protect
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    draft = path.with_name(f".plaintree-{uuid4().hex}")
    try:
        draft.touch()
    except OSError as error:
        raise Failure(f"Cannot write in {path.parent}: {error.strerror}. Choose another --output.") from None
    try:
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
