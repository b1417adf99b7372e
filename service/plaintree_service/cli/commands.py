"""The commands that call a running service."""

import json
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from plaintree.explain.summary import align_columns, format_main_score, format_target
from plaintree.interop import json_or_text
from plaintree.progress import Progress, terminal_progress
from plaintree_service.cli.terminal import CommandError, connect, open_output, print_json, print_message, print_result

if TYPE_CHECKING:
    from plaintree.client import Client
    from plaintree.client.resources import ModelVersion, Resource

_REF_HELP = "churn@3 (a version), churn@challenger (an alias), or churn for churn@live."
_WINDOW_HELP = "For a duration: add the chance that it ends in this window. May be repeated."
_KEEP_HELP = "For sql: a column, such as a key, to return before the answers. Repeat it for several."
_OUTCOMES_AT_ONCE = 3000  # With the longest ids, a request stays under 1 MB.
_MOST_PRINTED_RULES = 32  # after a fit; more would bury its scores and warnings
_CLIENT_KEYWORDS = {"against", "data", "idempotency_key", "model", "output", "progress"}

TableFile = Annotated[Path, Argument(dir_okay=False, help="A CSV, TSV, xlsx or Parquet file.")]
Quantiles = Annotated[list[float] | None, Option(metavar="LEVEL", help="Add this quantile. May be repeated.")]
OutputFile = Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="Write here, not to stdout.")]
AsJson = Annotated[bool, Option("--json", help="Print the service's answer as JSON.")]
KeyName = Annotated[str, Argument(help="The key's name, as the audit trail shows it.")]


def fit(
    file: TableFile,
    name: Annotated[str, Option(help="The model's name. Each fit makes a new version of it.")],
    target: Annotated[list[str], Option(help="The column to predict. Repeat for several.")],
    algorithm: Annotated[str | None, Option(help="The learner.")] = None,
    task: Annotated[str | None, Option(help="classification or regression, where the target leaves it open.")] = None,
    loss: Annotated[str | None, Option(help="For a number: squared, absolute, quantile or poisson.")] = None,
    quantile: Annotated[float | None, Option(help="Predict this quantile of a number, such as 0.9.")] = None,
    feature: Annotated[list[str] | None, Option(help="Use only this column. Repeat for several.")] = None,
    ignore: Annotated[list[str] | None, Option(help="Leave this column out. Repeat for several.")] = None,
    protected: Annotated[list[str] | None, Option(help="Never use this column, and report by it.")] = None,
    weight: Annotated[str | None, Option(help="A column of case weights.")] = None,
    increasing: Annotated[list[str] | None, Option(help="The answer may only rise with this column.")] = None,
    decreasing: Annotated[list[str] | None, Option(help="The answer may only fall with this column.")] = None,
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
    if both := set(increasing or ()) & set(decreasing or ()):
        raise CommandError(f"{min(both)} is both --increasing and --decreasing. Choose one.")
    flags = {
        "name": name,
        "target": target if target[1:] else target[0],
        "algorithm": algorithm,
        "task": task,
        "loss": loss,
        "quantile": quantile,
        "features": feature or None,
        "ignore": ignore or None,
        "protected": protected or None,
        "weight": weight,
        "monotone": dict.fromkeys(increasing or (), "increasing") | dict.fromkeys(decreasing or (), "decreasing"),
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
    fields: dict[str, Any] = {"wait": 0} | _merge_flags(_parse_options(options), flags)
    with connect() as client, terminal_progress("sending and checking the file") as progress:
        version = _await_fit(client, client.fit(file, progress=progress, **fields), progress)
        listing = "" if as_json else _short_listing(client, version)
    _print_version(version, as_json, listing)


def retrain(
    model: Annotated[str, Argument(help=_REF_HELP)],
    files: Annotated[list[Path], Argument(dir_okay=False, help="Files with the same columns, oldest first.")],
    keep_rows: Annotated[bool, Option("--keep-rows", help="Add them to the rows that it was fitted on.")] = False,
    promote: Annotated[bool, Option("--promote", help="Make this version live once it is ready.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fit a version again, with all its settings, on new files."""
    with connect() as client, terminal_progress("sending and checking the files") as progress:
        parent = client.version(model)
        if keep_rows and not parent.dataset:
            raise CommandError(f"The table of {parent.ref} is not stored, so its rows cannot be kept.")
        with ExitStack() as stack:
            tables = [parent.dataset] * keep_rows
            for file in files[:-1]:
                tables.append(stored := client.create_dataset(file).id)
                stack.callback(client.delete_dataset, stored)
            version = client.retrain(parent, files[-1], datasets=tables, promote=promote, wait=0, progress=progress)
        version = _await_fit(client, version, progress)
    _print_version(version, as_json)


def recalibrate(
    model: Annotated[str, Argument(help=_REF_HELP)],
    file: Annotated[Path | None, Argument(dir_okay=False, help="Recent rows. Without it, the log is used.")] = None,
    days: Annotated[float | None, Option(help="Use only so many of the latest days that can be judged.")] = None,
    promote: Annotated[bool, Option("--promote", help="Make this version live.")] = False,
    options: Annotated[str, Option(metavar="JSON", help="Any other options, as a JSON object.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Make a new version whose quantiles suit the recent outcomes."""
    fields = _merge_flags(_parse_options(options), {"days": days, "promote": promote or None})
    with connect() as client:
        version = client.recalibrate(model, file, **fields)
    _print_version(version, as_json)


def outcomes(
    file: TableFile,
    name: Annotated[str, Option(help="The model's name.")],
    column: Annotated[str, Option(help="The column of outcomes. For a duration, it may hold the actual times.")],
    id_column: Annotated[str | None, Option("--id", help="The column of ids.  [default: the log's id_field]")] = None,
) -> None:
    """Post what happened to logged rows. Rows without an outcome are passed over."""
    from plaintree.errors import InputError  # Here, so that the other commands start without the numeric code.
    from plaintree.files.read import read_file
    from plaintree.table.cells import Headers, cell_text, cells_of, counted
    from plaintree.table.numbers import is_missing
    from plaintree.table.options import ReadOptions

    with connect() as client:
        try:
            table = read_file(file, ReadOptions())
            named = {"--id": id_column or client.log(name).id_field or "id", "--column": column}
            ids, cells = (
                cells_of(table.columns[Headers(table.names).require(own, flag)]) for flag, own in named.items()
            )
        except InputError as error:
            raise CommandError(error.detail) from None
        pairs = zip(map(cell_text, ids), cells, strict=True)
        known = [*{row_id: cell for row_id, cell in pairs if row_id and not is_missing(cell_text(cell))}.items()]
        parts = (dict(known[start : start + _OUTCOMES_AT_ONCE]) for start in range(0, len(known), _OUTCOMES_AT_ONCE))
        receipts = [client.post_outcomes(name, part) for part in parts]
    for message in dict.fromkeys(notice.message for receipt in receipts for notice in receipt.warnings):
        print_message(f"Warning: {message}")
    unmatched = sum(receipt.unmatched for receipt in receipts)
    print_message(f"Stored {counted(len(known), 'outcome')}, of which {unmatched:,} match no logged row yet.")


def live_metrics(
    model: Annotated[str, Argument(help=_REF_HELP)],
    hours: Annotated[int | None, Option(help="Only the rows that were scored within this time.")] = None,
    answers: Annotated[Literal["all", "first", "last"], Option(help="Which of the answers for one id count.")] = "all",
    as_json: AsJson = False,
) -> None:
    """Print how a version did on the logged rows that have an outcome, and the coverage of its intervals."""
    with connect() as client:
        metrics = client.live_metrics(model, hours=hours, answers=answers)
    _print_answer(metrics, as_json)


def drift(
    model: Annotated[str, Argument(help=_REF_HELP)],
    hours: Annotated[int | None, Option(help="Full hours before the current one.  [default: 168]")] = None,
    as_json: AsJson = False,
) -> None:
    """Print how a version's traffic differs from training, and whether its coverage has slipped."""
    with connect() as client:
        report = client.drift(model, hours=hours)
    _print_answer(report, as_json)


def _await_fit(client: "Client", version: "ModelVersion", progress: Progress) -> "ModelVersion":
    try:
        return client.wait(version, progress=progress)
    except KeyboardInterrupt:
        ref = version.ref
        print_message(f"The fit of {ref} goes on. `plaintree models` shows it; POST /models/{ref}/cancel stops it.")
        raise


def _page_or_rules(client: "Client", version: "ModelVersion") -> "Resource":
    return client.page(version) if version.size and version.size.lines else client.rules(version)


def _short_listing(client: "Client", version: "ModelVersion") -> str:
    """A single tree in words or, if it is long, where to find them."""
    if not (size := version.size) or size.trees > 1:
        return ""
    if not size.lines and size.leaves > _MOST_PRINTED_RULES:
        return f"`plaintree rules {version.ref}` prints its rules."
    return str(_page_or_rules(client, version))


def _print_answer(answer: "Resource", as_json: bool) -> None:
    if as_json:
        print_json(answer.json)
    else:
        print_result(*str(answer).splitlines())


def _print_version(version: "ModelVersion", as_json: bool, listing: str = "") -> None:
    if as_json:
        print_json(version.json)
        return
    lines = str(version).splitlines()
    if listing:
        lines[2:2] = ["", *listing.splitlines()]  # after the heading and the size
    if "live" not in version.aliases and all(warning.code != "not_promoted" for warning in version.warnings):
        lines += [] if version.warnings else [""]
        lines.append(f"This version is not live. Ask for it as {version.ref}, or fit with --promote.")
    print_result(*lines)


def import_model(
    file: Annotated[Path, Argument(dir_okay=False, help="LightGBM's text, XGBoost's JSON, or an exported model.")],
    name: Annotated[str, Option(help="The model's name. Each import makes a new version of it.")],
    target: Annotated[list[str] | None, Option(help="The name of what it predicts.")] = None,
    label: Annotated[list[str] | None, Option(help="A class. Repeat for each, in the original's order.")] = None,
    positive: Annotated[str | None, Option(help="The class to be found, such as fraud.")] = None,
    dataset: Annotated[str | None, Option(help="A stored table that it has not seen, for its metrics.")] = None,
    promote: Annotated[bool, Option("--promote", help="Make this version live.")] = False,
    options: Annotated[str, Option(metavar="JSON", help="Any other options of an import, as a JSON object.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Make a new version of a model from a model's file."""
    labels = [json_or_text(text) for text in label] if label else None
    flags = {"name": name, "target": target or None, "labels": labels, "positive": positive, "dataset": dataset}
    with connect() as client:
        version = client.push(file, **_merge_flags(_parse_options(options), flags | {"promote": promote or None}))
    _print_answer(version, as_json)


def predict(
    file: TableFile,
    model: Annotated[str, Option(help=_REF_HELP)],
    output: OutputFile = None,
    skip_bad_rows: Annotated[bool, Option("--skip-bad-rows", help="Give a bad row an error and go on.")] = False,
    absent_as_missing: Annotated[bool, Option("--absent-as-missing", help="Take an absent column as missing.")] = False,
    own_history: Annotated[bool, Option("--own-history", help="Work out history from the file's own rows.")] = False,
    earlier_dataset: Annotated[str | None, Option(metavar="ID", help="Work out history from a stored table.")] = None,
    quantile: Quantiles = None,
    interval: Annotated[float | None, Option(metavar="SHARE", help="Add the interval that holds this share.")] = None,
    times: Annotated[bool, Option("--times", help="For a duration: add the answers as timestamps.")] = False,
    window: Annotated[list[str] | None, Option(metavar="[NAME=]START/END", help=_WINDOW_HELP)] = None,
    now: Annotated[str | None, Option(metavar="TIME", help="For a duration: it has not ended by this time.")] = None,
    options: Annotated[str, Option(metavar="JSON", help="Any other options, as a JSON object.")] = "{}",
) -> None:
    """Predict each row of a file, with its rule and reason."""
    flags: dict[str, Any] = {
        "on_error": "skip" if skip_bad_rows else None,
        "absent_as_missing": absent_as_missing or None,
        "own_history": own_history or None,
        "earlier_dataset": earlier_dataset,
        "quantiles": quantile,
        "interval": interval,
        "times": times or None,
        "now": now,
        "windows": list(map(_parse_window, window)) if window else None,
    }
    fields = _merge_flags(_parse_options(options), flags)
    if output and output.is_file() and output.samefile(file):
        raise CommandError("The output would replace the input. Choose another --output.")
    with open_output(output) as sink, connect() as client:
        is_workbook = output and output.suffix.lower() == ".xlsx"
        fields.setdefault("format", "xlsx" if is_workbook else "plain_csv" if sink.isatty() else "csv")
        scored = client.predict_file(model, file, sink, **fields)
    if scored.failed_rows:
        failed = f"{scored.failed_rows:,} of {scored.rows:,}"
        print_message(f"Warning: {failed} rows could not be scored. The column `error` says why.")
    for notice in scored.warnings:
        print_message(f"Warning: {notice.message}")
    if output:
        print_message(f"Wrote the predictions of {scored.model} to {output}.")


def _parse_window(text: str) -> dict[str, str | None]:
    name, _, span = text.rpartition("=")
    if len(ends := span.split("/")) != 2:
        raise CommandError(f"--window {text!r} must be like early=2024-12-02T06:00/2024-12-02T14:00.")
    start, end = (None if moment in ("", "..") else moment for moment in ends)
    return {"name": name or None, "start": start, "end": end}


def compare(
    file: TableFile,
    model: Annotated[str, Option(help=_REF_HELP)],
    against: Annotated[str, Option(help="The other version, such as an imported one.")],
    options: Annotated[str, Option(metavar="JSON", help="Any fields of an evaluation, as a JSON object.")] = "{}",
    as_json: AsJson = False,
) -> None:
    """Set two versions against each other, on a labelled file that neither has seen."""
    with connect() as client:
        result = client.compare(model, against, file, **_parse_options(options))
    _print_answer(result, as_json)


def rules(model: Annotated[str, Argument(help=_REF_HELP)], as_json: AsJson = False) -> None:
    """Print a model's rules or, if it has lines, its page."""
    with connect() as client:
        listing = client.rules(model) if as_json else _page_or_rules(client, client.version(model))
    _print_answer(listing, as_json)


def show_page(model: Annotated[str, Argument(help=_REF_HELP)], as_json: AsJson = False) -> None:
    """Print a single tree as a page to check by hand."""
    with connect() as client:
        listing = client.page(model)
    _print_answer(listing, as_json)


def export(
    model: Annotated[str, Argument(help=_REF_HELP)],
    format: Annotated[Literal["json", "sql", "python"], Option(help="json can be imported again.")] = "json",
    dialect: Annotated[Literal["sqlite", "postgresql"] | None, Option(help="For sql.  [default: sqlite]")] = None,
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help=_KEEP_HELP)] = None,
    policy: Annotated[str | None, Option(help="For sql and python: add this policy's decision.")] = None,
    quantile: Quantiles = None,
    output: OutputFile = None,
) -> None:
    """Write a model as JSON, as an SQL query or as a Python module."""
    with open_output(output) as sink, connect() as client:
        ref = client.version(model).ref if output else model
        sink.write(client.export(ref, format, dialect=dialect, keep=keep, policy=policy, quantiles=quantile).encode())
    if output:
        print_message(f"Wrote {ref} to {output}.")


def models(
    name: Annotated[str | None, Argument(help="List only this model's versions.")] = None,
    limit: Annotated[int, Option(help="The most versions to list.")] = 50,
    offset: Annotated[int, Option(help="How many versions to skip.")] = 0,
    as_json: AsJson = False,
) -> None:
    """List model versions, newest first."""
    with connect() as client:
        page = client.versions(name or None, limit=limit, offset=offset)
    if as_json:
        print_json(page.json)
    elif page.total:
        header = ["model", "aliases", "status", "algorithm", "target", "leaves", "score", "created"]
        print_result(*align_columns([header, *map(_version_row, page)]))
        if (shown := offset + len(page)) < page.total:
            print_message(f"{page.total - shown:,} more follow from --offset {shown}.")
    elif name:
        raise CommandError(f"There is no model called {name}. `plaintree fit` makes one.")
    else:
        print_message("There is no model yet. `plaintree fit` makes one.")


def create_key(
    name: KeyName,
    scopes: Annotated[list[str], Option("--scope", help="predict, read, write or admin; may be repeated.")],
) -> None:
    """Make a key and print it, this once."""
    with connect() as client:
        key = client.create_key(name, scopes)
    print_message(
        f"The key {name} has the scopes: {', '.join(key.scopes)}. Keep it now, since it cannot be shown again."
    )
    print_result(key.key)


def list_keys(
    offset: Annotated[int, Option(help="How many keys to skip; up to 1,000 follow.")] = 0, as_json: AsJson = False
) -> None:
    """List the keys, newest first."""
    with connect() as client:
        page = client.api_keys(limit=1000, offset=offset)
    if as_json:
        print_json(page.json)
    elif page.total:
        rows = [[key.name, ", ".join(key.scopes), _day(key.created_at), _day(key.revoked_at)] for key in page]
        print_result(*align_columns([["key", "scopes", "created", "revoked"], *rows]))
    else:
        print_message("There is no named key yet. `plaintree keys create` makes one.")


def revoke_key(name: KeyName) -> None:
    """Revoke a key for good."""
    with connect() as client:
        client.revoke_key(name)
    print_message(f"The key {name} is revoked.")


def _parse_options(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError as error:
        raise CommandError(f"--options is not valid JSON: {error}.") from None
    if not isinstance(options, dict):
        raise CommandError('--options must be a JSON object, such as \'{"read": {"separator": ";"}}\'.')
    if taken := _CLIENT_KEYWORDS & options.keys():  # the client would not pass it on for the service to refuse
        raise CommandError(f"--options has no field `{min(taken)}`.")
    return options


def _merge_flags(options: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    merged = dict(options)
    for field, value in flags.items():
        given = options.get(field)
        if isinstance(value, dict):
            value = (_merge_flags(given or {}, value) or None) if isinstance(given, dict | None) else None
        elif value is not None and given not in (None, value):
            raise CommandError(f"`{field}` has one value in --options and another in its own option. Give it once.")
        if value is not None:
            merged[field] = value
    return merged


def _version_row(version: "ModelVersion") -> list[str]:
    return [
        version.ref,
        ", ".join(version.aliases),
        f"running {version.progress.fraction:.0%}" if version.status == "running" else version.status,
        version.algorithm,
        format_target(version.target),
        f"{version.size.leaves:,}" if version.size else "",
        format_main_score(version.metrics.json),
        f"{version.created_at.astimezone():%Y-%m-%d %H:%M}",
    ]


def _day(instant: datetime | None) -> str:
    return f"{instant.astimezone():%Y-%m-%d}" if instant else ""
