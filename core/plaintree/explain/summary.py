"""A model in plain text, for the command and for `print(model)`.

The functions take JSON values: the service's answers, or the `model_dump()` of the library's objects. Names and labels
come from users' tables, so control characters in them are escaped. This module imports neither NumPy nor pydantic, so
that the command starts quickly.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from rich.cells import cell_len, set_cell_size

Json: TypeAlias = Mapping[str, Any]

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
}
_MAIN_SCORES = ("auc", "r2", "accuracy", "skill")
_UNITLESS_SCORES = (*_MAIN_SCORES, "average_precision", "precision_at_k", "recall_at_k")
# Control characters, line separators, and the marks that reorder text.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def format_task(algorithm: str, task: str, target: str | Sequence[str]) -> str:
    """Such as `cart, classification of left`."""
    return escape_controls(f"{algorithm}, {task} of {format_target(target)}")


def format_target(target: str | Sequence[str]) -> str:
    return escape_controls(target if isinstance(target, str) else ", ".join(target))


def format_size(size: Json) -> str:
    """Such as `Size: 5 rules, depth 3, 4 terms.`"""
    shape = _counted(size["leaves"], "rule") if size["trees"] == 1 else _counted(size["trees"], "tree")
    return f"Size: {shape}, depth {size['depth']}, {_counted(size['terms'], 'term')}."


def format_scores(metrics: Json | None) -> str:
    """A table of the held-out scores, beside those of always predicting the average."""
    if not metrics or not metrics.get("rows"):
        return "Not validated, so there are no metrics."
    rows = [["", "model", "always the average"]]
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


def format_report(report: Json) -> str:
    """The scores and warnings of a `Report`."""

    def values(performance: Json) -> Json:
        scores = {name: estimate["value"] for name, estimate in performance["metrics"].items()}
        return scores | {"baseline": performance["baseline"]}

    targets = {name: values(performance) for name, performance in (report.get("targets") or {}).items()}
    scores = format_scores({**report, **values(report), "targets": targets})
    return join_paragraphs(scores, format_warnings(report["warnings"]))


def format_main_score(metrics: Json) -> str:
    """The most informative score, such as `AUC 0.812`; empty without validation."""
    name = next((name for name in _MAIN_SCORES if metrics.get(name) is not None), None)
    return f"{_SCORE_LABELS.get(name, name)} {_score(metrics, name)}" if name else ""


def format_skill_by_size(details: Json) -> str:
    """The skill that `auto` reached at each number of terms; empty if a model's `details` have no such curve."""
    curve = details.get("skill_by_size")
    if not curve or len(curve["points"]) < 2:
        return ""
    chosen = curve["chosen_terms"]
    points = [point for point in curve["points"] if point["terms"] or not chosen]
    rows = [
        ["terms", *(f"{point['terms']}{'*' * (point['terms'] == chosen)}" for point in points), "forest"],
        ["skill", *(f"{point['skill']:z.2f}" for point in points), f"{curve['forest']:z.2f}"],
    ]
    return _section("Held-out skill by size (* is this model; 0 is the average, 1 is perfect):", align_columns(rows))


def format_warnings(warnings: Iterable[Json]) -> str:
    return _join_lines(f"Warning: {warning['message']}" for warning in warnings)


def format_rules(listing: Json) -> str:
    """A whole `RuleListing`: the lettered parts of its formulas, the numbered rules, and the notes."""
    lines = [line for part in listing["parts"] for line in (*part["lines"], "")]
    width = len(str(len(listing["rules"])))
    for rule in listing["rules"]:
        lines.append(f"{rule['id']:>{width}}. {rule['text']}")
        if rule.get("missing"):
            lines.append(f"{'':{width}}  {rule['missing']}")
    return _join_lines([*lines, "", *listing["notes"]])


def format_importance(importance: Sequence[Json], limit: int = 20) -> str:
    """The first `limit` entries of a list of `Importance`, which stand in for the rules of an ensemble."""
    lines = align_columns([[entry["feature"], f"{entry['importance']:6.1%}"] for entry in importance[:limit]])
    if len(importance) > limit:
        lines.append(f"and {len(importance) - limit:,} more")
    return _section("Feature importance (share of the gain in training):", lines) if lines else ""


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
    return _join_lines([heading, *(f"  {line}" for line in lines)])


def _join_lines(lines: Iterable[str]) -> str:
    return "\n".join(map(escape_controls, lines))


def _score(scores: Json, name: str) -> str:
    if (value := scores.get(name)) is None:
        return ""
    if name in _UNITLESS_SCORES:
        return f"{value:z.3f}"
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
