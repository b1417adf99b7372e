"""A model version in words."""

import json

from plaintree_service.cli.client import Json
from plaintree_service.cli.terminal import aligned, counted

_SCORES = {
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
_HEADLINES = ("auc", "r2", "accuracy", "skill")
_WITHOUT_UNIT = (*_HEADLINES, "average_precision", "precision_at_k", "recall_at_k")


def report(version: Json) -> list[str]:
    ref, size, metrics = version["ref"], version["size"], version["metrics"]
    shape = counted(size["leaves"], "rule") if size["trees"] == 1 else counted(size["trees"], "tree")
    lines = [
        f"{ref} is ready: {version['algorithm']}, {version['task']} of {target_text(version)}.",
        f"Size: {shape}, depth {size['depth']}, {counted(size['terms'], 'term')}.",
        "",
        *(_score_table(metrics) if metrics.get("rows") else ["Not validated, so there are no metrics."]),
        *_price_of_brevity(version["details"].get("skill_by_size")),
    ]
    notes = [f"Warning: {warning['message']}" for warning in version["warnings"]]
    if "live" not in version["aliases"]:
        notes.append(f"This version is not live. Ask for it as {ref}, or fit with --promote.")
    return [*lines, "", *notes] if notes else lines


def target_text(version: Json) -> str:
    target = version["target"]
    return target if isinstance(target, str) else ", ".join(target)


def headline(metrics: Json) -> str:
    """The one score that says most."""
    return next((f"{_SCORES.get(key, key)} {_score(metrics, key)}" for key in _HEADLINES if key in metrics), "")


def _score_table(metrics: Json) -> list[str]:
    rows = [["", "model", "always the average"]]
    for target, scores in (metrics.get("targets") or {"": metrics}).items():
        baseline = scores.get("baseline", {})
        rows += [
            [f"{target} {label}".lstrip(), _score(scores, key), _score(baseline, key) if key in baseline else ""]
            for key, label in _SCORES.items()
            if key in scores
        ]
    lines = aligned(rows)
    if (positive := metrics.get("positive")) is not None:
        lines.append(f"The positive class is {positive if isinstance(positive, str) else json.dumps(positive)}.")
    return [f"On {metrics['rows']:,} held-out rows ({metrics['scheme']}):", *(f"  {line}" for line in lines)]


def _price_of_brevity(curve: Json | None) -> list[str]:
    if not curve or len(curve["points"]) < 2:
        return []
    points = [point for point in curve["points"] if point["terms"] or not curve["chosen_terms"]]
    rows = [
        [
            "terms",
            *(f"{point['terms']}{'*' * (point['terms'] == curve['chosen_terms'])}" for point in points),
            "forest",
        ],
        ["skill", *(f"{point['skill']:z.2f}" for point in points), f"{curve['forest']:z.2f}"],
    ]
    return [
        "",
        "Held-out skill by size (* is this model; 0 is the average, 1 is perfect):",
        *(f"  {line}" for line in aligned(rows)),
    ]


def _score(scores: Json, key: str) -> str:
    value = scores[key]
    if key in _WITHOUT_UNIT:
        return f"{value:z.3f}"
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"
