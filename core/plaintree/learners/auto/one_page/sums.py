"""Splitting one node's rows on a single feature, or on a weighted sum of a few."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Flags, Floats, Ints
from plaintree.learners.auto.one_page.lessons import Lesson
from plaintree.learners.auto.stepwise.grid import LARGEST_VALUE, SMALLEST_RANGE
from plaintree.learners.common.rounding import COEFFICIENT_DIGITS, round_significant
from plaintree.model.node import CategoricalSplit, NumericSplit, ObliqueSplit, Split, Term

MIN_ROWS = 5
# What chance alone would gain, in units of the noise.
ADDEND_PRICE, LABEL_PRICE = 2.0, 0.6
RIDGE = 1e-3
WORTH_A_DIGIT = 1.01


class ScoredSplit(NamedTuple):
    gain: float
    test: Split
    missing: int
    upper: Flags
    """For each of the node's rows, whether it takes the second branch."""

    @property
    def terms(self) -> int:
        return len(self.test.terms) if isinstance(self.test, ObliqueSplit) else 1


class NodeSplitter:
    def __init__(self, lesson: Lesson, y: Floats, rows: Ints) -> None:
        """`y` is the lesson's truth, with its outputs on one scale."""
        self._lesson, self._rows = lesson, rows
        self._is_real, self._weights = rows < lesson.dataset.n_rows, lesson.weights[rows]
        errors = y[rows] - np.average(y[rows], axis=0, weights=self._weights)
        self._pulls = errors * self._weights[:, None]
        self._noise = float(np.vdot(errors, self._pulls) / self._weights.sum())
        self._lead = self._pulls @ np.linalg.eigh(errors.T @ self._pulls)[1][:, -1]
        """The weighted errors along the direction in which the outputs vary most."""

    def splits(self, longest: int) -> list[ScoredSplit]:
        """The best split with one term, with two, and so on."""
        lesson, singles, addends = self._lesson, [], []
        if self._is_real.sum() < 2 * MIN_ROWS or not np.ptp(lesson.truth[self._rows], axis=0).any():
            return []
        for feature in lesson.features.tolist():
            values, kind = lesson.x[self._rows, feature], lesson.dataset.schema.features[feature].kind
            split = self._group(feature, values) if kind == "category" else self._cut(values, NumericSplit(feature, 0))
            if split is None:
                continue
            singles.append(split)
            if isinstance(split.test, CategoricalSplit):
                labels = [code for code, branch in split.test.branches.items() if branch != split.missing]
                if labels and split.gain > 0:
                    addends.append((Term(feature, (), labels, missing=0.0), 1.0 * (split.upper != split.missing)))
            elif kind in ("number", "whole") and _is_moderate(values):
                addends.append((Term(feature, ()), values))
        best = sorted(singles, key=lambda split: -split.gain)[:1]
        if min(longest, len(addends)) < 2:
            return best
        terms, columns = [term for term, _ in addends], np.array([values for _, values in addends])
        sums = (
            self._cut_sum([terms[at] for at in chosen], columns[chosen], slopes)
            for chosen, slopes in self._directions(columns, longest)
        )
        return best + [split for split in sums if split]

    def _group(self, feature: int, values: Floats) -> ScoredSplit | None:
        present, codes = np.unique(values, return_inverse=True)
        means = np.bincount(codes, self._lead) / (np.bincount(codes, self._weights) + 2)
        split = self._cut(means[codes], NumericSplit(feature, 0))
        if split is None:
            return None
        sides = (np.bincount(codes, split.upper) > 0).astype(int).tolist()
        branches = {int(label): side for label, side in zip(present, sides, strict=True) if not np.isnan(label)}
        gain = split.gain - LABEL_PRICE * self._noise * (len(present) - 2)
        missing = sides[-1] if np.isnan(present[-1]) else split.missing
        return ScoredSplit(gain, CategoricalSplit(feature, branches, split.gain), missing, split.upper)

    def _directions(self, columns: Floats, longest: int) -> Iterator[tuple[list[int], Floats]]:
        """Stepwise regression with exchanges. The first of the chosen columns is the weightiest."""
        centred = np.nan_to_num(columns - np.nanmean(columns, axis=1, keepdims=True))
        scales = centred.std(axis=1)
        standard = centred / scales[:, None]
        gram, pull = (standard * self._weights) @ standard.T + RIDGE * np.eye(len(scales)), standard @ self._lead

        def extended(chosen: list[int]) -> list[int]:
            solved = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen])
            unexplained = np.maximum(np.diag(gram) - (gram[chosen] * solved).sum(axis=0), RIDGE)
            gains = (pull - pull[chosen] @ solved) ** 2 / unexplained
            gains[chosen] = -1
            return [*chosen, int(np.argmax(gains))]

        chosen = [int(np.argmax(np.abs(pull)))]
        while len(chosen) < min(longest, len(scales)):
            chosen = extended(chosen)
            for _ in range(len(chosen)):
                chosen = extended(chosen[1:])
            slopes = np.linalg.solve(gram[np.ix_(chosen, chosen)], pull[chosen])
            if np.abs(slopes).min() > 1e-6 * np.abs(slopes).max():
                order = np.argsort(-np.abs(slopes), kind="stable")
                yield [chosen[at] for at in order], (slopes / scales[chosen])[order]

    def _cut_sum(self, terms: Sequence[Term], columns: Floats, slopes: Floats) -> ScoredSplit | None:
        """With two digits in each coefficient, unless a third gains much more."""
        best = None
        for digits in (COEFFICIENT_DIGITS - 1, COEFFICIENT_DIGITS):
            rounded = [round_significant(slope / slopes[0], digits) for slope in slopes]
            test = ObliqueSplit([replace(term, coefficients=[of]) for term, of in zip(terms, rounded, strict=True)], 0)
            split = self._cut(np.array(rounded) @ columns, test)
            if split and (best is None or split.gain > WORTH_A_DIGIT * best.gain):
                best = split
        if best is None:
            return None
        assert isinstance(best.test, ObliqueSplit)
        gains = [replace(term, gain=best.gain / len(terms)) for term in best.test.terms]
        net = best.gain - ADDEND_PRICE * self._noise * (len(terms) - 1)
        return best._replace(gain=net, test=replace(best.test, terms=gains))

    def _cut(self, values: Floats, test: NumericSplit | ObliqueSplit) -> ScoredSplit | None:
        """The best threshold for the test, which gives these values, and the best side for the missing ones."""
        order, n_known = np.argsort(values, kind="stable"), int(np.count_nonzero(~np.isnan(values)))
        if n_known < 2:
            return None
        below, above = values[order[: n_known - 1]], values[order[1:n_known]]
        # Two sums that differ only by the computer's rounding are equal on a calculator.
        apart = below + (1e-10 * np.abs(below) if isinstance(test, ObliqueSplit) else 0) < above
        running = [of[order].cumsum(axis=0) for of in (self._pulls, self._weights, self._is_real)]
        whole, n_real, best = running[1][-1], running[2][-1], None
        for missing in (1, 0) if n_known < len(values) else (1,):
            pulls, weights, rows = (of[: n_known - 1] + (1 - missing) * (of[-1] - of[n_known - 1]) for of in running)
            gains = (pulls**2).sum(axis=1) * whole / np.maximum(weights * (whole - weights), 1e-9 * whole**2)
            gains *= apart & (rows >= MIN_ROWS) & (n_real - rows >= MIN_ROWS)
            at = int(np.argmax(gains))
            if gains[at] > (best.gain if best else 0):
                side = missing if n_known < len(values) else int(weights[at] < whole / 2)
                found = replace(test, threshold=float(below[at] / 2 + above[at] / 2))
                if isinstance(found, NumericSplit):
                    found = replace(found, threshold=float(below[at]), gain=float(gains[at]))
                best = ScoredSplit(
                    float(gains[at]), found, side, np.where(np.isnan(values), side > 0, values > below[at])
                )
        return best


def _is_moderate(values: Floats) -> bool:
    return bool(np.nanmax(np.abs(values)) < LARGEST_VALUE and np.nanstd(values) > SMALLEST_RANGE)
