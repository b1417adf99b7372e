"""A policy's decisions in words: as fields of answers, and as columns."""

from collections.abc import Set
from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.explain import wording
from plaintree.explain.answers import Columns
from plaintree.explain.reasons import NONE_UNSEEN, ValuePhrase
from plaintree.model.page import Subject
from plaintree.predict.overrides import FieldCondition, Override
from plaintree.predict.policy import Decider, Decisions
from plaintree.predict.reason_codes import NO_REASON
from plaintree.table.encode import Encoded


class DecisionWriter:
    """Make one for a `Decider` and keep it."""

    def __init__(self, decider: Decider) -> None:
        names, finder, policy = decider.names, decider.reasons, decider.policy
        self._bands, self._codes, self._overrides = names.bands, names.codes, [*names.overrides, None]
        self._parts, self._slots, self._typical = finder.parts, finder.part_slots, finder.typical
        self._phrases = {part: ValuePhrase(decider.model, Subject(part)) for part in finder.typical}
        self._override_texts = [""] * len(finder.codes) + list(map(override_text, policy.overrides))
        self._messages = [policy.wording.get(code) for code in names.codes] if policy.wording else []

    def add_to(self, answers: list[dict[str, Any]], decisions: Decisions, encoded: Encoded) -> None:
        found, overrides = decisions.reasons(), decisions.overrides
        scores, effects, bands = decisions.scores.tolist(), found.effects.tolist(), decisions.bands.tolist()
        for row, codes in enumerate(found.codes.tolist()):
            answer, reasons = answers[row], []
            answer["decision"], answer["score"] = self._bands[bands[row]], scores[row]
            if overrides:
                answer["override"] = self._overrides[overrides[row]]
            for code, effect in zip(codes, effects[row], strict=False):
                if code == NO_REASON:
                    break
                text = self._override_texts[code] or self._text(
                    self._parts[code], encoded.x[row], encoded.unseen.get(row, NONE_UNSEEN), decisions, row
                )
                reasons.append(reason := {"code": self._codes[code], "text": text, "effect": effect})
                if self._messages:
                    reason["message"] = self._messages[code]
            answer["reason_codes"] = reasons

    def _text(self, parts: list[int], x: Floats, unseen: Set[int], decisions: Decisions, row: int) -> str:
        """The parts that are reasons on their own or, if they count only together, those that are not typical."""
        if len(parts) == 1:
            return self._phrases[parts[0]].text(x, unseen)
        effects = decisions.reasons().by_slot[row].tolist()
        cited = sorted((part for part in parts if effects[self._slots[part]]), key=lambda p: -effects[self._slots[p]])
        cited = cited or [part for part in parts if self._phrases[part].number(x) not in self._typical[part]] or parts
        return " and ".join([self._phrases[part].text(x, unseen) for part in cited])

    def columns(self, decisions: Decisions) -> Columns:
        columns = {"decision": np.array(self._bands, object)[decisions.bands].tolist()}
        if decisions.overrides is not None:
            columns["override"] = [self._overrides[index] for index in decisions.overrides]
        for prefix, texts in (("reason_code", self._codes), ("reason_message", self._messages)):
            if texts is self._codes or texts:
                ranked = np.array([*texts, None], object)[decisions.reasons().codes].T.tolist()
                columns |= {f"{prefix}_{rank}": cells for rank, cells in enumerate(ranked, 1)}
        return columns


def override_text(override: Override) -> str:
    """It quotes no list, which a caller who may only predict must not learn."""
    return " and ".join(map(_condition_text, override.when))


def _condition_text(condition: FieldCondition) -> str:
    if condition.is_missing is not None:
        return f"{condition.field} is {'missing' if condition.is_missing else 'known'}"
    limits = " and ".join(f"{name.replace('_', ' ')} {wording.exact(end)}" for name, end in condition.limits.items())
    test = limits or ("listed" if condition.one_of else "not listed")
    return f"{condition.field} is {test}{' or missing' if condition.if_missing else ''}"
