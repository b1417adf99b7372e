"""Making probabilities true to the real rates.

A correction is written into the trees' own values, so rules, contributions and exports show it without knowing of it.
"""

from dataclasses import dataclass, replace

import numpy as np

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.model.layout import TreeArrays
from plaintree.model.model import AVERAGE, Model
from plaintree.model.routing import term_value, visit
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

SLOPES, BLENDS, OFFSETS = (0.05, 3.0), (0.01, 0.99), (-20.0, 20.0)
PRIOR_ROWS = 0.1
"""The pull towards no correction, which settles what the rows leave open."""


@dataclass(frozen=True, eq=False)
class Correction:
    """Probabilities become `softmax(slope × log(blend × rates + (1 − blend) × probabilities) + offsets)`."""

    rates: Floats
    """The mean of the uncorrected probabilities."""
    offsets: Floats
    slope: float = 1.0
    blend: float = 0.0

    def blended(self, probabilities: Floats) -> Floats:
        average = self.rates * probabilities.sum(axis=1, keepdims=True)
        return np.asarray(np.maximum(self.blend * average + (1 - self.blend) * probabilities, 1e-300))

    def of(self, probabilities: Floats) -> Floats:
        scores = self.slope * np.log(self.blended(probabilities)) + self.offsets
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def learn_correction(model: Model, outputs: Floats, truth: Dataset, reshape: bool = True) -> Correction:
    """By greatest likelihood, which makes each class's mean probability its rate. Only offsets, unless `reshape`.

    Scores under a softmax cannot be blended, and a mean of many trees' shares cannot be raised to a power.
    """
    is_scores, rates = model.link == "softmax", np.average(outputs, axis=0, weights=truth.weights)
    slopes = SLOPES if reshape and (is_scores or len(model.trees) == 1) else (1.0, 1.0)
    blends = (0.0, 0.0) if is_scores else BLENDS
    found = _likeliest(outputs, truth, rates, slopes, blends)
    if slopes == SLOPES:  # Two digits keep a formula's numbers short.
        slope = float(f"{found.slope:.2g}")
        found = _likeliest(outputs, truth, rates, (slope, slope), blends)
    # Only differences count, so a class whose points are all 0 keeps them, and a formula stays as short as it was.
    first = model.trees[0]
    anchor = np.argmin(first.values[first.is_leaf].any(axis=0) | first.arrays.coefficients.any(axis=0))
    return replace(found, offsets=(found.offsets - found.offsets[anchor]).round(3))


def _likeliest(
    outputs: Floats, truth: Dataset, rates: Floats, slopes: tuple[float, float], blends: tuple[float, float]
) -> Correction:
    from scipy.optimize import minimize  # Here, so that serving never imports SciPy.

    actual, weights = truth.outputs(), truth.weights / truth.weights.mean()
    neutral = np.array([1.0, blends[0], *np.zeros(len(rates))])

    def read(point: Floats) -> Correction:
        return Correction(rates, point[2:], float(point[0]), float(point[1]))

    def loss(point: Floats) -> tuple[float, Floats]:
        correction, away = read(point), point - neutral
        blended, fitted = correction.blended(outputs), correction.of(outputs)
        errors = weights[:, None] * (fitted - actual)
        by_blend = correction.slope * (errors * (rates - outputs) / blended).sum() if blends[0] < blends[1] else 0.0
        gradient = np.array([(errors * np.log(blended)).sum(), by_blend, *errors.sum(axis=0)])
        surprise = -(weights * np.log(np.maximum((fitted * actual).sum(axis=1), 1e-300))).sum()
        return surprise + PRIOR_ROWS * (away**2).sum() / 2, gradient + PRIOR_ROWS * away

    return read(minimize(loss, neutral, jac=True, bounds=[slopes, blends, *[OFFSETS] * len(rates)]).x)


def corrected(model: Model, correction: Correction) -> Model:
    if model.link == "softmax":
        shifts = [correction.offsets / model.tree_weights[0], *[0 * correction.offsets] * (len(model.trees) - 1)]
        trees = [_rescaled(tree, correction.slope, shift) for tree, shift in zip(model.trees, shifts, strict=True)]
        return replace(model, trees=trees)
    if len(model.trees) == 1:
        return replace(model, trees=[model.only_tree.with_values(correction.of(model.only_tree.values))])
    factors = np.exp(correction.offsets - correction.offsets.max())
    trees = [tree.with_values(correction.blended(tree.values) * factors) for tree in model.trees]
    return replace(model, trees=trees, link="normalize")


def _rescaled(tree: Tree, slope: float, shift: Floats) -> Tree:
    values, coefficients = tree.values * slope + shift, tree.arrays.coefficients.copy()
    if tree.has_formulas:  # These numbers are printed, so the product's rounding error must go.
        in_formulas = tree.nodes["n_terms"].sum()
        short = np.vectorize(lambda number: float(f"{number:.12g}"))
        values, coefficients[:in_formulas] = short(values), short(coefficients[:in_formulas] * slope)
    return replace(tree, arrays=tree.arrays._replace(values=values, coefficients=coefficients))


def in_points_for(model: Model, positive: int | None) -> Model:
    """The same probabilities, from formulas of two classes that give their points to the one that is sought."""
    if positive is None or model.schema.target.n_outputs != 2 or len(model.trees) > 1 or not model.has_formulas:
        return model
    tree = model.only_tree
    values, coefficients = tree.values.copy(), tree.arrays.coefficients.copy()
    for points in (values, coefficients[: tree.nodes["n_terms"].sum()]):
        points -= points[:, [1 - positive]]
    return replace(model, trees=[replace(tree, arrays=tree.arrays._replace(values=values, coefficients=coefficients))])


def recounted(model: Model, dataset: Dataset) -> Model:
    """For a model that was grown on other rows: all that its nodes say of their rows, from these instead."""
    x, classes, weights = for_kernel(dataset.x), dataset.y[:, 0].astype(np.int64), for_kernel(dataset.weights)
    has_shares = len(model.trees) == 1 and model.link != "softmax"
    return replace(model, trees=[_recounted(tree, x, classes, weights, has_shares) for tree in model.trees])


def _recounted(tree: Tree, x: Floats, classes: Ints, weights: Floats, has_shares: bool) -> Tree:
    nodes, terms = tree.nodes.copy(), tree.arrays.terms.copy()
    rows, totals, sums = np.zeros(len(nodes)), np.zeros(tree.values.shape), np.zeros(nodes["n_terms"].sum())
    _add_to_nodes(tree.arrays, x, classes, weights, rows, totals, sums)
    reached = totals.sum(axis=1)
    # A split needs weight below it, even where only made-up rows went.
    nodes["rows"], nodes["weight"] = rows, np.where(reached > 0, reached, 1e-12 * (nodes["weight"] > 0))
    owners = reached.repeat(nodes["n_terms"])
    np.divide(sums, owners, out=terms["centre"][: len(sums)], where=owners > 0)
    for empty in np.flatnonzero(reached == 0):
        totals[empty] = totals[tree.parents[empty]]
    shares = totals / totals.sum(axis=1, keepdims=True)
    averages = {name: of for k, of in enumerate(shares.T.copy()) if (name := AVERAGE.format(k)) in tree.statistics}
    parts = tree.arrays._replace(nodes=nodes, terms=terms, values=shares if has_shares else tree.values)
    return Tree(parts, {**tree.statistics, **averages})


@kernel
def _add_to_nodes(
    tree: TreeArrays, x: Floats, classes: Ints, weights: Floats, rows: Floats, totals: Floats, term_sums: Floats
) -> None:
    nodes, shares = np.empty(len(rows), np.int64), np.empty(len(rows))
    for row in range(len(x)):
        for i in range(visit(tree, x[row], nodes, shares)):
            node, weight = tree.nodes[nodes[i]], shares[i] * weights[row]
            rows[nodes[i]] += shares[i]
            totals[nodes[i], classes[row]] += weight
            for term in range(node["first_term"], node["first_term"] + node["n_terms"]):
                term_sums[term] += weight * term_value(tree, term, x[row])
