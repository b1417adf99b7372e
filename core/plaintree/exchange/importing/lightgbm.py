"""Reads LightGBM's text: a header, a block of `key=values` lines for each tree, its parameters and pandas's labels."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import Notice
from plaintree.exchange.importing.source import Output, Source, SourceTree, check, set_bits, unsupported
from plaintree.exchange.importing.spec import ImportSpec
from plaintree.interop import json_or_text
from plaintree.table.cells import listed, quoted
from plaintree.table.schema import Label

ZERO = float(np.float32(1e-35))
"""LightGBM takes any number up to this size for 0."""
_IS_CATEGORICAL, _DEFAULT_LEFT = 1, 2
"""Bits of `decision_type`. The next two hold what is missing."""
_NOTHING, _ZEROS, _NAN = range(3)
_OUTPUTS: dict[str, Output] = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], "number"),
    **dict.fromkeys(["lambdarank", "rank_xendcg", "custom"], "number"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "logarithm"),
    **dict.fromkeys(["binary", "cross_entropy"], "log_odds"),
    "multiclass": "class_scores",
}
_PARAMS = ("boosting", "learning_rate", "num_leaves", "max_depth")
_CUSTOM = Notice(
    code="raw_scores",
    message="It was trained with an objective of its own, so it answers with raw scores, as LightGBM does.",
)


def read_lightgbm(text: str, spec: ImportSpec) -> Source:
    body, end, tail = text.replace("\r\n", "\n").partition("\nend of trees")
    check(end, "it ends before its last tree")
    header, *blocks = (dict(line.partition("=")[::2] for line in part.split("\n")) for part in body.split("\nTree="))
    if header["version"] not in ("v2", "v3", "v4"):
        raise unsupported("lightgbm", f"its format, {quoted(header['version'])}, is not known", "Upgrade Plaintree.")
    objective, *settings = header.get("objective", "custom").split()
    if objective not in _OUTPUTS or "sqrt" in settings:
        what = "`reg_sqrt`" if objective in _OUTPUTS else f"the objective {quoted(objective)}"
        raise unsupported("lightgbm", f"it has {what}, whose answers Plaintree cannot work out")
    if any(block.get("is_linear") == "1" for block in blocks):
        raise unsupported("lightgbm", "it has `linear_tree`, whose leaves are formulas")
    names, width = header["feature_names"].split(" "), int(header["num_tree_per_iteration"])
    check(len(names) == int(header["max_feature_idx"]) + 1, "it does not name each feature")
    check(0 < width <= len(blocks) and not len(blocks) % width, "its trees do not make whole rounds")
    check(len(header.get("tree_sizes", "").split()) in (0, len(blocks)), "trees are missing")
    rounds = len(blocks) // width
    scale = 1 / rounds if "average_output" in header else 1.0
    if objective == "binary":
        scale *= float(settings[0].removeprefix("sigmoid:"))
    trees = [_tree(block, index % width, scale) for index, block in enumerate(blocks)]
    infos = header["feature_infos"].split(" ")
    stated = dict(re.findall(r"^\[(\w+): ([a-z]+|[\d.-]{1,16})\]$", tail, re.MULTILINE))
    return Source(
        "lightgbm",
        names,
        trees,
        _OUTPUTS[objective],
        np.zeros(width),
        {"objective": objective, "iterations": rounds}
        | {name: json_or_text(stated[name]) for name in _PARAMS if name in stated},
        categories=_pandas_categories(tail, infos, trees, spec.names(names), spec),
        seen_codes={k: [int(code) for code in info.split(":") if code.isdecimal()] for k, info in enumerate(infos)},
        missing=0.0,
        missing_columns=_zero_columns(blocks, trees, names),
        zero_within=ZERO,
        warnings=[_CUSTOM] if objective == "custom" else [],
    )


def _numbers(block: Mapping[str, str], key: str, count: int, dtype: type = np.float64) -> Any:
    numbers: Any = np.array(block[key].split() if count else [], dtype)
    check(len(numbers) == count, f"a tree's {key} has {len(numbers)} entries, not {count}")
    return numbers


def _tree(block: Mapping[str, str], output: int, scale: float) -> SourceTree:
    """The file numbers splits and leaves apart, and a child ~k is leaf k. Here the leaves follow the splits."""
    n_leaves = int(block["num_leaves"])
    values, n_splits = _numbers(block, "leaf_value", n_leaves) * scale, n_leaves - 1

    def of_splits(entries: Any, blank: int = 0) -> Any:
        return np.concatenate([entries, np.full(n_leaves, blank, entries.dtype)])

    def of_leaves(entries: Floats) -> Floats:
        return np.concatenate([np.zeros(n_splits), entries])

    left, right, feature, kind = (
        _numbers(block, key, n_splits, np.int64)
        for key in ("left_child", "right_child", "split_feature", "decision_type")
    )
    threshold, is_categorical = _numbers(block, "threshold", n_splits), kind & _IS_CATEGORICAL > 0
    missing_left = np.where(kind >> 2 == _NOTHING, threshold >= 0, kind & _DEFAULT_LEFT > 0) & ~is_categorical
    around_zero = np.where(threshold < 0, np.nextafter(-ZERO, -1), ZERO)
    rows = of_leaves(_numbers(block, "leaf_count", n_leaves) if block.get("leaf_count") else np.zeros(n_leaves))
    return SourceTree(
        of_splits(np.where(left < 0, n_splits + ~left, left), -1),
        of_splits(np.where(right < 0, n_splits + ~right, right), -1),
        of_splits(feature),
        of_splits(np.where(np.abs(threshold) <= ZERO, around_zero, threshold)),
        of_splits(missing_left),
        of_splits(_numbers(block, "split_gain", n_splits)),
        rows,
        rows,
        of_leaves(values)[:, None],
        output,
        _left_codes(block, is_categorical, threshold),
    )


def _left_codes(block: Mapping[str, str], is_categorical: Flags, threshold: Floats) -> dict[int, Ints]:
    """Such a split's threshold is the position of its bitset."""
    if not is_categorical.any():
        return {}
    starts = _numbers(block, "cat_boundaries", int(block["num_cat"]) + 1, np.int64)
    bitsets = _numbers(block, "cat_threshold", starts[-1], np.uint32)
    return {
        node: set_bits(bitsets[starts[at] : starts[at + 1]])
        for node in np.flatnonzero(is_categorical).tolist()
        for at in [int(threshold[node])]
    }


def _zero_columns(blocks: Sequence[Mapping[str, str]], trees: Sequence[SourceTree], names: Sequence[str]) -> set[int]:
    """The columns in which `zero_as_missing` sends a 0 another way than a threshold would."""
    columns: dict[int, set[int]] = {_ZEROS: set(), _NAN: set()}
    for block, tree in zip(blocks, trees, strict=True):
        kind = _numbers(block, "decision_type", n_splits := len(tree.left) // 2, np.int64)
        differs = (tree.missing_left != (tree.threshold >= 0))[:n_splits] & (kind & _IS_CATEGORICAL == 0)
        for missing, own in columns.items():
            own.update(tree.feature[:n_splits][differs & (kind >> 2 == missing)].tolist())
    if both := sorted(columns[_ZEROS] & columns[_NAN]):
        raise unsupported("lightgbm", f"only some of its trees have `zero_as_missing` for {quoted(names[both[0]])}")
    return columns[_ZEROS]


def _pandas_categories(
    tail: str, infos: Sequence[str], trees: Sequence[SourceTree], names: Sequence[str], spec: ImportSpec
) -> dict[int, list[Label]]:
    """The file lists the labels of a frame's categorical columns in their order, but does not say which these are.

    So each list is matched to a column whose codes or range suit it. If two matches are as good, they must agree on the
    columns that the trees use.
    """
    found = re.search(r"^pandas_categorical:(.*)$", tail, re.MULTILINE)
    if not (lists := json.loads(found[1]) if found else None):
        return {}
    check(len(lists) <= len(infos) == len(names), "it has more lists of labels than features")
    check([isinstance(labels, list) for labels in lists], "pandas_categorical must hold lists")
    sizes = np.array([len(labels) for labels in lists])
    declared = re.search(r"^\[categorical_feature: ([\d,]+)\]$", tail, re.MULTILINE)
    are_labels = declared[1].split(",") if declared else []
    suits = np.column_stack([_suitability(info, str(k) in are_labels, sizes) for k, info in enumerate(infos)])
    suits += 10 * (sizes[:, None] == [len(spec.categories.get(name, ())) or -1 for name in names])
    first = dict(zip(_best_match(suits), lists, strict=True))
    last = dict(zip((len(infos) - 1 - at for at in _best_match(suits[::-1, ::-1])), lists[::-1], strict=True))
    used = {feature for tree in trees for feature in tree.feature[tree.left >= 0].tolist()}
    if doubts := [names[k] for k in sorted(used) if first.get(k) != last.get(k) and names[k] not in spec.categories]:
        what = f"its file does not tell which of {listed(doubts)} were pandas categories"
        raise unsupported("lightgbm", what, "Give the labels of each that was in `categories`.")
    return first


def _suitability(info: str, is_declared: bool, sizes: Ints) -> Floats:
    """How well lists of these sizes suit a column. `info` is `none`, a range such as `[0:3]`, or codes."""
    if info == "none":  # LightGBM dropped the column.
        return np.full(len(sizes), 4.0 if is_declared else 2.0)
    if not info.startswith("["):
        return np.where(max(map(int, info.split(":"))) < sizes, 4.0, -np.inf)
    low, high = map(float, info.strip("[]").split(":"))
    are_codes = (low >= 0 and low.is_integer() and high.is_integer()) & (high < sizes)
    return np.where(are_codes, 2.0 * (2 * high >= sizes), -np.inf)


def _best_match(suits: Floats) -> list[int]:
    """A column for each row, rising, with the greatest sum (dynamic programming). Of equal ones, the leftmost."""
    best = suits.copy()
    for row in range(1, len(best)):
        best[row] += np.concatenate([[-np.inf], np.maximum.accumulate(best[row - 1])[:-1]])
    check(np.isfinite(best[-1]).any(), "the labels in pandas_categorical suit none of its features")
    columns = [best.shape[1]]
    for sums in best[::-1]:
        columns.append(int(sums[: columns[-1]].argmax()))
    return columns[:0:-1]
