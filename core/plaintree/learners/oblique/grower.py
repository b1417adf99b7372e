"""Depth-first growth, a node at a time.

A method's kernel is `while open_node(growth): offer its directions; close_node(growth)`. Each thereby compiles without
the others.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints, Records, for_kernel
from plaintree.compiled import inner, int64
from plaintree.learners.common import base
from plaintree.learners.common.columns import CATEGORY, feature_kinds
from plaintree.learners.common.greedy.criteria import node_impurity
from plaintree.learners.common.greedy.grower import (
    DEPTH,
    END,
    START,
    Grower,
    GrownTree,
    Subtree,
    assemble_tree,
    make_scratch,
    may_split,
)
from plaintree.learners.common.greedy.search import best_split, next_random
from plaintree.learners.common.greedy.splitting import SplitBuffer, apply_split, partition
from plaintree.learners.common.greedy.state import TIE, GrowthParams, TrainingData
from plaintree.learners.common.objective import Objective, make_objective
from plaintree.learners.common.pruning_cv import GrowthSettings, PruningFolds, SizeRule, prune_by_cv
from plaintree.learners.oblique.state import CURSOR, Candidates, Combination, Features, Growth, Style
from plaintree.model.layout import LABEL, NODE, TERM, TEST
from plaintree.model.model import Model
from plaintree.progress import silent
from plaintree.table.dataset import Dataset

Method: TypeAlias = Callable[[Growth], Growth]
"""Takes a growth from its root to its end, by way of `complete`."""


Price: TypeAlias = Annotated[
    float,
    Field(ge=1e-6, le=1e6, description="The weight of a separator's errors against its coefficients' size."),
]


@inner
def draw(cursor: Records, count: int) -> int:
    """A random number below `count`."""
    cursor[0]["random"] = state = next_random(cursor[0]["random"])
    return int64(state % np.uint64(count))


@inner
def shuffle_front(cursor: Records, items: Ints, count: int) -> None:
    for i in range(count):
        other = i + draw(cursor, len(items) - i)
        items[i], items[other] = items[other], items[i]


@inner
def open_node(growth: Growth) -> bool:
    """Move to the next node that may be split. False if there is none, or the ledger might not hold its split."""
    at, problem, rules, ledger = growth.cursor[0], growth.problem, growth.rules, growth.ledger
    most_terms = len(growth.candidates.features)
    if at["n_terms"] + most_terms > len(growth.terms):
        return False
    if ledger.used[1] + growth.candidates.labels.size > len(ledger.labels):
        return False
    while at["n_pending"]:
        at["n_pending"] -= 1
        at["node"] = node = growth.pending[at["n_pending"]]
        at["start"], at["end"] = start, end = growth.spans[node, START], growth.spans[node, END]
        if not may_split(rules, end - start, growth.spans[node, DEPTH]):
            continue
        at["impurity"] = impurity = node_impurity(problem, growth.scratch, growth.columns[-1, start:end])
        if not impurity > growth.style.min_deviance:
            continue
        at["feature"], at["gain"], at["combined"], at["n_labels"] = -1, 0.0, False, 0
        if growth.style.single_features:
            split = best_split(problem, rules, growth.scratch, growth.columns, start, end, TIE * impurity)
            if split[0] >= 0:
                at["feature"], at["gain"], at["position"], at["missing_side"] = split
        at["noise"], at["n_drawn"] = max(impurity - at["gain"], 0.0) / (end - start), len(problem.kinds)
        at["score"] = at["gain"] - growth.style.search_price * at["noise"] if at["feature"] >= 0 else -np.inf
        if 0 < rules.features_per_split < len(problem.kinds):
            at["n_drawn"] = rules.features_per_split
            shuffle_front(growth.cursor, growth.candidates.drawn, rules.features_per_split)
        return True
    return False


@inner
def close_node(growth: Growth) -> None:
    """Carry out the node's best split, if it has one."""
    at, rules, ledger, columns, sides = growth.cursor[0], growth.rules, growth.ledger, growth.columns, growth.sides
    node, start, end, first_child = growth.nodes[at["node"]], at["start"], at["end"], at["n_nodes"]
    least = growth.style.min_deviance
    if not (at["combined"] or at["feature"] >= 0) or (least and at["impurity"] - at["gain"] < least):
        node["missing"] = node["n_missing"] = 0
        return
    node["first_child"], node["n_children"], node["first_test"], node["n_tests"] = first_child, 2, ledger.used[0], 1
    inherited = growth.inherited[at["node"]]
    if at["combined"]:
        inherited = ledger.used[0] if ledger.tests[ledger.used[0]]["n_terms"] else inherited
        at["n_terms"] += ledger.tests[ledger.used[0]]["n_terms"]
        ledger.used[0] += 1
        ledger.used[1] += at["n_labels"]
    else:
        split = at["feature"], at["gain"], at["position"], at["missing_side"]
        node["missing"], node["n_missing"] = apply_split(
            growth.problem, rules, growth.scratch, ledger, columns, sides, (start, end), split, TIE * at["impurity"]
        )
    middle, depth = start, growth.spans[at["node"], DEPTH] + 1
    for column in range(len(columns)):
        middle = start + partition(columns[column, start:end], sides, growth.scratch.entries)
    for child in range(2):
        span = growth.spans[first_child + child]
        span[START], span[END], span[DEPTH] = middle if child else start, end if child else middle, depth
        growth.pending[at["n_pending"] + 1 - child] = first_child + child
        growth.inherited[first_child + child] = inherited
    at["n_nodes"] += 2
    at["n_pending"] += 2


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


class ObliqueSettings(GrowthSettings):
    min_samples_split: base.MinSamplesSplit = 10
    min_samples_leaf: base.MinSamplesLeaf = 5
    prune: bool = Field(default=True, description="Whether the grown tree is pruned.")
    size_rule: SizeRule = "minimum"
    pruning_folds: PruningFolds = 10

    def check(self, dataset: Dataset) -> None:
        if not self.prune:
            self.refuse_changed(["size_rule", "pruning_folds"], "the tree is not pruned")


def oblique_learner(
    name: str, summary: str, settings: type[ObliqueSettings], fit: Callable[[Dataset, Any, base.Run], Model]
) -> base.Learner:
    forest_defaults = {"prune": False, "min_samples_split": 5, "min_samples_leaf": 2, "max_depth": 60}
    return base.Learner(
        name, summary, settings, fit, ("classes", "numbers"), "described", forest_defaults=forest_defaults
    )


def fit_oblique(dataset: Dataset, settings: ObliqueSettings, run: base.Run, style: Style, method: Method) -> Model:
    run.progress(0, "growing the tree")
    dataset = by_target(dataset)
    objective = make_objective(dataset)
    grow = partial(_grow, ObliqueGrower(dataset, style), settings, replace(run, progress=silent), method)
    if not settings.prune:
        return Model(dataset.schema, [grow(objective).tree], costs=dataset.costs)
    tree, table = prune_by_cv(dataset, objective, grow, settings.size_rule, settings.pruning_folds, run)
    return Model(dataset.schema, [tree], costs=dataset.costs, details={"pruning": table})


def _grow(
    grower: ObliqueGrower, settings: ObliqueSettings, run: base.Run, method: Method, objective: Objective
) -> GrownTree:
    return grower.grow(objective, settings.growth_params(run), method).limit_leaves(settings.max_leaves)
