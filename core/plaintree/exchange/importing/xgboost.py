"""Reads the JSON of XGBoost's `save_model`."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic_core import from_json

from plaintree.arrays import Floats
from plaintree.errors import InputError, Notice
from plaintree.exchange.importing.source import Output, Source, SourceTree, check, float32_boundary, unsupported
from plaintree.exchange.importing.spec import ImportSpec
from plaintree.table.cells import quoted
from plaintree.table.schema import Label

_OUTPUTS: dict[str, Output] = {
    **dict.fromkeys(["reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"], "number"),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror", "binary:logitraw"], "number"),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map"], "number"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"], "logarithm"),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "log_odds"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "class_scores"),
}
_FEW_CODES = 256


def read_xgboost(text: bytes, spec: ImportSpec) -> Source:
    document = from_json(text)  # Not orjson, since some releases write NaN.
    learner, version = document["learner"], document["version"]
    if version[0] > 3:
        raise unsupported("xgboost", f"its format, {quoted(version[0])}, is not known", "Upgrade Plaintree.")
    booster, objective, sizes = (
        learner["gradient_booster"],
        learner["objective"]["name"],
        learner["learner_model_param"],
    )
    if booster["name"] not in ("gbtree", "dart"):
        raise unsupported("xgboost", f"its booster is {quoted(booster['name'])}, which has no trees")
    if objective not in _OUTPUTS:
        raise unsupported(
            "xgboost", f"it has the objective {quoted(objective)}, whose answers Plaintree cannot work out"
        )
    forest, output, n_targets = (
        booster.get("gbtree", booster)["model"],
        _OUTPUTS[objective],
        int(sizes.get("num_target", 1)),
    )
    if n_targets > 1 and (output == "log_odds" or objective == "reg:quantileerror"):
        raise unsupported("xgboost", f"it has several outputs of {quoted(objective)}", "Train a model for each.")
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in forest["trees"]):
        raise unsupported("xgboost", "its `multi_strategy` is `multi_output_tree`", "Use `one_output_per_tree`.")
    width, count = max(int(sizes["num_class"]), n_targets), len(forest["trees"])
    check(0 < width <= count == len(forest["tree_info"]), "it lacks trees")
    per_round = width * int(forest["gbtree_model_param"].get("num_parallel_tree", 1))
    ends = forest.get("iteration_indptr") or range(0, count + 1, per_round)
    rounds, warnings = _rounds(learner.get("attributes", {}), len(ends) - 1, spec.iterations)
    start = _start(sizes["base_score"], output, width)
    weights = booster.get("weight_drop") or forest.get("weight_drop") or [1.0] * count
    trees = [
        _tree(tree, int(first_output), float(weight))
        for tree, first_output, weight in zip(
            forest["trees"][: ends[rounds]], forest["tree_info"], weights, strict=False
        )
    ]
    check(len(trees) == ends[rounds], "it lacks trees")
    _count_rows(trees, ends[1], objective, start)
    n_features = int(sizes["num_feature"])
    check(0 < n_features <= 2**20, "num_feature is out of range")
    names = learner.get("feature_names") or [f"f{index}" for index in range(n_features)]
    check(len(names) == n_features and all(isinstance(name, str) for name in names), "it does not name each feature")
    stored = zip(forest.get("cats", {}).get("enc", ()), spec.names(names), strict=False)
    return Source(
        "xgboost",
        names,
        trees,
        output,
        start,
        {"objective": objective, "iterations": rounds, "booster": booster["name"]},
        categories={
            index: labels
            for index, (entry, name) in enumerate(stored)
            if name not in spec.categories and (labels := _labels(entry, name, version))
        },
        seen_codes=_likely_codes(trees),
        missing=spec.missing,
        missing_columns=set(range(n_features)) if spec.missing is not None else set(),
        float32=True,
        warnings=warnings,
    )


def _rounds(attributes: Mapping[str, str], available: int, asked: int | None) -> tuple[int, list[Notice]]:
    """After early stopping, XGBoost's estimators predict with the rounds up to the best, and a `Booster` with all."""
    if asked and asked > available:
        raise InputError.about("iterations", f"`iterations` is {asked:,}, but the model has {available:,} rounds.")
    best = int(attributes.get("best_iteration", available - 1)) + 1
    if asked or not 0 < best < available:
        return asked or available, []
    rounds, other, saver = (
        (best, available, "an estimator") if "scikit_learn" in attributes else (available, best, "a Booster")
    )
    message = (
        f"Of its {available:,} rounds, early stopping chose {best:,}. It uses {rounds:,}, as {saver} does by default, "
        f"since one saved it. If you predict with {other:,}, import it with `iterations` set to that."
    )
    return rounds, [Notice(code="early_stopping", message=message)]


def _start(base_score: str, output: Output, width: int) -> Floats:
    """The file holds one number or a list, on the scale of the answers unless there are several classes."""
    base = np.array(base_score.strip("[]").split(","), np.float32).astype(np.float64)
    check(len(base) in (1, width), "base_score does not have a number for each output")
    start = np.log(base) if output == "logarithm" else np.log(base / (1 - base)) if output == "log_odds" else base
    return start + np.zeros(width)


def _tree(tree: Mapping[str, Any], output: int, weight: float) -> SourceTree:
    left, right, feature, default_left = (
        np.array(tree[key], np.int64) for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    condition, gain, cover = (  # A leaf's condition is its value.
        np.array(tree[key], np.float32).astype(np.float64)
        for key in ("split_conditions", "loss_changes", "sum_hessian")
    )
    spans = zip(*(tree.get(f"categories_{key}", ()) for key in ("nodes", "segments", "sizes")), strict=True)
    codes = {node: np.array(tree["categories"][at : at + size], np.int64) for node, at, size in spans}
    # XGBoost sends the listed codes to the right.
    swapped = list(codes)
    left[swapped], right[swapped], default_left[swapped] = right[swapped], left[swapped], 1 - default_left[swapped]
    threshold, values = float32_boundary(condition, strict=True), weight * condition[:, None]
    return SourceTree(left, right, feature, threshold, default_left > 0, gain, 0 * cover, cover, values, output, codes)


def _count_rows(trees: Sequence[SourceTree], first_round: int, objective: str, start: Floats) -> None:
    """The file has only sums of Hessians. They count rows where every row has the same one, and no weight."""
    output = _OUTPUTS[objective]
    if objective == "reg:squarederror":
        hessians, counted = np.ones(len(start)), trees
    elif output in ("log_odds", "class_scores"):
        chances = np.exp(start) / (np.exp(start).sum() + (output == "log_odds"))
        hessians, counted = chances * (1 - chances) * (1 if output == "log_odds" else 2), trees[:first_round]
    else:
        return
    for tree in counted:
        rows = np.where(tree.left < 0, tree.weight / hessians[tree.first_output], 0)
        if np.allclose(rows, rows.round(), rtol=1e-5, atol=0.01):
            tree.rows = rows.round()


def _likely_codes(trees: Sequence[SourceTree]) -> dict[int, range]:
    """The file does not say which codes training had, but they usually count from 0."""
    ends: dict[int, int] = {}
    for tree in trees:
        for node, codes in tree.codes.items():
            feature = int(tree.feature[node])
            ends[feature] = int(codes.max(initial=ends.get(feature, 0)))
    return {feature: range(end) for feature, end in ends.items() if end < _FEW_CODES}


def _labels(entry: Mapping[str, Any], name: str, version: list[int]) -> list[Label]:
    """Whole numbers, or UTF-8 text with the offset of each label."""
    if "offsets" not in entry:
        return list(entry["values"])
    text = np.array(entry.get("utf8_bytes", entry.get("values")), np.int64).astype(np.uint8).tobytes()
    if not text.isascii() and version < [3, 4]:  # Its offsets count characters, and the text ends at as many bytes.
        what = f"this XGBoost does not save the labels of {quoted(name)} whole, since some are not ASCII"
        raise unsupported("xgboost", what, "Give them in `categories`, in the order of their codes.")
    return [text[start:end].decode() for start, end in pairwise(entry["offsets"])]
