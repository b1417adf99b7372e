"""Binds what was measured to the model that earned it, by a digest in the stored document.

The digest is no signature. It catches a document that was changed, not a person who sets out to deceive.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
import orjson

from plaintree.arrays import Floats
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
    """The same for any order of keys and any spelling of a number. The trees' lists must be given as arrays."""
    bound = {name: value for name, value in document.items() if name not in _UNBOUND}
    bound |= {name: orjson.Fragment(orjson.dumps(bound[name], _array_digest)) for name in ("trees", "uncertainty")}
    canonical = json.loads(
        orjson.dumps(bound, option=orjson.OPT_SERIALIZE_NUMPY),
        parse_int=float,
        parse_float=lambda text: float(text) + 0.0,  # Some libraries write -0.0 as 0, and some leave out nulls.
        object_hook=lambda fields: {name: value for name, value in fields.items() if value is not None},
    )
    return sha256(json.dumps(canonical, sort_keys=True).encode()).hexdigest()


def _array_digest(array: Floats) -> str:
    """JSON has null for all that is not finite."""
    return sha256(np.where(np.isfinite(array), array + 0.0, np.nan).astype("<f8").tobytes()).hexdigest()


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
