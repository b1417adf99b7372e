"""`plaintree fit`: send a file, follow its fit, and report."""

import json
import time
from typing import Annotated

from typer import Option

from plaintree.explain import summary
from plaintree.progress import Progress, silent, terminal_progress
from plaintree_service.cli.client import (
    Client,
    Json,
    TableFile,
    Unreachable,
    model_path,
    parse_options,
    problem_lines,
    upload,
)
from plaintree_service.cli.terminal import AsJson, Failure, show_json, tell

_POLL_SECONDS = 0.25
_RESTART_SECONDS = 120


def fit(
    file: TableFile,
    name: Annotated[str, Option(help="The model's name. Each fit makes a new version of it.")],
    target: Annotated[list[str], Option(help="The column to predict. Repeat for several.")],
    algorithm: Annotated[str | None, Option(help="The learner.")] = None,
    task: Annotated[str | None, Option(help="classification or regression, where the target leaves it open.")] = None,
    feature: Annotated[list[str] | None, Option(help="Use only this column. Repeat for several.")] = None,
    ignore: Annotated[list[str] | None, Option(help="Leave this column out. Repeat for several.")] = None,
    weight: Annotated[str | None, Option(help="A column of case weights.")] = None,
    max_depth: Annotated[int | None, Option(help="The most tests on the way to a leaf.")] = None,
    max_leaves: Annotated[int | None, Option(help="The most rules.")] = None,
    max_terms: Annotated[int | None, Option(help="The most features in conditions, plus terms in formulas.")] = None,
    min_samples_leaf: Annotated[int | None, Option(help="The fewest rows in a leaf.")] = None,
    folds: Annotated[int | None, Option(help="Folds of cross-validation; 0 for none.")] = None,
    group: Annotated[str | None, Option(help="Validation keeps rows together that agree in this column.")] = None,
    time_column: Annotated[str | None, Option("--time", help="Validation tests on later rows by this column.")] = None,
    seed: Annotated[int | None, Option(help="The same table, settings and seed give the same model.")] = None,
    promote: Annotated[bool, Option("--promote", help="Make this version live once it is ready.")] = False,
    options: Annotated[str, Option(metavar="JSON", help="Any other fields of a fit, as a JSON object.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Fit a new version of a model to a file."""
    flags = {
        "target": target if target[1:] else target[0],
        "algorithm": algorithm,
        "task": task,
        "features": feature or None,
        "ignore": ignore or None,
        "weight": weight,
        "params": {
            "max_depth": max_depth,
            "max_leaves": max_leaves,
            "max_terms": max_terms,
            "min_samples_leaf": min_samples_leaf,
        },
        "validation": {"folds": folds, "group": group, "time": time_column},
        "seed": seed,
        "promote": promote or None,
    }
    form = {"name": name, "options": json.dumps({"wait": 0} | _merged(parse_options(options), flags))}
    client = Client()
    with terminal_progress("sending and checking the file") as progress, upload(file) as files:
        version = follow(client, client.call("POST", "/fit/file", data=form, files=files), progress)
    show_json(version) if as_json else print(_summary(version), flush=True)


def follow(client: Client, version: Json, progress: Progress = silent) -> Json:
    """Wait until a version is ready. A fit outlives a restart of the service, so this does too."""
    ref, last_answer = version["ref"], time.monotonic()
    try:
        while version["status"] in ("queued", "running"):
            progress(version["progress"]["fraction"], summary.escape_controls(version["progress"]["stage"]))
            time.sleep(_POLL_SECONDS)
            try:
                version, last_answer = client.get(model_path(ref)), time.monotonic()
            except Unreachable as error:
                version["progress"]["stage"] = "waiting for the service"
                if time.monotonic() - last_answer > _RESTART_SECONDS:
                    raise Failure(*error.args, f"The fit of {ref} goes on once the service is back.") from None
    except KeyboardInterrupt:
        tell(f"The fit of {ref} goes on. `plaintree models` shows it; POST {model_path(ref)}/cancel stops it.")
        raise
    if version["error"]:
        raise Failure(f"The fit of {ref} failed.", *problem_lines(version["error"]))
    if version["status"] != "ready":
        raise Failure(f"The fit of {ref} was {version['status']}.")
    return version


def _merged(options: Json, flags: Json) -> Json:
    merged = dict(options)
    for field, value in flags.items():
        given = options.get(field)
        if isinstance(value, dict):
            value = (_merged(given or {}, value) or None) if isinstance(given, dict | None) else None
        elif value is not None and given not in (None, value):
            raise Failure(f"`{field}` has one value in --options and another in its own option. Give it once.")
        if value is not None:
            merged[field] = value
    return merged


def _summary(version: Json) -> str:
    ref, task = version["ref"], summary.format_task(version["algorithm"], version["task"], version["target"])
    notes = summary.format_warnings(version["warnings"]).splitlines()
    if "live" not in version["aliases"]:
        notes.append(f"This version is not live. Ask for it as {ref}, or fit with --promote.")
    return summary.join_paragraphs(
        f"{ref} is ready: {task}.\n{summary.format_size(version['size'])}",
        summary.format_scores(version["metrics"]),
        summary.format_skill_by_size(version["details"]),
        "\n".join(notes),
    )
