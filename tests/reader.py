"""A person with the published listing and nothing else: an evaluator that shares no code with the library."""

import math


def term_value(term, row):
    cell = row[term["feature"]]
    if cell is None:
        return term["missing"]
    if term["labels"]:
        return float(as_text(cell) in term["labels"])
    if term["low"] is not None and term["low"] == term["high"]:
        return term["low"]
    if term["positions"]:
        cell = term["positions"].index(cell)
    low, high = (term[side] if term[side] is not None else cell for side in ("low", "high"))
    return min(max(cell, low), high) if term["high"] is not None else max(cell, low)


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
    return dict(zip(listing["outputs"], sums, strict=True))
