"""Growing a draft to its full size."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import int64, kernel
from plaintree.learners.c45.cases import (
    TOLERANCE,
    Bud,
    Draft,
    Parted,
    Table,
    branch_cases,
    largest_branch,
    leaf_of,
    no_split,
    part,
    weight_and_errors,
    with_split,
)
from plaintree.learners.c45.search import Rules, best_split

LEAST_FALL_IN_ERRORS = 1e-3


@kernel
def grow(table: Table, rules: Rules, everyone: Parted, rng: np.random.Generator) -> Draft:
    draft: Draft = []
    features = np.arange(len(table.x))
    pending = [(np.zeros(1, np.int64), everyone, int64(0), int64(0))]
    while pending:
        siblings, source, branch, depth = pending.pop()
        siblings[branch], cases = len(draft), branch_cases(source, branch)
        bud = leaf_of(table, cases)
        weight, errors = weight_and_errors(bud.totals)
        if depth < rules.max_depth and weight > 2 * rules.least - TOLERANCE and errors >= TOLERANCE:
            split = best_split(table, rules, cases, bud.totals, _drawn(features, rules.features_per_split, rng))
            if len(split.children):
                parted = part(table, split, cases)
                bud = with_split(bud, split, parted)
                # The largest is grown last, so that a long chain of splits never holds its rows many times over.
                largest = largest_branch(parted.shares, weight)
                for step in range(len(split.children)):
                    pending.append((split.children, parted, (largest + step) % len(split.children), depth + 1))
        draft.append(bud)
    return draft


@kernel
def _drawn(features: Ints, count: int, rng: np.random.Generator) -> Ints:
    for i in range(count):
        other = i + int64(rng.random() * (len(features) - i))
        features[i], features[other] = features[other], features[i]
    return features[:count] if count else features


@kernel
def collapse(draft: Draft) -> None:
    """Make a leaf of each subtree that gets no more training rows right. Weka does so even when it does not prune."""
    errors = np.zeros(len(draft))
    for node in range(len(draft) - 1, -1, -1):
        bud = draft[node]
        own = weight_and_errors(bud.totals)[1]
        for child in bud.split.children:
            errors[node] += errors[child]
        if not len(bud.split.children):
            errors[node] = own
        elif errors[node] >= own - LEAST_FALL_IN_ERRORS:
            draft[node] = Bud(bud.totals, bud.rows, int64(0), no_split())
