"""A person with the published listing and nothing else: an evaluator that shares no code with the library."""

import math
from itertools import pairwise


def term_value(term, row):
    cell = row[term["feature"]]
    if term["operator"]:
        cell = joined(
            term["operator"],
            *(None if row[n] in term["special"] else row[n] for n in (term["feature"], term["second"])),
        )
    if cell is None or (cell in term["special"] and not term["operator"]):
        return term["missing"]
    if term["labels"]:
        return float(as_text(cell) in term["labels"])
    if term["low"] is not None and term["low"] == term["high"]:
        return term["low"]
    if term["positions"]:
        cell = term["positions"].index(cell)
    low, high = (term[side] if term[side] is not None else cell for side in ("low", "high"))
    return min(max(cell, low), high) if term["high"] is not None else max(cell, low)


def joined(operator, first, second):
    if first is None or second is None or (operator == "/" and not second):
        return None
    return first / second if operator == "/" else first - second if operator == "-" else first * second


def as_text(cell):
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def holds(condition, row):
    """True, False, or None where surrogates decide or the row is shared."""
    if condition["kind"] == "combination":
        values = [term_value(term, row) for term in condition["terms"]]
        products = zip(values, condition["terms"], strict=True)
        cell = None if None in values else sum(value * term["coefficients"][0] for value, term in products)
    else:
        cell = row[condition["feature"]]
    if cell is None:
        return {"holds": True, "fails": False}.get(condition["if_missing"])
    if condition["kind"] in ("known", "missing"):
        return condition["kind"] == "known"
    if condition["kind"] == "labels":
        return as_text(cell) in condition["labels"]
    above, at_most = condition["above"], condition["at_most"]
    return (above is None or cell > above) and (at_most is None or cell <= at_most)


def rules_that_hold(listing, row):
    return [rule for rule in listing["rules"] if all(holds(condition, row) for condition in rule["conditions"])]


def calculate(listing, rule, row):
    """For a rule with a formula: each target's number, or each class's chance."""
    formula, parts = rule["formula"], {part["name"]: part["terms"] for part in listing["parts"]}
    terms = [*(term for name in formula["parts"] for term in parts[name]), *formula["terms"]]
    sums = [
        constant + sum(term["coefficients"][k] * (term_value(term, row) - term["origin"]) for term in terms)
        for k, constant in enumerate(formula["constant"])
    ]
    if rule["probabilities"]:
        sums = [math.exp(points) / sum(map(math.exp, sums)) for points in sums]
    elif listing["link"] == "exp":
        sums = list(map(math.exp, sums))
    return dict(zip(listing["outputs"], held(sums, listing["ranges"]), strict=True))


def held(numbers, ranges):
    return [min(max(n, low), high) for n, (low, high) in zip(numbers, ranges, strict=True)] if ranges else numbers


def line_effect(line, row, is_product):
    cells = [row[name] for name in line["columns"]]
    value = joined(line["operator"], *cells) if line["operator"] else cells[0]
    for group in [*line["groups"], {"labels": line["other_labels"], "effect": line["other"]}]:
        if value in group["labels"]:
            return group["effect"]
    if value is None or not (knots := line["knots"]):
        return line["missing"]
    for low, high in pairwise(knots):
        if value <= high["at"]:
            t = max(0, (value - low["at"]) / (high["at"] - low["at"]))
            ends = zip(low["effect"], high["effect"], strict=True)
            return [a * (b / a) ** t if is_product else a + (b - a) * t for a, b in ends]
    return knots[-1]["effect"]


def work_out(page, row, classes=()):
    """From a page: each target's number, or each class's chance."""
    (rule,), is_product = rules_that_hold(page, row), page["combine"] == "product"
    columns = zip(rule["start"], *(line_effect(line, row, is_product) for line in page["lines"]), strict=True)
    totals = dict(
        zip(page["outputs"], held(list(map(math.prod if is_product else sum, columns)), page["ranges"]), strict=True)
    )
    if page["combine"] != "points":
        return totals
    odds = {label: 2 ** (totals.get(label, 0) / page["doubling"]) for label in classes}
    return {label: own / sum(odds.values()) for label, own in odds.items()}
