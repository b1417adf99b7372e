"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu 2022).

Each step in value from parent to child is multiplied by `rows / (rows + strength)`, counting the parent's rows.
"""

from plaintree.arrays import Floats, Ints
from plaintree.compiled import kernel
from plaintree.model.tree import Tree


def shrunk_tree(tree: Tree, strength: float) -> Tree:
    rows = tree.nodes["rows"]
    return tree.with_values(_damp_steps(tree.parents, rows / (rows + strength), tree.values))


@kernel
def _damp_steps(parents: Ints, factors: Floats, values: Floats) -> Floats:
    """Each result is a weighted mean of the values on its path, so class probabilities stay probabilities."""
    damped = values.copy()
    for node in range(1, len(values)):
        parent = parents[node]
        for k in range(values.shape[1]):
            damped[node, k] = damped[parent, k] + (values[node, k] - values[parent, k]) * factors[parent]
    return damped
