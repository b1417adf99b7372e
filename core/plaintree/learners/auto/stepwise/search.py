"""Growing a draft one piece at a time, and tidying it on the way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.stepwise import screens
from plaintree.learners.auto.stepwise.draft import Candidate, Draft, Problem
from plaintree.learners.auto.stepwise.polishing import polished, weakest, without_idle_splits
from plaintree.learners.auto.stepwise.scans import FOUND

SCANNED_ROWS = 30_000
"""Exact scans in one step go on until they have passed about so many rows."""
ROWS_PER_SCAN = 400
"""A scan's fixed cost, in rows."""
FEWEST_SCANS = 8
PARTNERS = 8
OPENERS = 40
"""How many features are tried for a split that opens the way for a slope."""
OPENING_PRICE = 6.0
STALE_STEPS = 4
"""The costly look for such a split is repeated after so many steps, or when its last find would win."""
NEGLIGIBLE = 1e-7
"""Of the first loss."""
SUPERSEDED = 0.3
"""A piece is dropped at once if it is left with less than this share of the newest one's gain."""
OVERSHOOT = 0.15
"""A draft grows this much past each size and is cut back, which exchanges its weakest pieces."""


class Search:
    def __init__(self, problem: Problem) -> None:
        self._draft = Draft.empty(problem)
        self._negligible = NEGLIGIBLE * self._draft.solution.loss + 1e-12
        self._surprises: dict[int, Floats] = {}
        """For each node and feature, how far the last exact scan exceeded the screen."""
        self._opening: Candidate | None = None
        self._opening_age = STALE_STEPS

    def path(self, sizes: Sequence[int]) -> Iterator[Draft]:
        """A draft of at most each of the rising sizes."""
        for size in sizes:
            if size:
                self._draft, self._opening = without_idle_splits(self._draft), None
                self._grow(size + round(OVERSHOOT * size))
                self._draft = polished(self._draft)
                while len(self._draft.pieces) > size:
                    self._draft = self._draft.dropping(weakest(self._draft)[0])
            yield self._draft

    def _grow(self, size: int) -> None:
        for _ in range(2 * (size - len(self._draft.pieces)) + 2):
            draft = self._draft
            # A split is never the last word, since it may be there only for what follows it.
            if len(draft.pieces) >= size + (bool(draft.pieces) and draft.pieces[-1].splits):
                return
            best = self._best_move()
            if best is None:
                return
            self._draft = draft = draft.adding(best.piece)
            index, worth = weakest(draft)
            if not best.piece.splits and index < len(draft.pieces) - 1 and worth < SUPERSEDED * best.net:
                self._draft = draft.dropping(index)

    def _best_move(self) -> Candidate | None:
        draft = self._draft
        nodes = draft.nodes
        screened = self._screen(nodes)
        best = self._best_piece(nodes, screened)
        self._opening_age += 1
        if draft.open_leaves and draft.pieces and not draft.pieces[-1].splits:
            bar = max(best.net if best else 0.0, self._negligible)
            if self._opening_age >= STALE_STEPS or (self._opening and self._opening.net > bar):
                self._opening, self._opening_age = self._best_opening(screened), 0
            if self._opening and self._opening.net > bar:
                best, self._opening, self._opening_age = self._opening, None, STALE_STEPS
        return best

    def _screen(self, nodes: list[int]) -> Floats:
        draft, leaves = self._draft, np.empty(self._draft.columns.shape[1], np.int64)
        for leaf in draft.leaves:
            leaves[draft.rows[leaf]] = nodes.index(leaf)
        parents = np.array([0, *(nodes.index(node // 2) for node in nodes[1:])])
        curvature, ridge = draft.solution.curvature, draft.tariff.ridge
        return screens.step_gains(draft.problem.bins, leaves, parents, curvature, draft.descent, ridge)

    def _best_piece(self, nodes: list[int], screened: Floats) -> Candidate | None:
        """The screen misses what is nearly collinear with the model, so it is corrected by what scans have shown."""
        draft, noise = self._draft, self._draft.tariff.noise
        surprises = np.array([self._surprises.get(node, np.full(screened.shape[1], 2.0)) for node in nodes]) * 1.1
        at, features = np.divmod(np.argsort(-surprises * (screened + noise), None, "stable"), screened.shape[1])
        work = np.array([len(draft.rows[node]) + ROWS_PER_SCAN for node in nodes])[at].cumsum()
        count = max(FEWEST_SCANS, int(np.searchsorted(work, SCANNED_ROWS)))
        at, features = at[:count], features[:count]
        nets, found = draft.scan(at, features)
        gains = np.maximum(found["net"] + found["price"] * noise, 0)
        surprises[at, features] = (gains + noise) / (screened[at, features] + noise)
        self._surprises = dict(zip(nodes, surprises, strict=True))
        if not (gains > self._negligible).any():
            return None
        best = np.argmax(np.where(gains > self._negligible, nets, -np.inf))
        return Candidate(float(nets[best]), draft.piece(nodes[at[best]], int(features[best]), found[best]))

    def _best_opening(self, screened: Floats) -> Candidate | None:
        """The best split for the sake of a term that would follow it, with its net gain for each of the two."""
        draft, problem, tariff = self._draft, self._draft.problem, self._draft.tariff
        ranked = [draft.pieces[at] for at in np.argsort(-draft.solution.worth[1:], kind="stable")]
        leading = list({piece.feature: piece for piece in reversed(ranked)}.values())
        leading = sorted(leading, key=ranked.index)[:PARTNERS]
        partners = np.array([piece.shape(problem.x[piece.feature]) - piece.centre for piece in leading])
        owners = np.array([piece.feature for piece in leading])
        promise = screened.max(axis=0)
        promise[[piece.feature for piece in ranked]] += promise.max()
        features = np.argsort(-promise, kind="stable")[:OPENERS]
        curvature, best = draft.solution.curvature, None
        for leaf in draft.open_leaves:
            found, rows = np.zeros(1, FOUND), draft.rows[leaf]
            feature = screens.best_opening(
                problem.bins, features, rows, curvature, draft.descent[:3], partners, owners, tariff, found
            )
            if feature >= 0 and (best is None or found["net"][0] > best[2]["net"]):
                best = leaf, feature, found[0]
        if best is None:
            return None
        net = (best[2]["net"] - OPENING_PRICE * tariff.noise) / problem.style.opening_cost
        return Candidate(net, replace(draft.piece(*best), splits=True))
