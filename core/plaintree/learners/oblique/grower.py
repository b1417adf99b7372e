"""Growing oblique trees on one table, by any method."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from plaintree.arrays import Floats, for_kernel
from plaintree.learners.common.columns import CATEGORY, feature_kinds
from plaintree.learners.common.greedy.grower import Grower, GrownTree, Subtree, assemble_tree, make_scratch
from plaintree.learners.common.greedy.splitting import SplitBuffer
from plaintree.learners.common.greedy.state import GrowthParams, TrainingData
from plaintree.learners.common.objective import Objective
from plaintree.learners.oblique.state import CURSOR, Candidates, Combination, Features, Growth, Style
from plaintree.model.layout import LABEL, NODE, TERM, TEST
from plaintree.table.dataset import Dataset

Method: TypeAlias = Callable[[Growth], Growth]
"""Takes a growth from its root to its end, by way of `complete`."""


def by_target(dataset: Dataset) -> Dataset:
    """Splits keep rows in their order, so after this no node has to sort for a median."""
    return dataset.subset(np.argsort(dataset.y[:, 0], kind="stable"))


def complete(grow: Callable[..., None], recipe: Any, growth: Growth) -> Growth:
    """Run a method's kernel, with more room each time that it stops short."""
    while True:
        grow(growth, recipe)
        if not growth.cursor[0]["n_pending"]:
            return growth
        labels, terms, coefficients = growth.ledger.labels, growth.terms, growth.coefficients
        if growth.ledger.used[1] > len(labels) // 2:
            labels = np.resize(labels, 4 * len(labels))
        if growth.cursor[0]["n_terms"] > len(terms) // 2:
            terms, coefficients = (np.resize(part, 4 * len(part)) for part in (terms, coefficients))
        growth = growth._replace(ledger=growth.ledger._replace(labels=labels), terms=terms, coefficients=coefficients)


class ObliqueGrower:
    def __init__(self, dataset: Dataset, style: Style) -> None:
        """The dataset must be `by_target`. The style's `min_deviance` is a share of the root's."""
        self._greedy, self._style = Grower(dataset, rows_only=not style.single_features), style
        self._features = _filled(dataset)

    def grow(self, objective: Objective, rules: GrowthParams, method: Method) -> GrownTree:
        """`rules.min_gain` is a share of the root's impurity."""
        root = self._greedy.impurity(objective)
        rules = rules._replace(min_gain=rules.min_gain * root)
        style = self._style._replace(min_deviance=self._style.min_deviance * root)
        growth = method(self._start(objective, rules, style))
        at, (tests, labels, used) = growth.cursor[0], growth.ledger
        piece = Subtree(growth.nodes[: at["n_nodes"]], growth.spans, tests[: used[0]], labels[: used[1]])
        terms = growth.terms[: at["n_terms"]], growth.coefficients[: at["n_terms"]]
        return assemble_tree(growth.problem, objective, piece, growth.columns[-1].copy(), terms)

    def _start(self, objective: Objective, rules: GrowthParams, style: Style) -> Growth:
        problem, columns, features = (
            self._greedy.training_data(objective),
            self._greedy.columns(objective),
            self._features,
        )
        n = columns.shape[1]
        dummies = np.where(features.kinds == CATEGORY, np.minimum(features.n_levels, max(style.dummies, 1)), 1)
        m = max(1, int(dummies.sum()))
        splits = max(0, min(n // rules.min_samples_leaf, 2 ** min(rules.max_depth, 40)) - 1)
        cursor, spans = np.zeros(1, CURSOR), np.empty((2 * splits + 1, 3), np.int64)
        cursor["n_nodes"], cursor["n_pending"], cursor["random"], spans[0] = 1, 1, rules.seed, (0, n, 0)
        labels = np.empty(1024 + 2 * m * problem.max_labels, LABEL)
        return Growth(
            problem=problem,
            rules=rules,
            style=style,
            features=features,
            scratch=make_scratch(problem, n),
            candidates=_candidates(problem, m, n, objective.n_classes),
            combination=Combination(
                chosen=np.empty(m, np.int64),
                plane=np.zeros(m + 1),
                terms=np.empty(m, np.int64),
                coefficients=np.empty(m),
                sums=np.empty(n),
                order=np.empty(n, np.int64),
            ),
            cursor=cursor,
            columns=columns,
            sides=np.empty(len(problem.y), np.int8),
            pending=np.zeros(rules.max_depth + 2, np.int64),
            nodes=np.zeros(len(spans), NODE),
            spans=spans,
            inherited=np.full(len(spans), -1),
            ledger=SplitBuffer(np.empty(splits + 1, TEST), labels, np.zeros(2, np.int64)),
            terms=np.empty(1024 + 2 * m, TERM),
            coefficients=np.empty(1024 + 2 * m),
        )


def _candidates(problem: TrainingData, count: int, n_rows: int, n_classes: int) -> Candidates:
    return Candidates(
        values=np.empty((count, n_rows)),
        features=np.empty(count, np.int64),
        labels=np.empty((count, problem.max_labels), np.bool_),
        means=np.empty(count),
        spreads=np.empty(count),
        correlations=np.empty(count),
        response=np.empty(n_rows),
        weights=np.empty(n_rows),
        drawn=np.arange(len(problem.kinds)),
        tallies=np.empty((3, problem.max_labels)),
        label_room=np.empty((3, problem.max_labels), np.int64),
        classes=np.empty((2, n_classes)),
    )


def _filled(dataset: Dataset) -> Features:
    kinds, x = feature_kinds(dataset.schema), dataset.x.T
    n_levels = np.array([len(feature.levels) for feature in dataset.schema.features], np.int64)
    fills = np.array([n if kind == CATEGORY else _median(of) for kind, n, of in zip(kinds, n_levels, x, strict=True)])
    fills, has_gaps = fills.astype(np.float64), bool(np.isnan(x).any())
    return Features(
        for_kernel(np.where(np.isnan(x), fills[:, None], x) if has_gaps else x), fills, kinds, n_levels, has_gaps
    )


def _median(values: Floats) -> float:
    """The lower one, which is a value that the feature really has and so no longer than those."""
    known = values[~np.isnan(values)]
    return float(np.partition(known, (len(known) - 1) // 2)[(len(known) - 1) // 2]) if len(known) else 0.0
