"""`predict(row)` answers as the service does, with nothing but Python's standard library.

The row is a mapping from column names to clean, typed values: numbers as numbers, labels spelt as in the model's
schema, datetimes as objects or ISO 8601 text (in the model's zone, unless they name another), and None for a missing
value. An unknown label counts as missing.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, tzinfo
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo


def predict(row: Mapping[str, Any]) -> dict[str, Any]:
    """The `prediction`, any `probabilities`, and the `rule` that fired, if a single one did."""
    x = {name: _feature(row, feature) for name, feature in MODEL["features"].items()}
    visits = [_visit(nodes, x) for nodes in MODEL["trees"]]
    rule = visits[0][1] if len(visits) == 1 else None
    return {**_decide(_link(_combine([reached for reached, _ in visits], x))), "rule": rule}


def _feature(row: Mapping[str, Any], feature: dict[str, Any]) -> float:
    if "between" in feature:
        start, end = (_seconds(row[column["column"]], column) for column in feature["between"])
        return (end - start) / float(feature["seconds"])
    cell = row[feature["column"]]
    value, code = _read(cell, feature), _code(cell, feature)
    if feature.get("holds_codes") and not math.isnan(value):
        return len(feature["special"]) if code is None else code
    return value if code is None else math.nan


def _code(cell: Any, feature: dict[str, Any]) -> int | None:
    """The position of a number, or of a datetime's day, among the special values."""
    if not feature.get("special"):
        return None
    key = _read(cell, {"type": "datetime", **feature, "part": "date"})
    key = 0.0 if abs(key) <= feature.get("zero_within", 0) else key
    return feature["special"].index(key) if key in feature["special"] else None


def _seconds(cell: Any, column: dict[str, Any]) -> float:
    """Seconds since 1970 in UTC. An ambiguous local time is the later instant."""
    if cell is None or cell != cell or cell == "" or _code(cell, column) is not None:
        return math.nan
    moment = datetime.fromisoformat(str(cell).replace("Z", "+00:00"))
    moment = moment.replace(tzinfo=moment.tzinfo or _zone(column["zone"]), microsecond=0)
    return max(moment.replace(fold=fold).timestamp() for fold in (0, 1))


def _read(cell: Any, feature: dict[str, Any]) -> float:
    """A feature as a number: a label is its position, and NaN is a missing value."""
    if cell is None or cell != cell or cell == "":
        return math.nan
    if feature["type"] == "number":
        return float(cell if isinstance(cell, (int, float)) else str(cell))  # A 32-bit float is what it prints as.
    if feature["type"] == "boolean":
        return float(MODEL["flags"][_text(cell).lower()])
    if feature.get("numbered"):
        return float(feature["positions"].get(_text(float(cell)), len(feature["positions"]) - 1))
    if feature["type"] != "datetime":
        return float(feature["positions"].get(_text(cell), math.nan))
    text = str(cell).replace("Z", "+00:00")
    moment = datetime.fromisoformat(f"1970-01-01T{text}" if text[2:3] == ":" else text)
    if moment.tzinfo:
        moment = moment.astimezone(_zone(feature["zone"]))
    if feature["part"] == "time":
        return (3600 * moment.hour + 60 * moment.minute + moment.second) / 3600
    days = (moment.date() - date(1970, 1, 1)).days
    return {"hour": moment.hour, "weekday": moment.weekday(), "month": moment.month - 1, "date": days}[feature["part"]]


def _zone(name: str) -> tzinfo | None:
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


def _text(label: Any) -> str:
    if isinstance(label, float) and label.is_integer() and abs(label) < 2**53:
        return str(int(label))
    return str(label).lower() if isinstance(label, bool) else str(label)


def _term(term: dict[str, Any], x: dict[str, float]) -> float:
    value = x[term["feature"]]
    if "operator" in term:
        second = x[term["second"]]
        value = {"/": value / second if second else math.nan, "-": value - second, "*": value * second}[
            term["operator"]
        ]
    if math.isnan(value):
        value = term.get("missing", math.nan)
    elif "labels" in term:
        value = value in term["labels"]
    else:
        value = min(max(value, term.get("low", -math.inf)), term.get("high", math.inf))
    return float(value - term.get("origin", 0.0))


def _branch(test: dict[str, Any], x: dict[str, float]) -> int | None:
    """None if the test cannot decide."""
    value = x[test["feature"]] if "feature" in test else 0.0
    for term in test.get("terms", ()):
        value += term["coefficients"][0] * _term(term, x)
    if test["kind"] == "presence":
        return int(math.isnan(value))
    if math.isnan(value):
        return None
    if test["kind"] == "groups":
        branches: dict[str, int] = test["branches"]
        return branches.get(str(int(value)))
    return int((value > test["threshold"]) != test.get("flipped", False))


def _visit(nodes: list[dict[str, Any]], x: dict[str, float]) -> tuple[list[tuple[dict[str, Any], float]], int | None]:
    """Every node that the row reaches, with the share of it that does, and the rule unless the row was split up."""
    reached, shared = [(nodes[0], 1.0)], False
    for node, share in reached:
        if "children" in node:
            branches = (_branch(test, x) for test in node["tests"])
            branch = next((branch for branch in branches if branch is not None), node.get("missing"))
            if branch is None:
                shared = True
                children = zip(node["children"], node["weights"])  # noqa: B905
                reached += [(nodes[child], share * weight / node["weight"]) for child, weight in children if weight]
            else:
                reached.append((nodes[node["children"][branch]], share))
    return reached, None if shared else reached[-1][0]["rule"]


def _add(reached: list[tuple[dict[str, Any], float]], x: dict[str, float], weight: float, totals: list[float]) -> None:
    for node, share in reached:
        for term in node.get("terms", ()):
            for k, coefficient in enumerate(term["coefficients"]):
                totals[k] += weight * share * _term(term, x) * coefficient
        for k, value in enumerate(node.get("value", ())):
            totals[k] += weight * share * value


def _combine(trees: list[list[tuple[dict[str, Any], float]]], x: dict[str, float]) -> list[float]:
    if MODEL["combine"] == "sum":
        totals = [0.0] * MODEL["n_outputs"]
        for index, reached in enumerate(trees):
            _add(reached, x, MODEL["tree_weights"][index], totals)
        return totals
    if MODEL["combine"] == "selection":
        trees = [min(trees, key=lambda reached: sum(share * node.get("loss", 0) for node, share in reached))]
    votes = [[0.0] * MODEL["n_outputs"] for _ in trees]
    for index, reached in enumerate(trees):
        _add(reached, x, 1.0, votes[index])
    pick: Any = {"median": median, "minimum": min, "maximum": max, "selection": min}[MODEL["combine"]]
    return [pick(vote[k] for vote in votes) for k in range(MODEL["n_outputs"])]


def _link(scores: list[float]) -> list[float]:
    if MODEL["link"] == "exp":
        scores = [math.exp(min(score, 700)) for score in scores]
    if MODEL["link"] in ("identity", "exp"):
        bounds = MODEL["bounds"]
        return [min(max(score, bounds[k][0]), bounds[k][1]) if bounds else score for k, score in enumerate(scores)]
    if MODEL["link"] == "softmax":
        top = max(scores)
        scores = [math.exp(score - top) for score in scores]
    total = sum(scores)
    return [score / total if total > 0 else 1 / len(scores) for score in scores]


def _decide(outputs: list[float]) -> dict[str, Any]:
    target = MODEL["target"]
    names = target["names"]
    if target["kind"] == "numbers":
        return {"prediction": outputs[0] if len(names) == 1 else {name: outputs[k] for k, name in enumerate(names)}}
    if target["kind"] == "flags":
        answer: dict[str, Any] = {"prediction": {}, "probabilities": {}}
        for k, (no, yes) in enumerate(MODEL["keys"]):
            answer["prediction"][names[k]] = target["classes"][k][outputs[k] > 0.5]
            answer["probabilities"][names[k]] = {no: 1 - outputs[k], yes: outputs[k]}
        return answer
    costs, classes = MODEL["costs"], range(len(outputs))
    losses = [sum(outputs[actual] * costs[actual][k] for actual in classes) if costs else -outputs[k] for k in classes]
    best = min(losses)
    chosen = next(k for k in classes if losses[k] <= best + MODEL["tie"] * abs(best))
    probabilities = {key: outputs[k] for k, key in enumerate(MODEL["keys"][0])}
    return {"prediction": target["classes"][0][chosen], "probabilities": probabilities}


# Each tree is a list of nodes, root first. A node's first test that can decide picks one of its `children`.
MODEL: dict[str, Any] = json.loads(r"""{}""")
