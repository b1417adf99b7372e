"""Exports a model as a Python module: the source of `standalone.py`, with the model's JSON filled in."""

import json
import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np

from plaintree.exchange.quantiles import ExportedQuantiles, exported_quantiles
from plaintree.explain.wording import history_text
from plaintree.model.layout import FRACTIONAL, OPERATORS
from plaintree.model.links import TIE
from plaintree.model.model import SELECTION_LOSS, Model
from plaintree.model.node import (
    CategoricalSplit,
    MissingSplit,
    NumericSplit,
    ObliqueSplit,
    Split,
    Term,
    read_splits,
    read_terms,
)
from plaintree.model.tree import Tree
from plaintree.predict.overrides import Test
from plaintree.predict.policy import LARGEST_COST, Decider
from plaintree.predict.reason_codes import LEAST_EFFECT, LEAST_ODDS_RATIO, MAX_REASON_CODES
from plaintree.table.labels import FLAG_WORDS
from plaintree.table.schema import SECONDS_IN, Schema

_Names: TypeAlias = Sequence[str | int]
"""The key of each feature in the evaluator."""
_KINDS = {NumericSplit: "threshold", CategoricalSplit: "groups", MissingSplit: "presence", ObliqueSplit: "linear"}


def to_python(model: Model, title: str, decider: Decider | None = None, quantiles: Sequence[float] = ()) -> str:
    target, spread = model.schema.target, exported_quantiles(model, quantiles)
    schema, used = (decider.schema, decider.features) if decider else (model.schema, model.used_features)
    used, names = model.interval_features if spread else used, [feature.name for feature in model.schema.features]
    fields = {
        "features": {schema.features[index].name: _feature(schema, index) for index in used},
        "flags": {word: position for pair in FLAG_WORDS for position, word in enumerate(pair)},
        "target": target.model_dump(),
        "keys": model.label_texts,
        "n_outputs": target.n_outputs,
        "combine": model.combine,
        "tree_weights": [float(weight) for weight in model.tree_weights],
        "link": model.link,
        "bounds": None if model.bounds is None else model.bounds.tolist(),
        "costs": None if model.costs is None else model.costs.tolist(),
        "tie": TIE,
        "policy": _policy(decider) if decider else None,
        "quantiles": _quantiles(spread, names) if spread else None,
    }
    listings = (_nodes(names, tree, with_losses=model.combine == "selection") for tree in model.trees)
    trees = ",\n".join("[\n" + ",\n".join(map(json.dumps, nodes)) + "\n]" for nodes in listings)
    lines = "".join(f'"{name}": {json.dumps(value)},\n' for name, value in fields.items())
    # JSON escapes every quote and line end within a text, so none can end the string or the comment.
    code = files(__package__).joinpath("standalone.py").read_text("utf-8")
    code = code.replace('"""{}"""', f'"""{{\n{lines}"trees": [{trees}]}}"""')
    histories = schema.histories(used).items()
    asked = "".join(f"# Each row must bring this column: {json.dumps(history_text(*named))}\n" for named in histories)
    # Python would take a name that holds "coding:" for the file's encoding, unless one is declared before it.
    return f"# coding: utf-8\n# Plaintree model {json.dumps(title)}\n{asked}{code}"


def _quantiles(spread: ExportedQuantiles, names: _Names) -> dict[str, Any]:
    """The prediction and the scores are named by numbers, which no column's name is."""
    uncertainty = spread.uncertainty
    return {
        "keys": spread.keys,
        "relative": uncertainty.relative,
        "never_negative": uncertainty.never_negative,
        "n_scores": spread.n_scores,
        "scorers": [list(_nodes(names, tree)) for tree in uncertainty.scorers],
        "regions": list(_nodes([*names, *range(1 + spread.n_scores)], spread.regions)),
    }


def _policy(decider: Decider) -> dict[str, Any]:
    policy, banding, features = decider.policy, decider.banding, decider.schema.features
    matcher, finder = decider.matcher, decider.reasons
    numbers = np.array([banding.floors, banding.costs + banding.surcharges, banding.false_alarms, banding.missed])
    bands = [
        {"name": name, "min_score": floor, "cost": cost, "false_alarm_cost": false_alarm, "missed": missed}
        for name, (floor, cost, false_alarm, missed) in zip(decider.names.bands, numbers.T.tolist(), strict=True)
        if floor < math.inf
    ]
    inputs = [
        {"field": column.name, "form": form, "is_number": is_number, "is_computed": feature is not None}
        for column, form, is_number, feature in matcher.inputs
    ]
    overrides = [
        {"name": rule.name, "then": rule.then, "code": rule.reason_code, "when": list(map(_condition, tests))}
        | {"unless": policy.overruling_bands(rule)}
        for rule, tests in zip(policy.overrides, matcher.tests, strict=True)
    ]
    substitutions: dict[str, list[dict[str, float]]] = {code: [] for code in finder.codes}
    for slot, values in finder.substitutions:
        if slot < len(finder.codes):
            substitutions[finder.codes[slot]].append({features[index].name: value for index, value in values.items()})
    return {
        "positive": decider.positive,
        "bands": bands,
        "miss_cost": (policy.miss_cost or 0) if policy.by_costs else None,
        "amount": None if decider.amount is None else features[decider.amount].name,
        "largest_cost": LARGEST_COST,
        "typical": substitutions,
        "reasons": {"most": MAX_REASON_CODES, "effect": LEAST_EFFECT, "odds_ratio": LEAST_ODDS_RATIO},
        "wording": policy.wording,
        "inputs": inputs,
        "overrides": overrides,
    }


def _condition(test: Test) -> dict[str, Any]:
    condition, fields = test.condition, {"input": test.input, "if_missing": test.if_missing}
    if condition.entries:  # As the keys of an object, which are quick to look up.
        return fields | {"listed": bool(condition.one_of), "keys": dict.fromkeys(sorted(test.keys), 1)}
    return fields | ({"range": condition.interval} if condition.limits else {"known": not condition.is_missing})


def _feature(schema: Schema, index: int) -> dict[str, Any]:
    column, part = schema.origins[index]
    if between := column.between:
        ends = [{"column": end.name, "zone": end.time_zone, "special": end.special} for end in column.inputs]
        return {"between": ends, "seconds": SECONDS_IN[between.unit]}
    fields: dict[str, Any] = {"column": column.name, "type": column.type}
    if column.special:
        fields |= {"special": column.special, "holds_codes": schema.features[index].holds_codes}
    fields |= column.model_dump(include={"zero_within", "numbered"})
    if column.parts:
        return fields | {"part": part or "date", "zone": column.time_zone}
    return fields | ({"positions": {label: i for i, label in enumerate(column.levels)}} if column.levels else {})


def _nodes(names: _Names, tree: Tree, with_losses: bool = False) -> Iterator[dict[str, Any]]:
    """One at a time, since a forest may have millions."""
    weights, rules = tree.nodes["weight"].tolist(), tree.rule_ids.tolist()
    records = tree.nodes[["first_child", "n_children", "missing", "n_terms"]].tolist()
    for node, (first, count, missing, n_terms) in enumerate(records):
        fields: dict[str, Any]
        if count:
            tests = [_test(names, test) for test in read_splits(tree, node)]
            fields, shares = (
                {"tests": tests, "children": [*range(first, first + count)]},
                weights[first : first + count],
            )
            fields |= {"weights": shares, "weight": sum(shares)} if missing == FRACTIONAL else {"missing": missing}
        else:
            fields = {"rule": rules[node], "value": tree.values[node].tolist()}
        if n_terms:
            fields["terms"] = [_term(names, term) for term in read_terms(tree, node)]
        if with_losses and not count:
            fields["loss"] = float(tree.statistics[SELECTION_LOSS][node])
        yield fields


def _test(names: _Names, test: Split) -> dict[str, Any]:
    fields = {"kind": _KINDS[type(test)], **vars(test)}
    fields.pop("gain", None)
    if isinstance(test, ObliqueSplit):
        return fields | {"terms": [_term(names, term) for term in test.terms]}
    return fields | {"feature": names[test.feature]}


def _term(names: _Names, term: Term) -> dict[str, Any]:
    numbers = {name: value for name in ("low", "high", "missing") if math.isfinite(value := getattr(term, name))}
    fields = {"feature": names[term.feature], "coefficients": term.coefficients} | numbers
    if term.operator:
        fields |= {"operator": OPERATORS[term.operator], "second": names[term.second]}
    return fields | {name: value for name in ("labels", "origin") if (value := getattr(term, name))}
