"""Contributions as part of an answer: in full, and the main ones in words."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain.answers import outcomes
from plaintree.explain.contributions import Contributions
from plaintree.explain.reasons import state
from plaintree.model.model import Model
from plaintree.table.features import label_text

MAIN_CONTRIBUTIONS = 3
NUMBERS_AT_ONCE = 2**22


class Attribution:
    def __init__(self, model: Model) -> None:
        self._model, self._contributions = model, Contributions(model)
        self._names = [model.schema.features[feature].name for feature in model.used_features]
        per_row = (len(self._names) + len(model.trees) + 50) * model.schema.target.n_outputs
        self._step = max(1, NUMBERS_AT_ONCE // per_row)

    def complete(
        self,
        answers: list[dict[str, Any]],
        x: Floats,
        unseen: Mapping[int, Set[int]],
        in_words: bool,
        in_full: bool,
    ) -> None:
        """`in_words` gives each answer its outcome too, since that then depends on more than a leaf."""
        for start in range(0, len(x), self._step):
            rows = x[start : start + self._step]
            outputs = self._model.outputs(rows)
            baselines, parts = self._of_predictions(rows, outputs)
            if in_words:
                main = np.argsort(-np.abs(parts), axis=2, kind="stable")[:, :, :MAIN_CONTRIBUTIONS]
                ranked = zip(main.tolist(), np.take_along_axis(parts, main, 2).tolist(), strict=True)
                for i, (outcome, (slots, sizes)) in enumerate(zip(outcomes(self._model, outputs), ranked, strict=True)):
                    answer = answers[start + i]
                    words = self._words(outcome["prediction"], slots, sizes, rows[i], unseen.get(start + i, set()))
                    reason = "; ".join(filter(None, [answer.get("reason"), words])) or "no feature moves the answer"
                    answers[start + i] = outcome | answer | outcome | {"reason": reason}
            if in_full:
                for i, (baseline, sizes) in enumerate(zip(baselines.tolist(), parts.tolist(), strict=True)):
                    each = [{name: size for name, size in zip(self._names, of, strict=True) if size} for of in sizes]
                    answers[start + i] |= {
                        "baseline": self._by_target(baseline),
                        "contributions": self._by_target(each),
                    }

    def _of_predictions(self, x: Floats, outputs: Floats) -> tuple[Floats, Floats]:
        """Baselines (rows, targets) and contributions (rows, targets, features) of the predicted number or label."""
        baselines, parts = self._contributions.of(x)
        parts, decisions = parts.transpose(0, 2, 1), self._model.decide(outputs)
        match self._model.schema.target.kind:
            case "classes":
                chosen = np.arange(len(x))[:, None], decisions.astype(np.int64)
                return baselines[chosen], parts[chosen]
            case "flags":
                return np.where(decisions, baselines, 1 - baselines), parts * (2 * decisions[:, :, None] - 1)
        return baselines, parts

    def _by_target(self, values: Sequence[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self._model.schema.target.names, values, strict=True))

    def _words(
        self, prediction: Any, slots: list[list[int]], sizes: list[list[float]], row: Floats, unseen: Set[int]
    ) -> str:
        model, target, sentences = self._model, self._model.schema.target, []
        for name, own_slots, own_sizes in zip(target.names, slots, sizes, strict=True):
            clauses = []
            for slot, size in zip(own_slots, own_sizes, strict=True):
                if abs(size) > 1e-9 * abs(own_sizes[0]):
                    feature = model.used_features[slot]
                    amount = f"{float(f'{size:.3g}'):+g}" if target.kind == "numbers" else f"{100 * size:+.1f}%"
                    clauses.append(f"{state(model, feature, row[feature], unseen)} ({amount})")
            if clauses:
                label = prediction[name] if len(target.names) > 1 else prediction
                subject = name if target.kind == "numbers" else f"the chance that {name} is {label_text(label)}"
                sentences.append(f"main effects on {subject}: {', '.join(clauses)}")
        return "; ".join(sentences)
