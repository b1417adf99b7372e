"""A policy's decision for each row, with the columns that most raised its score."""

from typing import Any

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.validation import positive_index
from plaintree.errors import Fault, InputError
from plaintree.explain.contributions import Contributions
from plaintree.explain.extras import Extra
from plaintree.explain.policy import Banding, Policy
from plaintree.explain.reasons import Statement
from plaintree.model.model import Model
from plaintree.table.cells import quoted
from plaintree.table.encode import Encoded, Encoder
from plaintree.table.schema import Column, Schema

MOST_REASONS = 4


class Decider(Extra):
    """Make one for a model and a policy, and keep it."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self._model, self._policy, self._banding = model, policy, Banding(policy, model)
        assert model.assessment.positive is not None
        self._positive = positive_index(model.assessment.positive, model.schema.target)
        self._contributions = Contributions(model)
        self._statements = [Statement(model, feature) for feature in model.used_features]
        schema, self._amount = _with_amount(model.schema, policy.amount)
        self.encoder = Encoder(schema, [*model.used_features, *([] if self._amount is None else [self._amount])])
        self.columns = {"decision": ["decision"]}
        self.columns |= {f"reason_code_{rank + 1}": ["reason_codes", rank, "code"] for rank in range(MOST_REASONS)}
        # The parts of a datetime make one reason.
        owners = [model.schema.features[feature].column for feature in model.used_features]
        self._names = list(dict.fromkeys(owners))
        self._column_of = np.array([self._names.index(owner) for owner in owners], np.int64)
        self._places_of = [np.flatnonzero(self._column_of == k).tolist() for k in range(len(self._names))]

    def faults(self, encoded: Encoded) -> list[Fault]:
        if self._amount is None:
            return encoded.faults
        bad, message = (
            {fault.row for fault in encoded.faults},
            "The policy weighs this amount, so it cannot be missing.",
        )
        lacking = [row for row in np.flatnonzero(np.isnan(encoded.x[:, self._amount])).tolist() if row not in bad]
        return [*encoded.faults, *(Fault(row=row, field=self._policy.amount, message=message) for row in lacking)]

    def fields(self, encoded: Encoded) -> list[dict[str, Any]]:
        model, x = self._model, encoded.x
        scores = model.outputs(x)[:, self._positive]
        bands = self._banding.bands(scores, 0.0 if self._amount is None else x[:, self._amount]).tolist()
        fields = [
            {"decision": self._policy.bands[band].name, "score": score}
            for band, score in zip(bands, scores.tolist(), strict=True)
        ]
        parts = self._contributions.of(x, np.full((len(x), 1), float(self._positive)))[1][:, 0]
        effects = np.zeros((len(parts), len(self._names)))
        np.add.at(effects.T, self._column_of, parts.T)
        for row, own in enumerate(effects):
            fields[row]["reason_codes"] = self._reasons(own, parts[row], x[row], encoded.unseen.get(row, set()))
        return fields

    def _reasons(self, effects: Floats, parts: Floats, row: Floats, unseen: set[int]) -> list[dict[str, Any]]:
        """`effects` are by column, and `parts` by used feature."""
        used = self._model.used_features
        return [
            {
                "code": self._policy.reason_codes.get(self._names[k], self._names[k]),
                "text": " and ".join(
                    self._statements[at].of(row.item(used[at]), unseen) for at in self._places_of[k] if parts[at] > 0
                ),
                "effect": float(effects[k]),
            }
            for k in np.argsort(-effects, kind="stable")[:MOST_REASONS].tolist()
            if effects[k] > 1e-12
        ]


def _with_amount(schema: Schema, name: str | None) -> tuple[Schema, int | None]:
    """The schema that reads the amount too, and the amount's place among its features."""
    if name is None:
        return schema, None
    for index, feature in enumerate(schema.features):
        if name in (feature.column, feature.name):
            if feature.kind != "number":
                raise InputError.about("policy", f"The policy's amount {quoted(name)} is no number in this model.")
            return schema, index
    return Schema(columns=(*schema.columns, Column(name=name, type="number")), target=schema.target), len(
        schema.features
    )
