"""Validation of a model read from a document. Kernels check no bounds, so every index they use is checked here."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plaintree.arrays import Floats, Records
from plaintree.errors import InputError
from plaintree.model.layout import CATEGORICAL, FRACTIONAL, NUMERIC, OBLIQUE, OPERATORS
from plaintree.model.model import SELECTION_LOSS, Model
from plaintree.table.schema import DATE_RANGE, Feature, Schema

LARGEST = 1e150
"""Sums and products of two such numbers stay finite."""


def require(condition: Any, rule: str) -> None:
    if not np.all(condition):
        raise InputError(f"The model document is damaged: {rule}. Export the model again.")


def check_records(
    schema: Schema, tables: Sequence[Records], values: Floats, coefficients: Floats, statistics: Mapping[str, Floats]
) -> None:
    nodes, tests, terms, labels = tables
    for table in tables:
        for name in table.dtype.names or ():
            if table.dtype[name].kind == "i" and name != "missing":
                require(table[name] >= 0, f"{name} must not be negative")
    for sizes in (nodes["rows"], nodes["weight"], tests["gain"], terms["gain"]):
        require(np.isfinite(sizes) & (sizes >= 0), "rows, weight and gain must be at least 0")
    require(np.isfinite(tests["threshold"]), "thresholds must be numbers")
    require([(np.abs(array) <= LARGEST).all() for array in (values, coefficients)], "values must be moderate numbers")
    require([len(column) == len(nodes) for column in (values, *statistics.values())], "every node needs a value")
    require(len(coefficients) == len(terms), "every term needs coefficients")
    _check_shape(nodes)
    _check_tests(schema, nodes, tests)
    _check_terms(schema, nodes, tests, terms)
    _check_labels(schema, nodes, tests, terms, labels)


def _check_shape(nodes: Records) -> None:
    children = nodes["n_children"]
    require(children.sum() == len(nodes) - 1, "every node but the root must be one node's child")
    require(children.cumsum()[:-1] > np.arange(len(nodes) - 1), "a child must come after its parent")
    require((children != 1) & ((children > 0) == (nodes["n_tests"] > 0)), "a split needs a test and two children")
    require(nodes["missing"] < np.maximum(children, 1), "missing must name one of the node's branches")
    child_weight = np.bincount(np.repeat(np.arange(len(nodes)), children), nodes["weight"][1:], len(nodes))
    require(np.isfinite(child_weight) & ((child_weight > 0) | (children == 0)), "a split's children must have weight")
    require((nodes["missing"] != FRACTIONAL) | (children > 0), "a leaf cannot spread rows")


def _check_tests(schema: Schema, nodes: Records, tests: Records) -> None:
    kind = tests["kind"]
    require(nodes["n_tests"].sum() == len(tests), "every test must belong to one node")
    require(kind <= OBLIQUE, "a test has an unknown kind")
    require(tests["feature"] < len(schema.features), "a test names an unknown feature")
    require((kind == CATEGORICAL) == (tests["n_labels"] > 0), "groups of labels, and only they, list labels")
    require((kind == OBLIQUE) == (tests["n_terms"] > 0), "linear tests, and only they, have terms")
    require(tests["flipped"] <= (kind == NUMERIC), "only a threshold can be flipped")
    require((kind == CATEGORICAL) | (nodes["n_children"].repeat(nodes["n_tests"]) == 2), "a threshold has two branches")
    ranges = np.array([_threshold_range(feature) for feature in schema.features], np.float64).reshape(-1, 2)
    thresholds, (lowest, highest) = tests["threshold"][kind == NUMERIC], ranges[tests["feature"][kind == NUMERIC]].T
    require((lowest <= thresholds) & (thresholds <= highest), "a threshold does not suit its feature")


def _threshold_range(feature: Feature) -> tuple[float, float]:
    ranges = {"date": DATE_RANGE, "ordinal": (0, len(feature.levels) - 1), "category": (np.inf, -np.inf)}
    return ranges.get(feature.kind, (-np.inf, np.inf))


def _check_terms(schema: Schema, nodes: Records, tests: Records, terms: Records) -> None:
    in_formulas = nodes["n_terms"].sum()
    require(in_formulas + tests["n_terms"].sum() == len(terms), "every term must belong to one node or test")
    require(np.maximum(terms["feature"], terms["second"]) < len(schema.features), "a term names an unknown feature")
    require(terms["operator"] < len(OPERATORS), "a term has an unknown operator")
    require(np.abs(terms["origin"]) <= LARGEST, "a term's origin must be a moderate number")
    is_plain = (terms["origin"] == 0) & (terms["operator"] == 0)
    on_line = (np.arange(len(terms)) < nodes["n_terms"][0]) & (terms["n_labels"] == 0)
    require(is_plain | on_line, "only the root's terms of numbers have an origin or an operator")
    require((terms["low"] <= terms["high"]) & np.isfinite(terms["centre"]), "a term needs a range and a centre")
    formulas = terms[:in_formulas]
    bounded = (np.abs(formulas["low"]) <= LARGEST) & (np.abs(formulas["high"]) <= LARGEST)
    require(bounded | (formulas["n_labels"] > 0), "a formula's term must be clipped to a range")
    require(np.abs(formulas["missing"]) <= LARGEST, "a formula's term must say what a missing value counts as")


def _check_labels(schema: Schema, nodes: Records, tests: Records, terms: Records, labels: Records) -> None:
    counts = np.concatenate([tests["n_labels"], terms["n_labels"]])
    require(counts.sum() == len(labels), "every label must belong to one test or term")
    owners = np.repeat(np.arange(len(counts)), counts)
    features = np.concatenate([tests["feature"], terms["feature"]])[owners]
    n_levels = np.array([len(feature.levels) for feature in schema.features], np.int64)
    require(labels["code"] < n_levels[features], "a label is not among its feature's levels")
    require((np.diff(labels["code"]) > 0) | (np.diff(owners) > 0), "labels must be listed in rising order")
    branches = np.concatenate([nodes["n_children"].repeat(nodes["n_tests"]), np.ones(len(terms))])
    require(labels["branch"] < branches[owners], "a label names a branch that its node lacks")


def check_model(model: Model) -> None:
    target = model.schema.target
    require(len(model.tree_weights) == len(model.trees), "every tree needs a weight")
    require([0 <= weight <= 1e6 for weight in model.tree_weights], "a tree's weight must be between 0 and a million")
    require(len(model.trees) > 1 or (model.combine, *model.tree_weights) == ("sum", 1), "a lone tree has weight 1")
    links = {"classes": ("identity", "normalize", "softmax"), "numbers": ("identity", "exp"), "flags": ("identity",)}
    require(model.link in links[target.kind], f"{target.kind} cannot have the link {model.link}")
    require(model.link != "exp" or model.bounds is not None, "factors need bounds")
    if model.bounds is not None:
        require(target.kind == "numbers" and len(model.bounds) == target.n_outputs, "bounds are for each number")
        require(model.bounds[:, 0] <= model.bounds[:, 1], "bounds must be in order")
    if not model.is_page:
        terms = [tree.arrays.terms for tree in model.trees]
        require([not (own["origin"].any() or own["operator"].any()) for own in terms], "only a page has lines")
    else:
        require(
            len(model.trees) == 1 and not model.only_tree.nodes["n_terms"][1:].any(), "a page's terms are its root's"
        )
    if (positive := model.assessment.positive) is not None:
        require(target.kind == "classes" and positive in target.classes[0], "the positive class must be a class")
    limits = [model.training.limits.get(f.name, (0, 0)) for f in model.schema.features if f.kind == "date"]
    require([DATE_RANGE[0] <= day <= DATE_RANGE[1] for ends in limits for day in ends], "a date's limits must be days")
    for feature in model.schema.features:
        low, high = (0, len(feature.levels) - 1) if feature.levels else _threshold_range(feature)
        typical = model.training.typical.get(feature.name, ())
        require([low <= value <= high for value in typical], "a typical value does not suit its feature")
    if model.joins:
        require(len(model.joins) == len(model.trees) and model.link == "softmax", "joins need a tree each, and softmax")
        sides = [side for join in model.joins for side in join]
        require([bool(side) and 0 <= min(side) <= max(side) < target.n_outputs for side in sides], "joins list classes")
        require(not model.has_formulas, "joins take no formulas")
    if model.costs is not None:
        require(target.kind == "classes" and len(model.costs) == target.n_outputs, "costs need a row for each class")
    if target.kind != "numbers" and model.link != "softmax":
        require(not model.has_formulas, "formulas for classes need the softmax link")
        require([((tree.values >= 0) & (tree.values <= 1 + 1e-9)).all() for tree in model.trees], "shares lie in 0..1")
    if model.combine == "selection":
        losses = [tree.statistics.get(SELECTION_LOSS, np.nan) for tree in model.trees]
        require([np.isfinite(loss).all() for loss in losses], f"selection needs the statistic {SELECTION_LOSS}")
        require(not model.has_formulas, "selection takes no formulas")
