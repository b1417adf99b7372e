"""If-then rules whose conditions may compare a short weighted sum with a threshold, at each size."""

from functools import partial

import numpy as np

from plaintree.arrays import Ints
from plaintree.learners.auto.one_page.contest import Budget, Path, Sketch
from plaintree.learners.auto.one_page.lessons import Lesson
from plaintree.learners.auto.one_page.settling import settled
from plaintree.learners.auto.one_page.sums import NodeSplitter, ScoredSplit
from plaintree.model.model import Model
from plaintree.model.node import Node, build_tree
from plaintree.model.tree import Tree
from plaintree.resampling.losses import average_outputs, target_scales
from plaintree.table.dataset import Dataset

TERM_SHARE = 0.05
"""Each term of a condition must earn this share of the best gain on offer."""


def summed_path(lesson: Lesson, budget: Budget, longest: int) -> Path:
    """`longest` is the most features in one condition."""
    growth = _Growth(lesson, budget, longest)
    for size in budget.sizes:
        goes_on = growth.grow(size)
        tree = build_tree(growth.root)
        yield Sketch(growth.terms, tree.n_leaves, tree.outputs, partial(_finish, lesson, tree))
        if not goes_on:
            return


def _finish(lesson: Lesson, tree: Tree, dataset: Dataset) -> Model:
    return Model(dataset.schema, [settled(tree, dataset, dataset is not lesson.dataset)], costs=dataset.costs)


class _Growth:
    """Always splits the leaf that gains most."""

    def __init__(self, lesson: Lesson, budget: Budget, longest: int) -> None:
        self._lesson, self._budget, self._longest = lesson, budget, longest
        self._y = (lesson.truth - average_outputs(lesson.dataset)) * target_scales(lesson.dataset)
        self._leaves: dict[Node, tuple[Ints, int, list[ScoredSplit]]] = {}
        """Each one's rows, depth and possible splits."""
        self.root, self.terms = self._leaf(np.arange(len(self._y)), depth=0), 0

    def _leaf(self, rows: Ints, depth: int) -> Node:
        weights = self._lesson.weights[rows]
        node = Node(np.average(self._lesson.truth[rows], axis=0, weights=weights), len(rows), float(weights.sum()))
        splits = NodeSplitter(self._lesson, self._y, rows).splits(self._longest) if depth < self._budget.depth else []
        self._leaves[node] = rows, depth, splits
        return node

    def grow(self, size: int) -> bool:
        """Until the next split would pass this many terms. Say whether there is such a split."""
        while len(self._leaves) < self._budget.leaves:
            options = [
                (split, node)
                for node, (*_, splits) in self._leaves.items()
                for split in splits
                if split.gain > 0 and self.terms + split.terms <= self._budget.terms
            ]
            if not options:
                break
            price = TERM_SHARE * max(split.gain for split, _ in options)
            split, node = options[np.argmax([split.gain - price * split.terms for split, _ in options])]
            if self.terms + split.terms > size:
                return True
            rows, depth, _ = self._leaves.pop(node)
            node.tests, node.missing = [split.test], split.missing
            node.children = [self._leaf(rows[side], depth + 1) for side in (~split.upper, split.upper)]
            self.terms += split.terms
        return False
