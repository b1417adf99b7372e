"""The one number per row that a node's directions are fitted to: the target, or a division of the classes in two."""

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.compiled import inner, int64, kernel
from plaintree.learners.common.columns import CATEGORY, ROW_MASK
from plaintree.learners.common.greedy.criteria import clear
from plaintree.learners.oblique.solvers import add_multiple, dot, sort_entries, standard_ranks
from plaintree.learners.oblique.state import Candidates, Features, Growth

GROUPINGS = 5
"""The four heaviest classes are each set against the rest, and then the classes are regrouped."""


PEARSON, SPEARMAN, PARTIAL = range(3)

COLLINEAR = 1e-8
"""A candidate with less of its variance left than this adds nothing to those already chosen."""


@inner
def set_response(growth: Growth, rows: Ints, turn: int) -> bool:
    """Set the candidates' response and weights. False if this turn gives no new grouping of the classes."""
    response, weights, total = growth.candidates.response, growth.candidates.weights, 0.0
    y, row_weights = growth.problem.y, growth.problem.weights
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        response[i], weights[i] = y[row, 0], row_weights[row]
        total += row_weights[row]
    for i in range(len(rows)):
        weights[i] *= len(rows) / total
    return growth.candidates.classes.shape[1] == 0 or _group_classes(growth, rows, turn)


@inner
def _group_classes(growth: Growth, rows: Ints, turn: int) -> bool:
    """The last turn groups the classes by the side towards which the best combination so far sends them."""
    totals, scores = growth.candidates.classes[0], growth.candidates.classes[1]
    response, weights = growth.candidates.response, growth.candidates.weights
    clear(totals)
    clear(scores)
    present, regroup = 0, turn == GROUPINGS - 1
    for i in range(len(rows)):
        present += totals[int64(response[i])] == 0
        totals[int64(response[i])] += weights[i]
    if regroup:
        if present < 4 or not growth.cursor[0]["combined"]:
            return False
        second = 0.0
        for i in range(len(rows)):
            scores[int64(response[i])] += weights[i] * growth.sides[rows[i]]
            second += weights[i] * growth.sides[rows[i]]
        for label in range(len(totals)):
            scores[label] -= totals[label] * second / len(rows)
    else:
        if turn >= (present if present > 2 else 1):
            return False
        heaviest = 0
        for _ in range(turn + 1):
            for label in range(len(totals)):
                heaviest = label if totals[label] > totals[heaviest] else heaviest
            totals[heaviest] = -1.0
        scores[heaviest] = 1.0
    for i in range(len(rows)):
        response[i] = 1.0 if scores[int64(response[i])] > 0 else -1.0
    return True


@inner
def standardise(values: Floats, weights: Floats) -> None:
    n, mean, squares = len(values), dot(values, weights) / len(values), 0.0
    for i in range(n):
        values[i] -= mean
        squares += weights[i] * values[i] * values[i]
    scale = np.sqrt((n - 1) / squares) if squares else 0.0
    for i in range(n):
        values[i] *= scale


@inner
def describe(candidates: Candidates, features: Features, n_drawn: int, dummies: int, rows: Ints) -> int:
    """Fill in the candidates that the drawn features give on these rows, and return how many they are.

    The response is standardised first.
    """
    n, count = len(rows), int64(0)
    standardise(candidates.response[:n], candidates.weights)
    for feature in candidates.drawn[:n_drawn]:
        x, n_codes = features.x[feature], features.n_levels[feature] + 1
        is_category, offers = features.kinds[feature] == CATEGORY, 1
        if is_category:
            offers = min(max(dummies, 1), _tally_labels(candidates, x, rows, n_codes) - 1)
        for _ in range(offers):
            values, labels, origin = candidates.values[count, :n], candidates.labels[count, :n_codes], 0.0
            if is_category:
                if dummies:
                    _best_label(candidates.tallies, n, labels)
                else:
                    _best_group(candidates.tallies, n, labels, candidates.label_room)
                for i in range(n):
                    values[i] = labels[np.uint64(x[np.uint64(rows[i])])]
            else:
                origin = x[rows[0]]
                for i in range(n):
                    values[i] = x[np.uint64(rows[i])] - origin
            candidates.features[count] = feature
            count += _admit(candidates, count, values, origin)
    return count


@inner
def _admit(candidates: Candidates, index: int, values: Floats, origin: float) -> bool:
    """Standardise a candidate, unless it is constant or too large or small to square."""
    n, weights, response = len(values), candidates.weights, candidates.response
    total = squares = products = 0.0
    for i in range(n):
        weighted = weights[i] * values[i]
        total, squares, products = total + weighted, squares + weighted * values[i], products + weighted * response[i]
    mean = total / n
    spread = np.sqrt((squares - total * mean) / (n - 1))
    if not (1e-70 < spread < 1e70 and squares - total * mean > 1e-13 * squares):
        return False
    scale = 1 / spread
    for i in range(n):
        values[i] = (values[i] - mean) * scale
    candidates.means[index], candidates.spreads[index] = origin + mean, spread
    candidates.correlations[index] = products * scale / (n - 1)
    return True


@inner
def _tally_labels(candidates: Candidates, x: Floats, rows: Ints, n_codes: int) -> int:
    """Return how many labels the rows have, missing counted as one."""
    tallies, present = candidates.tallies, 0
    for code in range(n_codes):
        tallies[0, code] = tallies[1, code] = 0.0
    for i in range(len(rows)):
        code = int64(x[rows[i]])
        present += tallies[0, code] == 0
        tallies[0, code] += candidates.weights[i]
        tallies[1, code] += candidates.weights[i] * candidates.response[i]
    return present


@inner
def _best_label(tallies: Floats, n: int, labels: Flags) -> None:
    """Flag the known label that correlates most, and strike it from the tallies."""
    best, best_score = 0, -1.0
    for code in range(len(labels)):
        labels[code], weight = False, tallies[0, code]
        score = tallies[1, code] ** 2 / (weight * (n - weight))
        if weight and code < len(labels) - 1 and score > best_score:
            best, best_score = code, score
    labels[best], tallies[0, best] = True, 0.0


@inner
def _best_group(tallies: Floats, n: int, labels: Flags, room: Ints) -> None:
    """Cut the labels in order of their means. The side with the missing values, or else the heavier, counts 0."""
    present, missing, order = 0, len(labels) - 1, room[0]
    for code in range(len(labels)):
        labels[code] = False
        if tallies[0, code]:
            tallies[2, present] = tallies[1, code] / tallies[0, code]
            room[2, present] = code
            present += 1
    sort_entries(tallies[2, :present], order, room[1])
    weight = total = best_score = 0.0
    cut, flag_low = 0, False
    for at in range(present - 1):
        code = room[2, order[at] & ROW_MASK]
        weight, total = weight + tallies[0, code], total + tallies[1, code]
        score = total * total / (weight * (n - weight))
        if score > best_score:
            best_score, cut, flag_low = score, at + 1, weight < n / 2
    for at in range(present):
        if room[2, order[at] & ROW_MASK] == missing:
            flag_low = at >= cut
    for at in range(present):
        labels[room[2, order[at] & ROW_MASK]] = (at < cut) == flag_low


@kernel
def choose(values: Floats, response: Floats, weights: Floats, correlations: Floats, measure: int, chosen: Ints) -> int:
    """Fill `chosen` with the candidates that correlate most, as far as there are any. Return how many.

    A partial correlation is what is left once those already chosen are accounted for. It comes from a Cholesky factor
    of the candidates' correlations, which grows by a row with each choice.
    """
    count, n, wanted = len(correlations), len(response), len(chosen)
    factor, by_row = np.empty((wanted + 1, count)), np.empty((2, n))
    variances = factor[wanted]
    if measure == SPEARMAN:
        room = np.empty((2, n), np.int64)
        standard_ranks(response, weights, room[0], room[1], by_row[0])
        for i in range(n):
            by_row[0, i] *= weights[i]
        for j in range(count):
            standard_ranks(values[j, :n], weights, room[0], room[1], by_row[1])
            correlations[j] = dot(by_row[0], by_row[1])
    for j in range(count):
        variances[j] = 1.0
    for turn in range(wanted):
        best, best_score = int64(-1), -1.0
        for j in range(count):
            score = correlations[j] ** 2 / variances[j]
            if variances[j] > COLLINEAR and score > best_score + 1e-12:
                best, best_score = j, score
        if best < 0:
            return turn
        chosen[turn] = best
        if measure == PARTIAL and turn + 1 < wanted:
            own, root, weighted, picked = factor[turn], np.sqrt(variances[best]), by_row[0], values[best]
            for i in range(n):
                weighted[i] = weights[i] * picked[i]
            for j in range(count):
                own[j] = dot(weighted, values[j]) / (n - 1)
            for earlier in range(turn):
                add_multiple(own, -factor[earlier, best], factor[earlier])
            explained = correlations[best] / root
            for j in range(count):
                own[j] /= root
                correlations[j] -= own[j] * explained
                variances[j] -= own[j] * own[j]
        variances[best] = 0.0
    return wanted
