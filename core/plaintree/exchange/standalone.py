"""`predict(row)` answers as the service does, with nothing but Python's standard library.

The row is a mapping from column names to clean, typed values: numbers as numbers, labels spelt as in the model's
schema, datetimes as objects or ISO 8601 text (in the model's zone, unless they name another), and None for a missing
value. An unknown label counts as missing.
"""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Mapping
from datetime import date, datetime, tzinfo
from statistics import median
from typing import Any
from zoneinfo import ZoneInfo


def predict(row: Mapping[str, Any]) -> dict[str, Any]:
    """The `prediction`, any `probabilities`, and the `rule` that fired, if a single one did.

    With a policy, also the `decision`, the `score`, any `override` and the `reason_codes`. If it was exported with
    levels, also the `quantiles`.
    """
    x = {name: _feature(row, feature) for name, feature in MODEL["features"].items()}
    (outputs, rule), policy = _run(x), MODEL["policy"]
    answer = {**_decide(outputs), "rule": rule}
    if MODEL["quantiles"]:
        answer["quantiles"] = _quantiles(MODEL["quantiles"], x, outputs[0])
    return {**answer, **_apply(policy, row, x, outputs[policy["positive"]])} if policy else answer


def _run(x: dict[str, float]) -> tuple[list[float], int | None]:
    visits = [_visit(nodes, x) for nodes in MODEL["trees"]]
    return _link(_combine([reached for reached, _ in visits], x)), visits[0][1] if len(visits) == 1 else None


def _quantiles(spread: dict[str, Any], x: dict[str, float], prediction: float) -> dict[str, float]:
    """Those of the row's region, which is found by its features, its prediction and its scores."""
    scores = [0.0] * spread["n_scores"]
    for nodes in spread["scorers"]:
        _add(_visit(nodes, x)[0], x, 1.0, scores)
    inputs: dict[Any, float] = {**x}
    inputs.update(enumerate([prediction, *scores]))
    region, _ = _visit(spread["regions"], inputs)[0][-1]
    shift, floor = prediction if spread["relative"] else 0.0, 0.0 if spread["never_negative"] else -math.inf
    return {key: max(region["value"][k] + shift, floor) for k, key in enumerate(spread["keys"])}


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


def _apply(policy: dict[str, Any], row: Mapping[str, Any], x: dict[str, float], score: float) -> dict[str, Any]:
    answer: dict[str, Any] = {"decision": _band(policy, x, score), "score": score}
    values = [_input(entry, (x if entry["is_computed"] else row)[entry["field"]]) for entry in policy["inputs"]]
    override = next((rule for rule in policy["overrides"] if _holds(rule, values, policy["inputs"])), None)
    override = None if override and answer["decision"] in override["unless"] else override
    if policy["overrides"]:
        answer["override"] = override and override["name"]
    if override:
        answer["decision"], reasons = override["then"], [{"code": override["code"], "effect": 0.0}]
    else:
        reasons = _reasons(policy, x, score)
    for reason in reasons if policy["wording"] else ():
        reason["message"] = policy["wording"].get(reason["code"])
    return {**answer, "reason_codes": reasons}


def _band(policy: dict[str, Any], x: dict[str, float], score: float) -> Any:
    bands = [band for band in policy["bands"] if score >= band["min_score"]]
    if policy["miss_cost"] is None:
        return bands[-1]["name"]
    if math.isnan(amount := x[policy["amount"]] if policy["amount"] else 0.0):
        raise ValueError(f"The policy weighs {policy['amount']!r}, so it cannot be missing.")
    stake = score * (policy["miss_cost"] + min(max(amount, 0), policy["largest_cost"]))
    costs = [band["cost"] + (1 - score) * band["false_alarm_cost"] + stake * band["missed"] for band in bands]
    return bands[costs.index(min(costs))]["name"]


def _input(entry: dict[str, Any], cell: Any) -> float | str | None:
    """A number, or the key to look up in a list; None if it is missing."""
    if cell is None or cell != cell or cell == "":
        return None
    if isinstance(cell, (list, tuple, dict, bytes)) or (entry["form"] == "number" and isinstance(cell, bool)):
        raise ValueError(f"An override cannot test {cell!r} in {entry['field']!r}.")
    if entry["is_number"] and math.isnan(cell := _read(cell, {"type": "number"})):
        return None
    if entry["is_number"] and math.isinf(cell):
        raise ValueError(f"An override cannot test {cell!r} in {entry['field']!r}.")
    if entry["form"] == "number":
        return float(cell)
    loose, key = entry["form"] == "loose", re.sub("[\ufeff\u200b]", "", _text(cell))
    key = unicodedata.normalize("NFC", re.sub("[\xa0\u202f]", " ", key)).strip()
    if loose:
        key = unicodedata.normalize("NFKC", key).casefold().replace("\u2019", "'").replace("\u2013", "-")
        key = re.sub("[ \t]", "", key)
        key = key.replace("-", "") if re.fullmatch("[0-9][0-9-]*", key) else key
    if re.fullmatch(r"[0-9](\.[0-9]+[eE]\+?|[eE]\+)[0-9]+", key) or (isinstance(cell, float) and abs(cell) >= 2**53):
        raise ValueError(f"{cell!r} in {entry['field']!r} is a number that has lost its last digits.")
    if key and re.fullmatch(r"[-+]*[0-9]*\.?[0-9]*", key):
        key = key.rstrip("0").rstrip(".") if "." in key else key
        return (key.lstrip("+0") if loose else key) or "0"
    return key or None


def _holds(override: dict[str, Any], values: list[Any], inputs: list[dict[str, Any]]) -> bool:
    unknown = None
    for test in override["when"]:
        if (value := values[test["input"]]) is None:
            holds = test["if_missing"]
        elif "keys" in test:
            holds = (value in test["keys"]) == test["listed"]
        else:
            holds = test["range"][0] <= value <= test["range"][1] if "range" in test else test["known"]
        if holds is None:
            unknown = inputs[test["input"]]["field"]
        elif not holds:
            return False
    if unknown:
        raise ValueError(f"{unknown!r} is missing, so the override {override['name']!r} cannot be decided.")
    return True


def _reasons(policy: dict[str, Any], x: dict[str, float], score: float) -> list[dict[str, Any]]:
    """The codes whose typical values would have given a clearly lower score."""
    reasons, limits = [], policy["reasons"]
    for code, variants in policy["typical"].items():
        lower = max(_run({**x, **values})[0][policy["positive"]] for values in variants)
        is_clear = score * (1 - lower) >= limits["odds_ratio"] * lower * (1 - score)
        if is_clear and score - lower >= min(limits["effect"], score / 2) > 0:
            reasons.append({"code": code, "effect": score - lower})
    return sorted(reasons, key=lambda reason: -round(reason["effect"], 12))[: limits["most"]]


# Each tree is a list of nodes, root first. A node's first test that can decide picks one of its `children`.
MODEL: dict[str, Any] = json.loads(r"""{}""")
