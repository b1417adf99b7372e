"""Contributions as part of an answer: in full, and the main ones in words."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import kernel
from plaintree.explain.answers import outcomes
from plaintree.explain.contributions import Contributions
from plaintree.explain.reasons import NOTHING, Statement
from plaintree.model.model import Model
from plaintree.table.features import label_text

MAIN_CONTRIBUTIONS = 3


class Attribution:
    def __init__(self, model: Model) -> None:
        self._model, self._contributions, self._target = model, Contributions(model), model.schema.target
        self._names = [model.schema.features[feature].name for feature in model.used_features]
        self._statements = [(feature, Statement(model, feature).of) for feature in model.used_features]
        self._is_numbers, names = self._target.kind == "numbers", self._target.names
        subjects = [[name] for name in names]
        if not self._is_numbers:
            labelled = zip(names, self._target.classes, strict=True)
            subjects = [[f"the chance that {name} is {label_text(label)}" for label in of] for name, of in labelled]
        self._openings = [[f"main effects on {subject}: " for subject in of] for of in subjects]

    def complete(
        self,
        answers: list[dict[str, Any]],
        x: Floats,
        unseen: Mapping[int, Set[int]],
        in_words: bool,
        in_full: bool,
    ) -> None:
        """`in_words` gives each answer its outcome too, since that then depends on more than a leaf."""
        outputs, decisions, baselines, parts = self._contributions.of_predictions(x)
        if self._target.kind == "flags":
            baselines, parts = np.where(decisions, baselines, 1 - baselines), parts * (2 * decisions[:, :, None] - 1)
        if in_words:
            slots, sizes = _main_contributions(parts)
            own_outcomes = outcomes(self._model, outputs, decisions)
            rows = zip(own_outcomes, decisions.tolist(), slots.tolist(), sizes.tolist(), strict=True)
            for index, (outcome, decided, own_slots, own_sizes) in enumerate(rows):
                answer = answers[index]
                path = answer.get("reason")
                words = self._words(decided, own_slots, own_sizes, x, index, unseen.get(index, NOTHING))
                answer |= outcome
                answer["reason"] = (
                    f"{path}; {words}" if path and words else path or words or "no feature moves the answer"
                )
        if in_full:
            for answer, baseline, own in zip(answers, baselines.tolist(), parts.tolist(), strict=True):
                each = [{name: size for name, size in zip(self._names, of, strict=True) if size} for of in own]
                answer |= {"baseline": self._by_target(baseline), "contributions": self._by_target(each)}

    def _by_target(self, values: Sequence[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self._target.names, values, strict=True))

    def _words(
        self,
        decided: list[float],
        slots: list[list[int]],
        sizes: list[list[float]],
        x: Floats,
        row: int,
        unseen: Set[int],
    ) -> str:
        sentences = []
        for target, openings in enumerate(self._openings):
            clauses = []
            for slot, size in zip(slots[target], sizes[target], strict=True):
                if size:
                    feature, state = self._statements[slot]
                    amount = f"{float(f'{size:.3g}'):+g}" if self._is_numbers else f"{100 * size:+.1f}%"
                    clauses.append(f"{state(x.item(row, feature), unseen)} ({amount})")
            if clauses:
                sentences.append(openings[0 if self._is_numbers else int(decided[target])] + ", ".join(clauses))
        return "; ".join(sentences)


@kernel
def _main_contributions(parts: Floats) -> tuple[Ints, Floats]:
    """From (rows, targets, features), the positions and sizes of the largest few. A size of 0 fills an empty place."""
    shape = (parts.shape[0], parts.shape[1], MAIN_CONTRIBUTIONS)
    slots, sizes = np.zeros(shape, np.int64), np.zeros(shape)
    for row in range(shape[0]):
        for target in range(shape[1]):
            best_slots, best = slots[row, target], sizes[row, target]
            for slot, size in enumerate(parts[row, target]):
                for place in range(MAIN_CONTRIBUTIONS - 1, -1, -1):
                    if abs(size) > abs(best[place]):
                        if place + 1 < MAIN_CONTRIBUTIONS:
                            best_slots[place + 1], best[place + 1] = best_slots[place], best[place]
                        best_slots[place], best[place] = slot, size
            for place in range(1, MAIN_CONTRIBUTIONS):
                best[place] *= abs(best[place]) > 1e-9 * abs(best[0])  # Less is rounding error.
    return slots, sizes
