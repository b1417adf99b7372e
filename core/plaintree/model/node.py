"""A tree as linked objects, for code that builds or reads one node at a time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.model import layout
from plaintree.model.tree import Tree


@dataclass(frozen=True)
class Term:
    """Coefficients times a feature clipped to a range or, given `labels`, times whether it is one of them."""

    feature: int
    coefficients: Sequence[float]
    """One for each output in a formula; a single one in an oblique split."""
    labels: Sequence[int] = ()
    low: float = -math.inf
    high: float = math.inf
    missing: float = math.nan
    """What a missing value counts as. In an oblique split, NaN leaves the split undecided."""
    origin: float = 0.0
    """Subtracted from the clipped value, or from `missing`."""
    operator: int = layout.ALONE
    second: int = 0
    """With an operator, the term is of `feature / second`, `feature - second` or `feature * second`."""
    centre: float = 0.0
    """The term's mean over the node's training rows, from which its contribution is measured."""
    gain: float = 0.0


@dataclass(frozen=True)
class NumericSplit:
    """`feature <= threshold` takes the first branch or, if flipped, the second."""

    feature: int
    threshold: float
    flipped: bool = False
    gain: float = 0.0


@dataclass(frozen=True)
class CategoricalSplit:
    """A branch for each listed label. Any other label is treated as missing."""

    feature: int
    branches: Mapping[int, int]
    gain: float = 0.0


@dataclass(frozen=True)
class MissingSplit:
    """A known value takes the first branch, and a missing one the second."""

    feature: int
    gain: float = 0.0


@dataclass(frozen=True)
class ObliqueSplit:
    """`sum of the terms <= threshold` takes the first branch."""

    terms: Sequence[Term]
    threshold: float


Split: TypeAlias = NumericSplit | CategoricalSplit | MissingSplit | ObliqueSplit


@dataclass(eq=False)
class Node:
    value: Floats
    """Class shares or target means. With formulas, a leaf's value is the constant that the terms are added to."""
    rows: float
    weight: float
    tests: Sequence[Split] = ()
    """The primary split, then its surrogates. The first that can decide does."""
    missing: int = 0
    """The branch of a row that no test can decide, or FRACTIONAL."""
    n_missing: int = 0
    """Training rows for which the primary split's value was missing."""
    children: Sequence["Node"] = ()
    terms: Sequence[Term] = ()
    """Added for every row that reaches this node."""
    statistics: dict[str, float] = field(default_factory=dict)


def build_tree(root: Node) -> Tree:
    nodes = [root]
    for node in nodes:
        nodes.extend(node.children)
    tests = [test for node in nodes for test in node.tests]
    terms = [term for owner in [*nodes, *tests] if isinstance(owner, Node | ObliqueSplit) for term in owner.terms]
    labels = [pair for test in tests if isinstance(test, CategoricalSplit) for pair in sorted(test.branches.items())]
    labels += [(code, 0) for term in terms for code in sorted(term.labels)]
    coefficients = np.zeros((len(terms), len(root.value)))
    for row, term in zip(coefficients, terms, strict=True):
        row[: len(term.coefficients)] = term.coefficients
    names = dict.fromkeys(name for node in nodes for name in node.statistics)
    return Tree.from_records(
        _records(layout.NODE, map(_node_fields, nodes)),
        _records(layout.TEST, map(_test_fields, tests)),
        _records(layout.TERM, (vars(term) | {"n_labels": len(term.labels)} for term in terms)),
        np.array(labels, layout.LABEL),
        np.array([node.value for node in nodes], np.float64),
        coefficients,
        {name: np.array([node.statistics.get(name, np.nan) for node in nodes], np.float64) for name in names},
    )


def _records(dtype: np.dtype[Any], rows: Iterable[Mapping[str, Any]]) -> Records:
    return np.array([tuple(row.get(name, 0) for name in dtype.names or ()) for row in rows], dtype)


def _node_fields(node: Node) -> dict[str, Any]:
    return vars(node) | {"n_children": len(node.children), "n_tests": len(node.tests), "n_terms": len(node.terms)}


def _test_fields(test: Split) -> dict[str, Any]:
    match test:
        case NumericSplit():
            return vars(test) | {"kind": layout.NUMERIC}
        case CategoricalSplit():
            return vars(test) | {"kind": layout.CATEGORICAL, "n_labels": len(test.branches)}
        case MissingSplit():
            return vars(test) | {"kind": layout.IS_MISSING}
        case ObliqueSplit():
            return vars(test) | {"kind": layout.OBLIQUE, "n_terms": len(test.terms)}


def read_nodes(tree: Tree) -> list[Node]:
    """Every node, indexed by its id. `build_tree` of the first gives the tree back."""
    fields = ["rows", "weight", "missing", "n_missing", "n_tests", "n_terms", "first_child", "n_children"]
    records = tree.nodes[fields].tolist()
    statistics = {name: column.tolist() for name, column in tree.statistics.items()}
    nodes = [
        Node(
            value=tree.values[index],
            rows=rows,
            weight=weight,
            tests=read_splits(tree, index) if n_tests else [],
            missing=missing,
            n_missing=n_missing,
            terms=read_terms(tree, index) if n_terms else [],
            statistics={
                name: float(column[index]) for name, column in statistics.items() if not math.isnan(column[index])
            },
        )
        for index, (rows, weight, missing, n_missing, n_tests, n_terms, _, _) in enumerate(records)
    ]
    for node, (*_, first, count) in zip(nodes, records, strict=True):
        node.children = nodes[first : first + count]
    return nodes


def child_ids(tree: Tree, node: int) -> range:
    record = tree.nodes[node]
    return range(record["first_child"], record["first_child"] + record["n_children"])


def lineage(tree: Tree, node: int) -> list[int]:
    """The ids from the root down to this node."""
    nodes = [node]
    while nodes[-1]:
        nodes.append(int(tree.parents[nodes[-1]]))
    return nodes[::-1]


def last_rule_ids(tree: Tree, first_ids: Ints) -> Ints:
    """For each node, the id of the last rule at or below it, given that of the first."""
    ids, last_children = first_ids.copy(), tree.nodes["first_child"] + tree.nodes["n_children"] - 1
    for node in np.flatnonzero(~tree.is_leaf)[::-1]:
        ids[node] = ids[last_children[node]]
    return ids


def read_splits(tree: Tree, node: int) -> list[Split]:
    return [_read_test(tree, record) for record in tree.arrays.tests[_span(tree.nodes[node], "test")]]


def read_terms(tree: Tree, node: int) -> list[Term]:
    return _read_terms(tree, tree.nodes[node], tree.values.shape[1])


def _span(owner: Any, kind: str) -> slice:
    return slice(owner[f"first_{kind}"], owner[f"first_{kind}"] + owner[f"n_{kind}s"])


def _read_test(tree: Tree, record: Any) -> Split:
    feature, threshold, gain = int(record["feature"]), float(record["threshold"]), float(record["gain"])
    match record["kind"]:
        case layout.NUMERIC:
            return NumericSplit(feature, threshold, bool(record["flipped"]), gain)
        case layout.CATEGORICAL:
            return CategoricalSplit(feature, dict(tree.arrays.labels[_span(record, "label")].tolist()), gain)
        case layout.IS_MISSING:
            return MissingSplit(feature, gain)
    return ObliqueSplit(_read_terms(tree, record, 1), threshold)


def _read_terms(tree: Tree, owner: Any, n_coefficients: int) -> list[Term]:
    span = _span(owner, "term")
    return [
        Term(
            int(record["feature"]),
            tuple(coefficients[:n_coefficients].tolist()),
            tuple(tree.arrays.labels[_span(record, "label")]["code"].tolist()),
            operator=int(record["operator"]),
            second=int(record["second"]),
            **{name: float(record[name]) for name in ("low", "high", "missing", "origin", "centre", "gain")},
        )
        for record, coefficients in zip(tree.arrays.terms[span], tree.arrays.coefficients[span], strict=True)
    ]
