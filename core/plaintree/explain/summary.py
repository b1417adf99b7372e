"""A model in plain text, for the command and for `print(model)`.

The functions take JSON values: the service's answers, or the `model_dump()` of the library's objects. Names and labels
come from users' tables, so control characters in them are escaped. This module imports neither NumPy nor pydantic, so
that the command starts quickly.
"""

import json
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from rich.cells import cell_len, set_cell_size

Json: TypeAlias = Mapping[str, Any]

PAGE_WIDTH = 120
_RULE_WIDTH, _LABELS_WIDTH, _ENTRY_WIDTH = 76, 40, 30
_SCORE_LABELS = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "average_precision": "average precision",
    "precision_at_k": "precision in top k",
    "recall_at_k": "recall in top k",
    "brier": "Brier",
    "mean_cost": "mean cost",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "pinball_loss": "pinball loss",
    "poisson_deviance": "Poisson deviance",
    "share_below": "share below it",
    "share_above": "share above it",
}
_MAIN_SCORES = ("auc", "r2", "accuracy", "skill")
_UNITLESS_SCORES = (*_MAIN_SCORES, "average_precision", "precision_at_k", "recall_at_k", "share_below", "share_above")
_DRIFT_VERDICTS = {
    "drifted": "Drift in {}.",
    "stable": "No drift in {}.",
    "too_few_rows": "Too early to say: only {}.",
    "not_checked": "No verdict on {}.",
}
# Control characters, line separators, and the marks that reorder text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def format_task(algorithm: str, task: str, target: str | Sequence[str], loss: str | None, level: float | None) -> str:
    """Such as `cart, classification of left`."""
    way = f", {loss} loss" if loss not in (None, "squared") else ""
    return escape_controls(f"{algorithm}, {task} of {format_target(target)}{way}{f' at {level}' if level else ''}")


def format_target(target: str | Sequence[str]) -> str:
    return escape_controls(target if isinstance(target, str) else ", ".join(target))


def format_size(size: Json) -> str:
    """Such as `Size: 5 rules, depth 3, 4 terms.`"""
    shape = _counted(size["leaves"], "rule") if size["trees"] == 1 else _counted(size["trees"], "tree")
    if lines := size.get("lines"):
        return f"Size: {shape}, {_counted(lines, 'line')}, {_counted(size['terms'], 'term')}."
    return f"Size: {shape}, depth {size['depth']}, {_counted(size['terms'], 'term')}."


def format_scores(metrics: Json | None) -> str:
    """A table of the held-out scores, beside those of always giving the best constant."""
    if not metrics or not metrics.get("rows"):
        return "Not validated, so there are no metrics."
    rows = [["", "model", f"always the {metrics.get('statistic') or 'average'}"]]
    for target, scores in (metrics.get("targets") or {"": metrics}).items():
        rows += [
            [f"{target} {label}".lstrip(), _score(scores, name), _score(scores.get("baseline") or {}, name)]
            for name, label in _SCORE_LABELS.items()
            if scores.get(name) is not None
        ]
    lines = align_columns(rows)
    if (positive := metrics.get("positive")) is not None:
        lines.append(f"The positive class is {positive if isinstance(positive, str) else json.dumps(positive)}.")
    return _section(f"On {metrics['rows']:,} held-out rows ({metrics['scheme']}):", lines)


def format_verdict(metrics: Json, warnings: Iterable[Json], unit: str | None = None) -> str:
    """One sentence on whether the model beats guessing, and by how much."""
    if not metrics.get("rows"):
        return "Nothing says whether it beats guessing, since it was not measured on rows that it had not seen."
    skill, rows = metrics.get("skill") or 0, f"on {_counted(metrics['rows'], 'row')} that it had not seen"
    codes, statistic = {warning["code"] for warning in warnings}, metrics.get("statistic")
    loss = next((name for name in ("pinball_loss", "poisson_deviance") if metrics.get(name) is not None), None)
    error = _SCORE_LABELS[loss] if loss else "typical error" if statistic else "squared error"
    guess = f"always guessing the {statistic or 'average'}"
    change = f"{abs(skill):.0%}" if 0.1 <= abs(skill) < 0.99 else f"{math.floor(1000 * abs(skill)) / 10:g}%"
    finding = f"its {error} was {change} {'less' if skill > 0 else 'more'} than that of {guess}"
    finding = finding if abs(skill) >= 0.001 else f"it did as well as {guess}"
    if skill <= 0 or "no_skill" in codes:
        return f"It does not clearly beat guessing: {rows}, {finding}{', which may be chance' * (skill >= 0.001)}."
    if "no_better_than_announced" in codes:
        return f"It beats guessing, but not the announced time: {rows}, {finding}."
    if (metrics.get("baseline") or {}).get("mae") is not None and not loss:
        own, usual = (_rounded(scores["mae"]) for scores in (metrics, metrics["baseline"]))
        finding += f", and it was typically off by {own}{f' {unit}' if unit else ''}, against {usual}"
    elif metrics.get("positive") is not None and (auc := metrics.get("auc")):
        finding += f", and it scored a row with the outcome above one without {math.floor(100 * auc)} times in 100"
    return f"It beats guessing: {rows}, {finding}."


def format_report(report: Json) -> str:
    """The scores and warnings of a `Report`."""

    def values(performance: Json) -> Json:
        scores = {name: estimate["value"] for name, estimate in performance["metrics"].items()}
        return scores | {"baseline": performance["baseline"]}

    targets = {name: values(performance) for name, performance in (report.get("targets") or {}).items()}
    scores = format_scores({**report, **values(report), "targets": targets})
    return join_paragraphs(
        scores,
        _format_served(report.get("served")),
        format_forecast(report.get("forecast")),
        _format_recurrences(report.get("line_recurrence")),
        *map(format_breakdown, report.get("breakdowns") or ()),
        format_warnings(report["warnings"]),
    )


def _format_served(served: Json | None) -> str:
    """A `ServedCoverage`."""
    if not (served and served["quantiles"]):
        return ""
    rows = [["", "held", "below", "above", "mean width", "pinball loss", "answers"]]
    for own in [*served["intervals"], *served["quantiles"]]:
        kind, held, width = "quantile", "", ""
        if "covered" in own:
            kind, held, width = "interval", f"{own['covered']['value']:.1%}", f"{own['mean_width']:,.4g}"
        figures = f"{own['below']:.1%}", f"{own['above']:.1%}", width, f"{own['pinball_loss']:,.4g}", f"{own['rows']:,}"
        rows.append([f"{100 * own['level']:.10g}% {kind}", held, *figures])
    return _section("As served:", _table(rows, "<>>>>>>"))


def format_forecast(forecast: Json | None) -> str:
    """A `ForecastQuality`: the forecast beside its baselines, and then by lead time."""
    if not forecast:
        return ""

    def amount(value: float) -> str:
        return _score({"": value}, "")

    sides = {"the prediction": forecast["prediction"], "the forecast's median": forecast["median"]}
    rows = [
        ["", "MAE", "RMSE", "pinball loss"],
        *([name, amount(of["mae"]), amount(of["rmse"])] for name, of in sides.items()),
    ]
    rows.append(["the forecast's quantiles", "", "", amount(forecast["pinball"]["value"])])
    rows.append(["the same quantiles for every row", "", "", amount(forecast["baseline_pinball"])])
    if announced := forecast["announced"]:
        errors = announced["mae"], announced["rmse"], announced["mae"] / 2
        rows.append(["the announced time is right", *map(amount, errors)])
    held, width = forecast["interval"]["covered"]["value"], forecast["interval"]["mean_width"]
    lines = [
        *_table(rows, "<>>>"),
        f"The 80% interval held {held:.0%} of them, and was {amount(width)} wide on average.",
    ]
    bands = [["lead time", "rows", "pinball loss", "80% held", "width", "median's MAE", "announced MAE"]]
    for band in forecast["by_lead_time"]:
        errors = (band["interval"]["mean_width"], band["median"]["mae"], band["announced"]["mae"])
        span, held = f"{band['low']:,.10g} to {band['high']:,.10g}", band["interval"]["covered"]["value"]
        bands.append([span, f"{band['rows']:,}", amount(band["pinball"]["value"]), f"{held:.0%}", *map(amount, errors)])
    lines += ["", *_table(bands, "<>>>>>>")] if forecast["by_lead_time"] else []
    return _section(f"Forecasts for {forecast['rows']:,} held-out rows (less error or loss is better):", lines)


def format_breakdown(breakdown: Json) -> str:
    """A `BreakdownListing`: the findings, and then each table under its caption."""
    lines = [line for finding in breakdown["findings"] for line in _wrapped(finding, PAGE_WIDTH - 2, "  ")]
    for table in breakdown["tables"]:
        lines += ["", *_wrapped(table["caption"], PAGE_WIDTH - 2)]
        lines += _table([table["headings"], *table["rows"]], "<" + ">" * (len(table["headings"]) - 1))
    return _section(f"{breakdown['title']}:", lines)


def format_matchup(matchup: Json) -> str:
    """A `Matchup`: its conclusion, the two models' scores, and its warnings."""
    sides = matchup["model"], matchup["against"]
    rows = [["", *(side["name"] for side in sides), "difference", "95% interval"]]
    for name, label in _SCORE_LABELS.items():
        if difference := matchup["differences"].get(name):
            scores = (_score({name: side["metrics"][name]["value"]}, name) for side in sides)
            value, low, high = (_score({name: difference[end]}, name) for end in ("value", "low", "high"))
            rows.append([label, *scores, value, f"{low} to {high}" if low else ""])
    conclusion = _join_lines(_wrapped(matchup["conclusion"], PAGE_WIDTH))
    return join_paragraphs(conclusion, _join_lines(_table(rows, "<>>>>")), format_warnings(matchup["warnings"]))


def _format_recurrences(recurrence: Json | None) -> str:
    if not recurrence or not recurrence["lines"]:
        return ""
    rows = [[name, format_recurrence(share, recurrence["refits"])] for name, share in recurrence["lines"].items()]
    return _section("How often each line came back in fits on resampled rows:", _table(rows, "<>"))


def format_main_score(metrics: Json) -> str:
    """The most informative score, such as `AUC 0.812`; empty without validation."""
    names = _MAIN_SCORES if metrics.get("poisson_deviance") is None else ["skill"]
    name = next((name for name in names if metrics.get(name) is not None), None)
    return f"{_SCORE_LABELS.get(name, name)} {_score(metrics, name)}" if name else ""


def format_skill_by_size(details: Json, statistic: str | None = None) -> str:
    """The skill that `auto` reached at each number of terms; empty if a model's `details` have no such curve."""
    curve = details.get("skill_by_size")
    if not curve:
        return ""
    chosen = curve["chosen_terms"]
    points = [point for point in curve["points"] if point["terms"] or not chosen]
    ensembles = [name for name in ("boosting", "forest") if curve.get(name) is not None]
    rows = [
        ["terms", *(f"{point['terms']}{'*' * (point['terms'] == chosen)}" for point in points), *ensembles],
        ["skill", *(f"{point['skill']:z.2f}" for point in points), *(f"{curve[name]:z.2f}" for name in ensembles)],
    ]
    scale = f"0 is the {statistic or 'average'}, 1 is perfect"
    return _section(f"Held-out skill by size (* is this model; {scale}):", align_columns(rows))


def format_changes(changes: Json, parent: str | None = None) -> str:
    return format_sentences(f"Changes from {parent or 'its parent'}:", changes["summary"])


def format_sentences(heading: str, sentences: Iterable[str]) -> str:
    return _section(heading, (line for sentence in sentences for line in _wrapped(sentence, PAGE_WIDTH - 2, "  ")))


def format_warnings(warnings: Iterable[Json]) -> str:
    return _join_lines(f"Warning: {warning['message']}" for warning in warnings)


def format_drift(drift: Json) -> str:
    """The verdict, each finding, and the PSI of the scores and the leading features."""
    verdict = _DRIFT_VERDICTS[drift["status"]].format(_counted(drift["rows"], "row"))
    rows = [
        [entry.get("feature") or entry["name"], f"{entry['psi']:.2f}", "drifted" * entry["drifted"]]
        for entry in [*drift["scores"], *drift["features"][:20]]
        if entry["psi"] is not None
    ]
    return join_paragraphs(
        _join_lines([verdict, *(f"  {warning['message']}" for warning in drift["warnings"])]),
        _format_served(drift.get("served")),
        _section("Population stability index:", align_columns(rows)) if rows else "",
        _section("Notes:", drift["notes"]) if drift["notes"] else "",
    )


def format_rules(listing: Json) -> str:
    """A whole `RuleListing`: the lettered parts of its formulas, the numbered rules, and the notes."""
    lines = [line for part in listing["parts"] for line in (*part["lines"], "")]
    width = len(str(len(listing["rules"])))
    for rule in listing["rules"]:
        lines.append(f"{rule['id']:>{width}}. {rule['text']}")
        if rule.get("missing"):
            lines.append(f"{'':{width}}  {rule['missing']}")
    return _join_lines([*lines, "", *listing["notes"]])


def format_page(page: Json) -> str:
    """A whole `PageListing`: each numbered step above its table, then the notes."""
    rules, lines, chances = page["rules"], page["lines"], page["chances"]
    tables = [_rule_table(page) if len(rules) > 1 or not lines else []]
    tables += [format_lines(lines, page["headings"], page["refits"])] if lines else []
    scale = [
        ["points", *(entry["value"] for entry in chances)],
        ["chance", *(entry["amounts"][0] for entry in chances)],
    ]
    tables.append(_table(scale, "<" + ">" * len(chances)) if chances else [])
    steps = [
        _join_lines([*_wrapped(f"{number}. {step}", PAGE_WIDTH, "   "), *(f"   {row}".rstrip() for row in table)])
        for number, (step, table) in enumerate(zip(page["steps"], tables, strict=False), 1)
    ]
    notes = _join_lines(line for note in page["notes"] for line in _wrapped(note, PAGE_WIDTH))
    return join_paragraphs(_join_lines([page["title"], page["training"]]), *steps, notes)


def _rule_table(page: Json) -> list[str]:
    headings = page["headings"]
    rows = [["", "", *headings, "rows", "in training" if page["rules"][0]["outcome"] else ""]]
    for row in page["outline"]:
        guides = "|  " * row["depth"]
        first, *others = (guides + text for text in _wrapped(row["text"], max(_RULE_WIDTH - len(guides), 40), "  "))
        rows += [["", text] for text in (first, *others)]
        if row["rule"]:
            rule = page["rules"][row["rule"] - 1]
            rows[-1] += [*rule["amounts"], f"{round(rule['support']):,}", rule["outcome"]]
            rows[-1 - len(others)][0] = str(rule["id"])
    return _table(rows, "><" + ">" * (len(headings) + 1) + "<")


def format_lines(lines: Sequence[Json], headings: Sequence[str], refits: int | None = None) -> list[str]:
    """A page's lines. Their entries run across the page or, with several outputs, down it."""
    returns = [format_recurrence(line["recurrence"], refits) for line in lines]
    last_heading = "came back" if any(returns) else ""
    if len(headings) == 1:
        return _lines_across(lines, returns, last_heading)
    rows = [["", "", *headings, last_heading]]
    for line, times in zip(lines, returns, strict=True):
        start = len(rows)
        for entry in line["entries"][-1:] if line["only_missing"] else line["entries"]:
            first, *others = _wrapped(entry["value"], _LABELS_WIDTH, "  ")
            rows += [["", first, *entry["amounts"], ""], *(["", text] for text in others)]
        rows[start][0], rows[start][-1] = line["feature"], times
    return _table(rows, "<<" + ">" * (len(headings) + 1))


def _lines_across(lines: Sequence[Json], returns: Sequence[str], last_heading: str) -> list[str]:
    cells = [[f"{entry['value']}: {entry['amounts'][0]}" for entry in line["entries"][:-1]] for line in lines]
    cells = [
        ["counts only if missing"] if line["only_missing"] else own for line, own in zip(lines, cells, strict=True)
    ]
    is_long = [max(map(cell_len, own)) > _ENTRY_WIDTH for own in cells]
    room = max(_LABELS_WIDTH, PAGE_WIDTH - max(cell_len(line["feature"]) for line in lines) - len(last_heading) - 16)
    for count in range(max(map(len, cells)), 0, -1):  # As many entries side by side as fit.
        parts = [
            own[at : at + count]
            for own, long in zip(cells, is_long, strict=True)
            if not long
            for at in range(0, len(own), count)
        ]
        packed = _table(parts, "<" * count)
        if max(map(cell_len, packed), default=0) <= room:
            break
    rows, remaining = [["", "", "missing", last_heading]], iter(packed)
    for line, own, long, times in zip(lines, cells, is_long, returns, strict=True):
        if long:
            first, *others = (text for cell in own for text in _wrapped(cell, room, "  "))
        else:
            first, *others = (next(remaining) for _ in range(0, len(own), count))
        rows += [[line["feature"], first, line["entries"][-1]["amounts"][0], times], *(["", text] for text in others)]
    return _table(rows, "<<>>")


def format_recurrence(share: float | None, refits: int | None) -> str:
    """Such as `9 of 10`; empty if it was not measured."""
    return "" if share is None or not refits else f"{round(share * refits)} of {refits}"


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Breaks only between words, and never between a value and its amount."""
    text = re.sub(r"(:|×) (?=[-+×\d])", "\\1\0", escape_controls(text))
    lines = textwrap.wrap(text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines] or [""]


def _table(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    """Columns that `sides` aligns to the left (<) or right (>). A row may be short."""
    rows = [[*map(escape_controls, row), *[""] * (len(sides) - len(row))] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "   ".join(
            " " * (width - cell_len(cell)) + cell if side == ">" else set_cell_size(cell, width)
            for cell, width, side in zip(row, widths, sides, strict=True)
        ).rstrip()
        for row in rows
    ]


def format_importance(importance: Sequence[Json], limit: int = 20) -> str:
    """The first `limit` entries of a list of `Importance`, which stand in for the rules of an ensemble."""
    lines = align_columns([[entry["feature"], f"{entry['importance']:6.1%}"] for entry in importance[:limit]])
    if len(importance) > limit:
        lines.append(f"and {len(importance) - limit:,} more")
    return _section("Feature importance (share of the gain in training):", lines) if lines else ""


def format_preview(preview: Json) -> str:
    """What a policy would do: its bands and, on a table, its overrides and costs."""

    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.1%}"

    bands = [["", "lowest score", "share", "precision", "recall"]]
    for band in preview["bands"]:
        lowest = "" if band["min_score"] is None else f"{band['min_score']:.3g}"
        bands.append([band["name"], lowest, *(percent(band[name]) for name in ("share", "precision", "recall"))])
    overrides = [["", "rows", "changed", "precision"]]
    overrides += [
        [o["name"], f"{o['rows']:,}", f"{o['changed']:,}", percent(o["precision"])] for o in preview["overrides"]
    ]
    source = "the training rows" if preview["in_sample"] else "held-out rows"
    source = source if preview["rows"] is None else f"a table of {_counted(preview['rows'], 'row')}"
    cost, without = preview["cost"], preview["cost_if_all_pass"]
    return join_paragraphs(
        _section(f"Bands, on {source}:", _table(bands, "<>>>>")),
        _section("Overrides:", _table(overrides, "<>>>")) if preview["overrides"] else "",
        "" if cost is None else f"A row costs {cost:,.2f} on average, against {without:,.2f} if all pass.",
        format_warnings(preview["warnings"]),
    )


def join_paragraphs(*paragraphs: str) -> str:
    """The paragraphs that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, paragraphs))


def escape_controls(text: str) -> str:
    r"""Write each character that a terminal would act on as an escape, such as `\x1b` or `\n`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as padded columns. Nothing is cut or wrapped, so a line can be searched and copied."""
    rows = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]


def _section(heading: str, lines: Iterable[str]) -> str:
    return _join_lines([heading, *(f"  {line}".rstrip() for line in lines)])


def _join_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(escape_controls, lines))


def _score(scores: Json, name: str) -> str:
    if (value := scores.get(name)) is None:
        return ""
    if name in _UNITLESS_SCORES:
        return f"{value:z.3f}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z#.4g}"


def _rounded(size: float) -> str:
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
