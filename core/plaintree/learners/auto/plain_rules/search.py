"""Grow CART's rules and rules with sums at each size, and finish the one that inner cross-validation picks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from plaintree.learners.auto import distillation
from plaintree.learners.auto.counting import counted_tree, shrunk_rules
from plaintree.learners.auto.page.search import search_page
from plaintree.learners.auto.page.teacher import make_teacher
from plaintree.learners.auto.plain_rules.inner_cv import Candidate, CVResult, InnerCV, Path, sizes_within
from plaintree.learners.auto.plain_rules.sums import summed_path
from plaintree.learners.auto.training_rows import Budget, TrainingRows, affordable_rows, sampled
from plaintree.learners.cart import CartSettings, grow_unpruned
from plaintree.learners.common.base import Run, ShorterModel
from plaintree.learners.common.greedy.grower import Grower, GrownTree
from plaintree.learners.common.monotone import monotone_tree
from plaintree.learners.common.objective import make_objective
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.progress import portion
from plaintree.table.dataset import Dataset

TEACHER = Budget(leaves=1, terms=12, depth=0, lines=8)
"""A short page already knows more than a page of constants can learn."""


def fit_plain_rules(dataset: Dataset, budget: Budget, longest_sum: int, run: Run) -> Model:
    """`longest_sum` is the most features in a condition, or 0 to try CART alone."""
    sample = sampled(dataset, affordable_rows(dataset), run.seed)
    validation = InnerCV(sample, run.seed)
    if not validation.trainings:  # With nothing to hold out there is no evidence for any rule.
        return next(_cart_path(sample, Budget(1, 0, 0))).finish(dataset)
    methods: dict[str, Callable[[Dataset], Path]] = {"cart": partial(_cart_path, budget=budget)}
    if longest_sum:
        methods["rules"] = lambda own: summed_path(TrainingRows.from_dataset(own), budget, longest_sum)
        if sample.n_rows in distillation.DISTILLED_ROWS:
            methods["taught rules"] = lambda own: summed_path(_augmented(own, run.seed), budget, longest_sum)
    results: list[CVResult] = []
    for done, (name, method) in enumerate(methods.items()):
        progress = portion(run.progress, 0.8 * done / len(methods), 0.8 * (done + 1) / len(methods))
        results.append(validation.score(name, list(map(method, validation.trainings)), budget, progress))
    result, at = validation.winner(results)
    run.progress(0.8, "fitting the chosen size")
    path = list(islice(methods[result.name](sample), at + 1))
    details = {"method": result.name, "tried": {own.name: round(float(own.skills.max()), 4) for own in results}}
    if run.shorter is not None:
        run.shorter.extend(ShorterModel(own.terms, own.leaves, own.predict) for own in path[-2::-1])
    return replace(path[-1].finish(dataset), details=details)


def _augmented(dataset: Dataset, seed: int) -> TrainingRows:
    rows = TrainingRows.from_dataset(dataset)
    page = search_page(rows, TEACHER)
    teacher = make_teacher(page, rows, seed) if page.n_terms else None
    rows = distillation.augment(rows, teacher or page.predict, seed)
    truth = rows.truth.clip(dataset.outputs().min(axis=0), dataset.outputs().max(axis=0))
    return replace(rows, truth=truth, weights=rows.weights * (1 + distillation.SYNTHETIC_WEIGHT))


def _cart_path(dataset: Dataset, budget: Budget) -> Path:
    grown = _grow(dataset, budget)
    for size in sizes_within(budget):
        leaves = min(size + 1, grown.tree.n_leaves)
        finish = partial(_finish, dataset, budget, grown, leaves)
        yield Candidate(leaves - 1, leaves, _cut_back(grown, leaves, dataset).outputs, finish)
        if leaves == grown.tree.n_leaves:
            return


def _grow(dataset: Dataset, budget: Budget) -> GrownTree:
    smallest = int(np.clip(dataset.n_rows // 15, 1, 7))
    settings = CartSettings(
        max_leaves=min(budget.leaves, budget.terms + 1),
        max_depth=budget.depth,
        min_samples_leaf=smallest,
        min_samples_split=2 * smallest,
    )
    objective = make_objective(replace(dataset, costs=None))
    return grow_unpruned(Grower(dataset, keep_sorted=False), objective, settings, Run())


def _cut_back(grown: GrownTree, leaves: int, dataset: Dataset) -> Tree:
    tree, _, _, summary = grown.limit_leaves(leaves)
    return shrunk_rules(tree, summary.risks[tree.is_leaf].sum() / (summary.risks[0] or 1), dataset.schema.target.level)


def _finish(seen: Dataset, budget: Budget, grown: GrownTree, leaves: int, dataset: Dataset) -> Model:
    tree = _cut_back(grown if dataset is seen else _grow(dataset, budget._replace(leaves=leaves)), leaves, dataset)
    return Model(dataset.schema, [monotone_tree(counted_tree(tree, dataset), dataset)], costs=dataset.costs)
