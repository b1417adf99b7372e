"""`plaintree predict`: a file in, a CSV of predictions out."""

import json
from typing import Annotated

from typer import Option

from plaintree_service.cli.client import REF_HELP, Client, TableFile, parse_options, upload
from plaintree_service.cli.output import OutputFile, copy_body, opened
from plaintree_service.cli.terminal import Failure, tell


def predict(
    file: TableFile,
    model: Annotated[str, Option(help=REF_HELP)],
    output: OutputFile = None,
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
        opened(output) as sink,
        Client().stream("POST", "/predict/file", "text/csv", data=form, files=files) as response,
    ):
        copy_body(response, sink)
    for notice in json.loads(response.headers.get("Plaintree-Warnings", "[]")):
        tell(f"Warning: {notice['message']}")
    if output:
        tell(f"Wrote the predictions of {response.headers['Plaintree-Model']} to {output}.")
