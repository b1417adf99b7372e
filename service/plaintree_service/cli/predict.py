"""`plaintree predict`: a file in, a CSV of predictions out."""

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Annotated
from uuid import uuid4

from typer import Option

from plaintree_service.cli.client import REF_HELP, Client, TableFile, parse_options, upload
from plaintree_service.cli.terminal import Failure, show, tell


def predict(
    file: TableFile,
    model: Annotated[str, Option(help=REF_HELP)],
    output: Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="Write here, not to stdout.")] = None,
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Give a bad row an error and go on.")] = False,
    absent_as_missing: Annotated[bool, Option("--absent-as-missing", help="Take an absent column as missing.")] = False,
    options: Annotated[str, Option(metavar="JSON", help="Any other options, as a JSON object.")] = "{}",
) -> None:
    """Predict each row of a file, with its rule and reason."""
    chosen = parse_options(options)
    if skip_bad_rows:
        chosen["on_error"] = "skip"
    if absent_as_missing:
        chosen["absent_as_missing"] = True
    if output and output.is_file() and output.samefile(file):
        raise Failure("The output would replace the input. Choose another --output.")
    form = {"model": model, "options": json.dumps(chosen)}
    with (
        upload(file) as files,
        _replacing(output) if output else nullcontext(sys.stdout.buffer) as sink,
        Client().stream("POST", "/predict/file", "text/csv", data=form, files=files) as response,
    ):
        if sink.isatty():
            for line in response.iter_lines():
                show(line)
        else:
            sink.writelines(response.iter_bytes())
            sink.flush()
    if output:
        tell(f"Wrote the predictions of {response.headers['Plaintree-Model']} to {output}.")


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
