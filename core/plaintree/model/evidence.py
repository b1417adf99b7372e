"""Binds what was measured to the model that earned it, by a digest in the stored document.

The digest is no signature. It catches a document that was changed, not a person who sets out to deceive.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np

from plaintree.errors import Notice
from plaintree.model.assessment import Assessment, ScoreTable
from plaintree.model.model import SELECTION_LOSS, Model

DIGEST = "evidence_digest"
_UNBOUND = (DIGEST, "algorithm", "params", "details", "warnings")
"""They change no answer, and a user may add notes to them."""

DROPPED = Notice(
    code="evidence_dropped",
    message="This document was changed after its model was measured, so its metrics, report, prediction intervals and "
    "stated directions were dropped, and its rules' counts of rows may be wrong. Evaluate it on a labelled table. To "
    "change a model and keep it measured, edit it through Plaintree.",
)
UNCHECKED = Notice(
    code="evidence_unchecked",
    message="A document of format 1 cannot show whether it was changed after its metrics were measured. If it may have "
    "been, evaluate it on a labelled table.",
)


def digest(document: Mapping[str, Any]) -> str:
    """The same for any order of keys and any spelling of a number. Long lists may be given as arrays."""
    hashed = sha256()
    for piece in _pieces({name: value for name, value in document.items() if name not in _UNBOUND}):
        hashed.update(piece)
    return hashed.hexdigest()


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):  # JSON has null for all that is not finite, and some libraries write -0 as 0.
        yield f"a{value.size}:".encode()
        yield np.where(np.isfinite(value), value + 0.0, np.nan).astype("<f8", copy=False).tobytes()
    elif isinstance(value, Mapping):
        for key in sorted(key for key, inner in value.items() if inner is not None):
            yield from _pieces(key)
            yield from _pieces(value[key])
        yield b"}"
    elif isinstance(value, list | tuple):
        yield f"l{len(value)}:".encode()
        for inner in value:
            yield from _pieces(inner)
    elif isinstance(value, str):
        yield f"s{len(value)}:{value}".encode()
    else:
        yield f"{value if value is None or isinstance(value, bool) else (float(value) + 0.0).hex()};".encode()


def without_evidence(model: Model) -> Model:
    """The model with only what it needs to answer, and a warning if it claimed more."""
    # An empty table claims nothing, but tells a policy that the positive class is no guess.
    scores = model.assessment.scores and ScoreTable(in_sample=False, rate=0, steps=[])
    assessment = Assessment(positive=model.assessment.positive, scores=scores)
    if reference := model.training.reference:  # The columns were what they were, whatever the model now makes of them.
        reference = reference.model_copy(update={"scores": (), "rules": ()})
        model = replace(model, training=model.training.model_copy(update={"reference": reference}))
    if not (model.metrics or model.uncertainty or model.monotone or model.assessment != assessment):
        return model
    trees = [
        replace(tree, statistics={name: own for name, own in tree.statistics.items() if name == SELECTION_LOSS})
        for tree in model.trees
    ]
    claims: dict[str, Any] = {"metrics": None, "uncertainty": None, "monotone": {}, "details": {}}
    return replace(model, trees=trees, assessment=assessment, warnings=[DROPPED, *model.warnings], **claims)
