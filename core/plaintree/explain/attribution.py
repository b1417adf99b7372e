"""Contributions as part of an answer: in full, and the main ones in words."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain.answers import outcome_writer
from plaintree.explain.contributions import Contributions
from plaintree.explain.digests import EFFECT, MAIN_EFFECTS, digest, predict_and_digest
from plaintree.explain.reasons import NOTHING, Statement
from plaintree.explain.wording import exact_each, signed_amounts, signed_percents
from plaintree.model.links import LINKS
from plaintree.model.model import Model
from plaintree.table.features import label_text


class Attribution:
    def __init__(self, model: Model, in_words: bool) -> None:
        """`in_words` gives each answer its outcome too, since that then depends on more than a leaf."""
        self._model, self._in_words, self._target = model, in_words, model.schema.target
        self._contributions = contributions = Contributions(model)
        self._used, self._outcome = np.array(model.used_features, np.int64), outcome_writer(model)
        self._names = [model.schema.features[feature].name for feature in model.used_features]
        # Keyed, since a digest gives a position as a float.
        self._statements: dict[float, Statement] = dict(enumerate(Statement(model, of) for of in model.used_features))
        self._number_openings = {slot: of.opening for slot, of in self._statements.items() if of.is_number}
        kind, names = self._target.kind, self._target.names
        self._is_numbers, self._n_outputs = kind == "numbers", self._target.n_outputs
        subjects = [[name] for name in names]
        if not self._is_numbers:
            labelled = zip(names, self._target.classes, strict=True)
            subjects = [[f"the chance that {name} is {label_text(label)}" for label in of] for name, of in labelled]
        self._openings = [[f"main effects on {subject}: " for subject in own] for own in subjects]
        """For each target and decision."""
        self._in_one_call: tuple[Any, ...] = ()
        if model.combine == "sum" and kind != "flags":
            arrays = contributions.tree_weights, self._used, model.cost_array
            self._in_one_call = *contributions.layout, *arrays, LINKS[model.link], model.has_formulas, kind == "classes"

    def complete(self, answers: list[dict[str, Any]], x: Floats, unseen: Mapping[int, Set[int]], in_full: bool) -> None:
        """`x` has the layout that `for_kernel` gives."""
        if self._in_one_call and not in_full and len(x) <= self._contributions.rows_at_once:
            self._put_in_words(answers, predict_and_digest(x, *self._in_one_call), unseen)
            return
        outputs = self._model.outputs(x)
        decisions = self._model.decide(outputs)
        baselines, parts = self._contributions.of(x, decisions if self._target.kind == "classes" else None)
        if self._target.kind == "flags":
            baselines, parts = np.where(decisions, baselines, 1 - baselines), parts * (2 * decisions[:, :, None] - 1)
        if self._in_words:
            self._put_in_words(answers, digest(x, self._used, outputs, decisions, parts), unseen)
        if in_full:
            for answer, baseline, own in zip(answers, baselines.tolist(), parts.tolist(), strict=True):
                each = [{name: size for name, size in zip(self._names, of, strict=True) if size} for of in own]
                answer |= {"baseline": self._by_target(baseline), "contributions": self._by_target(each)}

    def _by_target(self, values: Sequence[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self._target.names, values, strict=True))

    def _put_in_words(self, answers: list[dict[str, Any]], digests: Floats, unseen: Mapping[int, Set[int]]) -> None:
        first, at = self._n_outputs + len(self._openings), 0
        clauses = self._clauses(digests[:, first:].reshape(-1, EFFECT), unseen)
        for row, numbers in enumerate(digests[:, :first].tolist()):
            answer = answers[row]
            answer |= self._outcome(numbers)
            reason = answer.get("reason")
            for decision, openings in enumerate(self._openings, self._n_outputs):
                if effects := ", ".join(filter(None, clauses[at : at + MAIN_EFFECTS])):
                    opening = openings[0 if self._is_numbers else int(numbers[decision])]
                    reason = f"{reason}; {opening}{effects}" if reason else opening + effects
                at += MAIN_EFFECTS
            answer["reason"] = reason or "no feature moves the answer"

    def _clauses(self, effects: Floats, unseen: Mapping[int, Set[int]]) -> list[str]:
        """For all the rows' effects together, which spares several calls for each. An empty place has no text."""
        slots, values, sizes = effects.T.tolist()
        amounts = signed_amounts(sizes) if self._is_numbers else signed_percents(sizes)
        openings = self._number_openings
        clauses: list[str] = []
        for slot, value, size, text, amount in zip(slots, values, sizes, exact_each(values), amounts, strict=True):
            if not size:
                clauses.append("")
            elif slot in openings and text != "nan":
                clauses.append(f"{openings[slot]}{text} ({amount})")
            else:
                own_unseen = unseen.get(len(clauses) // (MAIN_EFFECTS * len(self._openings)), NOTHING)
                clauses.append(f"{self._statements[slot].of(value, own_unseen)} ({amount})")
        return clauses
