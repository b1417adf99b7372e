"""Turns a `Source` into a `Model`: its columns, its target and its trees."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.assess.validation import positive_index, yes_index
from plaintree.errors import InputError
from plaintree.exchange.importing.source import Output, Source, SourceTree, check, unsupported
from plaintree.exchange.importing.spec import ImportSpec
from plaintree.model import layout
from plaintree.model.assessment import Assessment, ScoreTable
from plaintree.model.integrity import LARGEST, check_model, check_records
from plaintree.model.model import Link, Model
from plaintree.model.tree import Tree
from plaintree.table.cells import cell_text, check_names, counted, listed, quoted
from plaintree.table.limits import MAX_CELL_LENGTH, MAX_CLASS_LENGTH, Limits
from plaintree.table.schema import OTHER, UNNAMED_TARGET, Column, Label, Schema, Target, label_text

MAX_NUMBERS = 2**27
"""Of the nodes' values, and of the splits' labels. A small file can ask for far more of either than it holds."""
_LINKS: dict[Output, Link] = {"logarithm": "exp", "log_odds": "softmax", "class_scores": "softmax"}
_LARGEST_FLOAT = np.finfo(np.float64).max
_LEAST_WEIGHT = 1e-12
"""Contributions need a weight for every leaf."""
_EMPTY = -1
"""The position of the label "", which is read as a missing value."""


def convert(source: Source, spec: ImportSpec, limits: Limits) -> Model:
    target, places = _target(source, spec, limits)
    if sum(len(tree.left) for tree in source.trees) * target.n_outputs > MAX_NUMBERS:
        raise unsupported(source.library, f"its nodes times its outputs are more than {MAX_NUMBERS:,}")
    names = _names(source, spec, limits)
    labels = {**source.categories, **{names.index(name): own for name, own in spec.categories.items()}}
    lowest = np.array([0 if index in labels else -_LARGEST_FLOAT for index in range(len(names))])
    ordered = [_breadth_first(tree, lowest) for tree in source.trees]
    columns = _Columns(source, ordered, names, labels)
    schema = Schema(columns=columns.columns, target=target)
    trees = [_tree(tree, columns, schema, places, source.start * (index == 0)) for index, tree in enumerate(ordered)]
    link = _LINKS.get(source.output, "identity")
    model = Model(
        schema,
        trees,
        [1.0] * len(trees),
        link=link,
        bounds=np.tile([0, LARGEST], (target.n_outputs, 1)) if link == "exp" else None,
        algorithm=source.library,
        params=source.params,
        assessment=_assessment(target, spec),
        warnings=source.warnings,
    )
    check_model(model)
    return model


def _target(source: Source, spec: ImportSpec, limits: Limits) -> tuple[Target, Ints]:
    """Also the place of each of the source's outputs among the model's, whose classes are sorted."""
    width, is_number = len(source.start), source.output in ("number", "logarithm")
    check(width == 1 or source.output != "log_odds", "two classes have one output")
    count = width if is_number else 1
    names = spec.target or [UNNAMED_TARGET + f"_{k}" * (count > 1) for k in range(count)]
    if len(set(names)) != len(names) or len(names) != count:
        raise InputError.about("target", f"`target` must have {counted(count, 'distinct name')} for this model.")
    if is_number:
        if spec.labels is not None:
            raise InputError.about("labels", "This model predicts a number, so it has no `labels`. Remove them.")
        return Target(kind="numbers", names=tuple(names)), np.arange(width)
    n_classes = width + (source.output == "log_odds")
    if n_classes > limits.classes:
        raise unsupported(source.library, f"it has {n_classes:,} classes, and the limit is {limits.classes:,}")
    labels = spec.labels or source.classes or range(n_classes)
    texts = {label_text(label).strip() for label in labels}
    are_fit = all(text and _is_storable(text, MAX_CLASS_LENGTH) for text in texts)
    are_fit &= not any(isinstance(label, int) and abs(label) >= 2**63 for label in labels)
    if not (are_fit and len(texts) == len(set(labels)) == len(labels) == n_classes):
        detail = (
            f"The model has {n_classes:,} classes, so `labels` needs as many distinct ones, of 1 to "
            f"{MAX_CLASS_LENGTH} characters or 64 bits. It has {listed(list(labels))}."
        )
        raise InputError.about("labels", detail)
    order = sorted(range(n_classes), key=lambda k: (isinstance(labels[k], str), labels[k]))
    target = Target(kind="classes", names=tuple(names), classes=(tuple(labels[k] for k in order),))
    return target, np.argsort(order)[-width:]


def _is_storable(text: str, limit: int) -> bool:
    return len(text) <= limit and not re.search(r"[\0\ud800-\udfff]", text)


def _assessment(target: Target, spec: ImportSpec) -> Assessment:
    positive = None if not target.classes else yes_index(target)
    if spec.positive is not None:
        positive = positive_index(spec.positive, target)
    if positive is None:
        return Assessment()
    # A policy by scores or costs needs no more than this. The steps come with a table.
    return Assessment(positive=target.classes[0][positive], scores=ScoreTable(in_sample=False, rate=0, steps=[]))


def _breadth_first(tree: SourceTree, lowest: Floats) -> SourceTree:
    """The nodes that can be reached, in the order of a `Tree`.

    A threshold below its column's `lowest` value cannot be stored. It becomes infinite, and its branches are swapped.
    """
    arrays = {name: value for name, value in vars(tree).items() if isinstance(value, np.ndarray)}
    check([len(array) == len(tree.left) for array in arrays.values()], "a tree's lists differ in length")
    is_swapped = (tree.left >= 0) & (tree.threshold < lowest.take(tree.feature, mode="clip"))
    is_swapped[list(tree.codes)] = False
    left, right = np.where(is_swapped, [tree.right, tree.left], [tree.left, tree.right]).tolist()
    order = [0]
    for node in order:
        if left[node] >= 0:
            order += left[node], right[node]
            if len(order) > len(left):
                break
    check(len(set(order)) == len(order) and min(order) == 0, "a tree's nodes do not form a tree")
    arrays |= {
        "threshold": np.where(is_swapped, np.inf, tree.threshold),
        "missing_left": tree.missing_left ^ is_swapped,
    }
    codes = {at: tree.codes[node] for at, node in enumerate(order) if node in tree.codes and left[node] >= 0}
    positions = np.array(order)
    result = replace(tree, **{name: array[positions] for name, array in arrays.items()}, codes=codes)
    features = result.feature[result.left >= 0]
    check((features >= 0) & (features < len(lowest)), "a split names an unknown feature")
    check([own.min(initial=0) >= 0 for own in codes.values()], "a label's code is negative")
    return result


class _Columns:
    """How each column is read, which follows from the splits on it and from any labels that are known."""

    def __init__(
        self, source: Source, trees: Sequence[SourceTree], names: Sequence[str], labels: Mapping[int, Sequence[Label]]
    ) -> None:
        self._source, self._labels, self._n_labels = source, labels, 0
        self._codes: dict[int, set[int]] = {}
        self._has_thresholds = np.zeros(len(names), np.bool_)
        for tree in trees:
            is_numeric = tree.left >= 0
            is_numeric[list(tree.codes)] = False
            self._has_thresholds[tree.feature[is_numeric]] = True
            for node, codes in tree.codes.items():
                self._codes.setdefault(int(tree.feature[node]), set()).update(codes.tolist())
        self._positions: dict[int, dict[int, int]] = {}
        """For a column of labels, each code's position among the levels."""
        self.columns = tuple(self._column(index, name) for index, name in enumerate(names))
        self.features = np.cumsum([0, *(len(column.features) for column in self.columns)])
        self.last_level = np.array([len(column.levels) - 1 for column in self.columns])

    def _column(self, index: int, name: str) -> Column:
        source, codes = self._source, self._codes.get(index, set())
        has_thresholds, has_missing = self._has_thresholds[index], index in source.missing_columns
        is_ordered_flag = has_thresholds and list(map(repr, self._labels.get(index, ()))) == ["False", "True"]
        if (index not in self._labels or is_ordered_flag) and index not in self._codes:
            return Column(
                name=name,
                type="number",
                special=(source.missing,) if has_missing and source.missing is not None else (),
                zero_within=source.zero_within * has_missing,
                booleans=True,
                float32=source.float32,
            )
        if index in self._labels:
            texts = dict(enumerate(map(cell_text, self._labels[index])))
            if len(set(texts.values())) < len(texts) or not any(texts.values()) or not codes <= texts.keys():
                needed = counted(max(codes, default=0) + 1, "distinct label")
                raise InputError.about("categories", f"{quoted(name)} needs at least {needed} in `categories`.")
            if bad := [text for text in texts.values() if not _is_storable(text, MAX_CELL_LENGTH)]:
                raise InputError.about("categories", f"No cell of {quoted(name)} can hold the label {quoted(bad[0])}.")
        elif has_thresholds:
            raise unsupported(source.library, f"it splits {quoted(name)} both as a number and as a label")
        else:
            texts = {code: str(code) for code in (*codes, *source.seen_codes.get(index, ()))} | {-1: OTHER}
        if has_missing and (source.missing in texts or index not in self._labels):
            raise unsupported(source.library, f"a code of the labels of {quoted(name)} counts as missing")
        if has_thresholds and "" in texts.values():
            raise self._empty_label(name)
        if has_thresholds:
            column = Column(name=name, type="ordinal", levels=tuple(texts.values()))
        else:
            column = _category(name, sorted(filter(None, texts.values())), self._labels.get(index))
        places = {text: position for position, text in enumerate(column.features[0].levels)}
        self._positions[index] = {code: places.get(text, _EMPTY) for code, text in texts.items()}
        return column

    def labels(self, index: int, left_codes: Ints, missing_left: bool) -> Records:
        """A split lists only the labels that go another way than a missing value, since any other follows that."""
        positions = self._positions[index]
        away = {positions[code] for code in left_codes.tolist()}
        away = set(positions.values()) - away if missing_left else away
        if _EMPTY in away:
            raise self._empty_label(self.columns[index].name)
        self._n_labels += len(away)
        if self._n_labels > MAX_NUMBERS // 8:
            raise unsupported(self._source.library, f"its splits list more than {MAX_NUMBERS // 8:,} labels")
        records = np.empty(len(away) or 1, layout.LABEL)
        records["code"], records["branch"] = sorted(away) or 0, missing_left if away else not missing_left
        return records

    def _empty_label(self, name: str) -> InputError:
        what = f"it tells an empty label of {quoted(name)} from a missing one, and Plaintree reads both alike"
        return unsupported(self._source.library, what, "Give that label a name in `categories`, and send it so.")


def _category(name: str, levels: Sequence[str], labels: Sequence[Label] | None) -> Column:
    """Yes and no must be read as true and false and as 1 and 0: SQL has the latter, and scikit-learn may keep them."""
    if labels is None:
        return Column(name=name, type="category", levels=tuple(levels), numbered=True)
    if all(isinstance(label, bool) for label in labels):
        return Column(name=name, type="boolean")
    if set(labels) == {0, 1}:
        return Column(name=name, type="category", levels=(*levels, OTHER), numbered=True)
    return Column(name=name, type="category", levels=tuple(levels))


def _names(source: Source, spec: ImportSpec, limits: Limits) -> Sequence[str]:
    names = spec.names(source.names)
    if len(names) > limits.columns:
        raise unsupported(source.library, f"it has {len(names):,} columns, and the limit is {limits.columns:,}")
    check_names(names)
    if bad := [name for name, count in Counter([*names, *(spec.target or ())]).items() if count > 1 or "\0" in name]:
        raise InputError.about("features", f"Every column, and the target, needs its own name: not {listed(bad)}.")
    if unknown := sorted(spec.categories.keys() - set(names)):
        detail = f"`categories` names {listed(unknown)}, but the model's columns are {listed(names, 20)}."
        raise InputError.about("categories", detail)
    return names


def _tree(tree: SourceTree, columns: _Columns, schema: Schema, places: Ints, start: Floats) -> Tree:
    is_split = tree.left >= 0
    splits, own = np.flatnonzero(is_split), places[tree.first_output :][: tree.values.shape[1]]
    check(tree.first_output >= 0 and len(own) == tree.values.shape[1], "a tree belongs to no output")
    nodes, tests = np.zeros(len(is_split), layout.NODE), np.zeros(len(splits), layout.TEST)
    nodes["n_children"], nodes["n_tests"], nodes["missing"] = 2 * is_split, is_split, is_split & ~tree.missing_left
    weight = np.maximum(tree.weight, _LEAST_WEIGHT)[:, None]
    sums = _sum_upwards(splits, np.column_stack([tree.rows, weight, weight * tree.values]))
    nodes["rows"], nodes["weight"] = sums[:, 0], sums[:, 1]
    values = np.zeros((len(nodes), schema.target.n_outputs))
    values[:, own] = np.where(is_split[:, None], sums[:, 2:] / sums[:, 1:2], tree.values)
    values[:, places] += start

    column, threshold = tree.feature[splits], tree.threshold[splits]
    last_level, is_labelled = columns.last_level[column], np.isin(splits, list(tree.codes))
    threshold = np.where(last_level >= 0, np.minimum(np.floor(threshold), last_level), threshold)
    is_presence = (threshold == np.inf) & ~tree.missing_left[splits]
    tests["kind"] = np.select([is_labelled, is_presence], [layout.CATEGORICAL, layout.IS_MISSING], layout.NUMERIC)
    tests["threshold"] = np.where(is_labelled | is_presence, 0, np.minimum(threshold, _LARGEST_FLOAT))
    tests["feature"], tests["gain"] = columns.features[column], np.nan_to_num(tree.gain[splits], posinf=0).clip(0)
    labels = [columns.labels(tree.feature[node], codes, tree.missing_left[node]) for node, codes in tree.codes.items()]
    tests["n_labels"][is_labelled] = [len(own) for own in labels]
    tables = nodes, tests, np.empty(0, layout.TERM), np.concatenate([np.empty(0, layout.LABEL), *labels])
    coefficients = np.empty((0, values.shape[1]))
    check_records(schema, tables, values, coefficients, {})
    return Tree.from_records(*tables, values, coefficients, {})


def _sum_upwards(splits: Ints, sums: Floats) -> Floats:
    """Give each split its children's sums, from the deepest level up. Split k owns nodes 2k + 1 and 2k + 2."""
    ends = [0, min(1, len(splits))]
    while ends[-1] < len(splits):
        ends.append(int(splits.searchsorted(2 * ends[-1] + 1)))
    for end, begin in zip(ends[:0:-1], ends[-2::-1], strict=True):
        sums[splits[begin:end]] = sums[2 * begin + 1 : 2 * end + 1 : 2] + sums[2 * begin + 2 : 2 * end + 2 : 2]
    return sums
