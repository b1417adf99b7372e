"""The ctree learner: test each feature, stop unless one is significant, then cut the most significant."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.errors import InputError
from plaintree.learners.common import base
from plaintree.learners.common.columns import MIN_ROWS_FOR_THREADS, label_counts
from plaintree.learners.common.rounding import ObservedThresholds
from plaintree.learners.ctree import splitting
from plaintree.learners.ctree.independence import Columns, chi_squares
from plaintree.model.model import Model
from plaintree.model.node import CategoricalSplit, Node, NumericSplit, build_tree
from plaintree.parallel import available_threads, in_threads
from plaintree.resampling.losses import target_scales
from plaintree.table.dataset import Dataset

FEATURES_TRIED = 2
"""If the best feature has no admissible cut, party tries the second best, and never a third."""

PERMUTATIONS_AT_ONCE = 250
MAX_PERMUTED_CELLS = 10**10
"""Rows × features × permutations. Each level of the tree takes that many steps."""

RankedFeatures: TypeAlias = list[tuple[int, dict[str, float]]]
"""The features to try at a node, the best first, each with its statistic and p-value."""


class CtreeSettings(base.TreeSettings):
    mincriterion: float = Field(
        default=0.95, ge=0, lt=1, description="A node is split if 1 − the adjusted p-value is above this."
    )
    max_depth: base.MaxDepth = base.MAX_DEPTH
    min_samples_split: base.MinSamplesSplit = 20
    min_samples_leaf: base.MinSamplesLeaf = 7
    p_values: Literal["asymptotic", "monte_carlo"] = Field(
        default="asymptotic", description="From the chi-squared distribution, or from random permutations."
    )
    permutations: int = Field(default=9999, ge=1, le=10**6, description="How many a Monte Carlo p-value draws.")

    def check(self, dataset: Dataset) -> None:
        if self.p_values == "asymptotic":
            self.refuse_changed(["permutations"], "p_values is not monte_carlo")
        elif (dataset.weights % 1).any():
            detail = "Monte Carlo p-values repeat each row by its weight. Use whole weights, or asymptotic p-values."
            raise InputError.about("params.p_values", detail)
        elif self.permutations / (self.permutations + 1) <= self.mincriterion:
            detail = f"No p-value from {self.permutations} permutations can pass mincriterion. Draw more."
            raise InputError.about("params.permutations", detail)
        elif dataset.weights.sum() * len(dataset.schema.features) * max(self.permutations, 1000) > MAX_PERMUTED_CELLS:
            detail = (
                f"Rows (by weight) × features × permutations, counted as at least 1,000, may be {MAX_PERMUTED_CELLS:,}"
                " at most. Draw fewer, or use asymptotic p-values, which are accurate on a table of this size."
            )
            raise InputError.about("params.permutations", detail)


def fit_ctree(dataset: Dataset, settings: CtreeSettings, run: base.Run) -> Model:
    tree = build_tree(_ConditionalGrower(dataset, settings, run).grow())
    return Model(dataset.schema, [tree], costs=dataset.costs)


class _ConditionalGrower:
    def __init__(self, dataset: Dataset, settings: CtreeSettings, run: base.Run) -> None:
        target = dataset.schema.target
        self.settings, self.run, self.rng = settings, run, np.random.default_rng(run.seed)
        self.x, self.weights = for_kernel(dataset.x.T), for_kernel(dataset.weights)
        self.outputs, self.scales = for_kernel(dataset.outputs()), target_scales(dataset)
        # Two classes give the same tests and cuts as one number, which is quicker.
        self.two_classes = target.kind == "classes" and target.n_outputs == 2
        self.n_classes = target.n_outputs if target.kind == "classes" and not self.two_classes else 0
        self.y = for_kernel(self.outputs[:, :1] if self.two_classes else dataset.y)
        if self.two_classes:
            self.outputs = self.y
        self.columns = Columns(self.x, label_counts(dataset.schema), np.isnan(self.x.max(axis=1)))
        self.thresholds = ObservedThresholds(dataset.x)

    def grow(self) -> Node:
        """Grow a level at a time, since testing its nodes together is quicker."""
        all_rows = np.arange(len(self.y))
        level = [(root := self._leaf(all_rows), all_rows)]
        for _ in range(self.settings.max_depth):
            if not (level := [(node, rows) for node, rows in level if node.weight >= self.settings.min_samples_split]):
                break
            self.run.progress(1 - sum(node.rows for node, _ in level) / len(all_rows), "growing the tree")
            chosen = zip(level, self._select_features([rows for _, rows in level]), strict=True)
            level = [child for (node, rows), choices in chosen for child in self._split(node, rows, choices)]
        return root

    def _leaf(self, rows: Ints) -> Node:
        value, total = splitting.node_mean(rows, self.outputs, self.weights, not self.n_classes)
        if self.two_classes:
            value = np.array([share := min(max(value.item(), 0.0), 1.0), 1 - share])
        return Node(value, len(rows), total)

    def _split(self, node: Node, rows: Ints, choices: RankedFeatures) -> list[tuple[Node, Ints]]:
        """Give the node its test and children, and return them with their rows; none if it stays a leaf."""
        for feature, statistics in choices:
            values, outputs, weights, total = splitting.gather_known(self.x[feature], rows, self.outputs, self.weights)
            min_weight = max(self.settings.min_samples_leaf, 0.01 * total + 1)  # The hundredth is party's rule.
            test: CategoricalSplit | NumericSplit
            if n_labels := int(self.columns.n_labels[feature]):
                codes = values.astype(np.int64)
                if (labels := splitting.best_label_grouping(codes, n_labels, outputs, weights, min_weight)) is None:
                    continue
                test, second = CategoricalSplit(feature, dict(enumerate(labels.astype(int).tolist()))), labels[codes]
            else:
                if (highest := splitting.best_ordered_cut(values, outputs, weights, min_weight)) is None:
                    continue
                test, second = NumericSplit(feature, self.thresholds.at_or_below(feature, highest)), values > highest
            *parts, node.missing = splitting.partition_rows(self.x[feature], rows, second, weights)
            node.n_missing = len(rows) - len(values)
            node.children = [self._leaf(part) for part in parts]
            node.tests = [replace(test, gain=base.squared_error_reduction(node, self.scales))]
            node.statistics = statistics
            return list(zip(node.children, parts, strict=True))
        return []

    def _select_features(self, nodes: list[Ints]) -> list[RankedFeatures]:
        """Rank the significant features of each node, given by its rows. The arrays are (nodes, features)."""
        features = np.tile(np.arange(len(self.x)), (len(nodes), 1))
        if drawn := self.run.features_per_split:
            features = self.rng.permuted(features, axis=1)[:, :drawn]
        rows, bounds = np.concatenate(nodes), np.cumsum([0, *map(len, nodes)])
        y, weights = self.y.take(rows, axis=0), self.weights.take(rows)
        chunks = np.array_split(features, available_threads() if len(rows) > MIN_ROWS_FOR_THREADS else 1, axis=1)
        results = in_threads(lambda chunk: self._test(chunk.copy(), rows, bounds, y, weights), chunks)
        statistics, p_values, known = map(np.hstack, zip(*results, strict=True))
        # As in party, a feature that too few rows have is neither tested nor counted.
        tested = known >= self.settings.min_samples_split
        if self.settings.p_values == "monte_carlo":
            adjusted = np.ones(features.shape)
            for node in np.flatnonzero(tested.any(axis=1)):
                cells = node, tested[node]
                adjusted[cells] = self._adjusted_by_permutation(features[cells], nodes[node], p_values[cells])
            criteria = 1 - adjusted
        else:
            # What party calls Bonferroni is Šidák's adjustment, and it counts constant features too.
            counts = tested.sum(axis=1, keepdims=True).clip(1)
            with np.errstate(divide="ignore"):
                adjusted = -np.expm1(counts * np.log1p(-p_values))
            # Below p = 1e-16 this rounds to 1. Party then takes the larger statistic, whatever its degrees of freedom.
            criteria = np.where(tested, (1 - p_values) ** counts, 0)
        return [
            [
                (int(features[node, at]), {"statistic": statistics[node, at], "p_value": adjusted[node, at]})
                for at in best
                if criteria[node, at] > self.settings.mincriterion
            ]
            for node, best in enumerate(np.lexsort((-statistics, -criteria))[:, :FEATURES_TRIED].tolist())
        ]

    def _test(
        self, features: Ints, rows: Ints, bounds: Ints, y: Floats, weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        from scipy.special import chdtrc, erfc  # Here, so that serving starts without it.

        statistics, dofs, known = chi_squares(self.columns, features, rows, bounds, y, weights, self.n_classes)
        p_values, several = erfc(np.sqrt(statistics / 2)), dofs > 1  # The same for one degree, and far quicker.
        p_values[several] = chdtrc(dofs[several], statistics[several])
        return statistics, p_values, known

    def _adjusted_by_permutation(self, features: Ints, rows: Ints, p_values: Floats) -> Floats:
        """Westfall and Young's min-p adjustment: how often the smallest p-value is as small with a shuffled target."""
        rows = rows.repeat(self.weights[rows].astype(np.int64))
        y, weights, count = self.y[rows], np.ones(len(rows)), self.settings.permutations
        bounds = np.array([0, len(rows)])
        as_small = np.ones(len(features))  # The table itself is one of the permutations, so no p-value is 0.
        for done in range(0, count, PERMUTATIONS_AT_ONCE):
            batch = range(min(PERMUTATIONS_AT_ONCE, count - done))
            smallest = [
                self._test(features[None], self.rng.permutation(rows), bounds, y, weights)[1].min() for _ in batch
            ]
            as_small += (np.array(smallest)[:, None] <= p_values * (1 + 1e-9)).sum(axis=0)
            if 1 - as_small.min() / (count + 1) <= self.settings.mincriterion:
                break  # The node is a leaf already, and a leaf shows no p-value.
        return as_small / (count + 1)


CTREE = base.Learner(
    name="ctree",
    summary="Splits only where a test finds a feature related to the target, and shows each p-value. As R's party.",
    settings=CtreeSettings,
    fit=fit_ctree,
    targets=("classes", "numbers", "flags"),
    provenance="checked",
    several_targets=True,
    weights_are_counts=True,
    forest_defaults={"mincriterion": 0, "min_samples_split": 4, "min_samples_leaf": 1, "max_depth": 60},
)
