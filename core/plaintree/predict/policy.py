"""A decision policy: overrides, then named bands of the positive class's score, set by hand, capacity or costs."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.errors import Fault, InputError
from plaintree.model.assessment import ScoreTable
from plaintree.model.model import Model
from plaintree.predict.amounts import expected_rows
from plaintree.predict.overrides import MAX_ENTRIES, NO_OVERRIDE, Name, OverrideMatcher, OverrideRule
from plaintree.predict.reason_codes import NO_REASON, ReasonFinder, Reasons
from plaintree.table.cells import Headers, listed, normalize_case, quoted
from plaintree.table.encode import Encoded, Encoder, Rows
from plaintree.table.history import HistoryColumns
from plaintree.table.schema import Column, Schema

Wording = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00-\x1f]*$")]
LARGEST_COST = 1e100
MAX_ALL_ENTRIES = 5 * MAX_ENTRIES
_ROUNDS = 50


class Band(BaseModel):
    """What is done with a row. The first band, which lets a row pass, has only a name."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: Name
    min_score: float | None = Field(default=None, ge=0, le=1, description="By hand: the lowest score that it takes.")
    capacity: float | None = Field(
        default=None, gt=0, lt=1, description="By capacity: the largest share of all rows that it can take."
    )
    cost: float | None = Field(default=None, ge=0, le=LARGEST_COST, description="By costs: what it costs for any row.")
    false_alarm_cost: float | None = Field(
        default=None, ge=0, le=LARGEST_COST, description="By costs: what it costs besides, if the row is not positive."
    )
    catches: float | None = Field(
        default=None, gt=0, le=1, description="By costs: the share of a miss's cost that it prevents; 1 unless given."
    )

    @property
    def has_costs(self) -> bool:
        return (self.cost, self.false_alarm_cost, self.catches) != (None, None, None)

    @property
    def n_limits(self) -> int:
        return (self.min_score is not None) + (self.capacity is not None)


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    bands: list[Band] = Field(min_length=2, max_length=20, description="From the mildest to the sternest.")
    miss_cost: float | None = Field(
        default=None, ge=0, le=LARGEST_COST, description="By costs: what a positive row costs if it passes."
    )
    amount: Name | None = Field(
        default=None, description="By costs: a field of the row whose number is added to `miss_cost`."
    )
    reason_codes: dict[Name, Name] = Field(
        default={}, max_length=2000, description="A code for each column, which several may share; by default its name."
    )
    wording: dict[Name, Wording] = Field(
        default={}, max_length=2000, description="For each reason code, the `message` for the customer."
    )
    never_cite: list[Name] = Field(
        default=[], max_length=2000, description="Columns that must not be reasons. A model that uses one is refused."
    )
    overrides: list[OverrideRule] = Field(
        default=[], max_length=100, description="Rules that come before the score. The first that holds decides."
    )

    @property
    def by_costs(self) -> bool:
        return self.miss_cost is not None or self.amount is not None

    @model_validator(mode="after")
    def _bands_are_set_in_one_way(self) -> Self:
        first, *others = self.bands
        if len({band.name for band in self.bands}) < len(self.bands):
            raise ValueError("every band needs a name of its own")
        if first.has_costs or first.n_limits:
            raise ValueError("the first band takes the rows that no other does, so it has only a name")
        if self.by_costs:
            if not all(band.cost or band.false_alarm_cost for band in others):
                raise ValueError("by costs, each later band needs `cost` or `false_alarm_cost`")
        elif any(band.has_costs for band in others):
            raise ValueError("a band's costs need `miss_cost` or `amount` to be weighed against")
        elif any(band.n_limits != 1 for band in others):
            raise ValueError("each band after the first needs either `min_score` or `capacity`")
        scores = [band.min_score for band in others if band.min_score is not None]
        if scores != sorted(set(scores)):
            raise ValueError("`min_score` must rise from band to band")
        if sum(band.capacity or 0 for band in others) >= 1:
            raise ValueError("the capacities must add up to less than 1")
        return self

    @model_validator(mode="after")
    def _overrides_fit(self) -> Self:
        if len({override.name for override in self.overrides}) < len(self.overrides):
            raise ValueError("every override needs a name of its own")
        names = [band.name for band in self.bands]
        for override in self.overrides:
            if override.then not in names:
                raise ValueError(f"the override {quoted(override.name)} must name one of the bands {listed(names)}")
        conditions = [condition for override in self.overrides for condition in override.when]
        if sum(len(condition.entries) for condition in conditions) > MAX_ALL_ENTRIES:
            raise ValueError(f"all lists together may hold {MAX_ALL_ENTRIES:,} entries")
        if banned := never_cited([self.amount or "", *(condition.field for condition in conditions)], self.never_cite):
            raise ValueError(f"{listed(banned)} is in `never_cite`, so neither an override nor `amount` may read it")
        return self

    def overruling_bands(self, override: OverrideRule) -> list[str]:
        """Those in which a row stays if the score puts it there, although this override holds."""
        names = [band.name for band in self.bands]
        return names[names.index(override.then) + 1 :] if override.or_sterner else []


def never_cited(columns: list[str], never_cite: list[str]) -> list[str]:
    banned = set(map(normalize_case, never_cite))
    return [name for name in dict.fromkeys(columns) if normalize_case(name) in banned]


class Banding:
    """Which band a score and an amount fall in, for one model.

    By costs, a band that would pass its capacity gets a surcharge, the least that keeps it within: the Lagrange
    multiplier of that limit. So it takes the rows for which it saves the most.
    """

    def __init__(self, policy: Policy, model: Model) -> None:
        self.table, self._policy, self._by_costs = _score_table(model), policy, policy.by_costs
        bands, steps = policy.bands, self.table.steps
        if not steps and any(band.capacity for band in bands):
            raise InputError.about(
                "policy",
                "A capacity needs to know how the scores are distributed, which this model's document does not say. "
                "Set `min_score` instead, or import a model of another library again with labelled rows that it has "
                "not seen, as `dataset` or in the library `data`.",
            )
        self.expected = expected_rows(self.table, policy.amount)
        """None if the policy reads an amount that the model knows nothing about."""
        self._terms = np.zeros((5, len(bands)))
        self.floors, self.costs, self.surcharges, self.false_alarms, self.missed = self._terms
        self.floors[:] = [band.min_score or 0 for band in bands]
        self.costs[:] = [band.cost or 0 for band in bands]
        self.false_alarms[:] = [band.false_alarm_cost or 0 for band in bands]
        self.missed[:] = [1, *(1 - (band.catches or 1) for band in bands[1:])]
        points = [(step.score, step.threshold, step.share) for step in steps]
        scores, thresholds, shares = np.array([(np.inf, np.inf, 0), *points]).T
        for index in range(len(bands) - 1, 0, -1):
            ceiling = np.inf if self._by_costs else self.floors[index + 1 :].min(initial=np.inf)
            if (capacity := bands[index].capacity) and not (self._by_costs and self.expected):
                # Rows that share a score are never parted, so a band may stay below its capacity.
                max_share = shares[scores >= ceiling].max() + capacity + 1e-12
                self.floors[index] = max(self.floors[index], thresholds[shares <= max_share].min())
            self.floors[index] = min(self.floors[index], ceiling)
        self._later_floors: Floats = self.floors[1:]
        self._miss_cost = float(policy.miss_cost or 0)
        if self._by_costs and self.expected and any(band.capacity for band in bands):
            self._set_surcharges(*self.expected[:3])

    def _set_surcharges(self, scores: Floats, amounts: Floats, shares: Floats) -> None:
        """Rows that one band turns away may overfill another, so they take turns until all are within their limits."""
        costs, _ = _weigh(for_kernel(scores), amounts, self._miss_cost, self._terms)
        for _ in range(_ROUNDS):
            before = self.surcharges.copy()
            for index, band in enumerate(self._policy.bands):
                if band.capacity and shares[costs.argmin(axis=1) == index].sum() > band.capacity + 1e-12:
                    savings = np.delete(costs, index, axis=1).min(axis=1) - costs[:, index]
                    order = np.argsort(-savings)
                    refused = savings[order[shares[order].cumsum().searchsorted(band.capacity + 1e-12)]]
                    admitted = savings[savings > refused * (1 + 1e-9)]
                    surcharge = (refused + admitted.min()) / 2 if len(admitted) else 2 * refused + 1
                    self.surcharges[index] += surcharge
                    costs[:, index] += surcharge
            if (self.surcharges == before).all():
                return
        raise InputError.about(
            "policy", "Bands with capacities compete for the same rows at nearly the same cost. Join them in one."
        )

    def bands(self, scores: Floats, amounts: Floats | float) -> Ints:
        """Each row's position in the policy's bands."""
        if self._by_costs:
            own = for_kernel(amounts) if isinstance(amounts, np.ndarray) else np.full(len(scores), amounts, np.float64)
            return _weigh(for_kernel(scores), own, self._miss_cost, self._terms)[1]
        return self._later_floors.searchsorted(scores, "right")

    def shares(self) -> list[float]:
        """Each band's share of the rows that the model expects."""
        assert self.expected
        scores, amounts, shares, _ = self.expected
        return list(map(float, np.bincount(self.bands(scores, amounts), shares, len(self.floors))))


@kernel
def _weigh(scores: Floats, amounts: Floats, miss_cost: float, terms: Floats) -> tuple[Floats, Ints]:
    """Each band's expected cost (rows, bands), and the cheapest; of two that cost the same, the milder.

    The exports do the same arithmetic in the same order.
    """
    floors, fixed, surcharges, false_alarms, missed = terms[0], terms[1], terms[2], terms[3], terms[4]
    costs, chosen = np.full((len(scores), len(floors)), np.inf), np.zeros(len(scores), np.int64)
    for row, score in enumerate(scores):
        at_stake = score * (miss_cost + min(max(amounts[row], 0.0), LARGEST_COST))
        for k in range(len(floors)):
            if score >= floors[k]:
                costs[row, k] = (fixed[k] + surcharges[k]) + (1 - score) * false_alarms[k] + at_stake * missed[k]
            if costs[row, k] < costs[row, chosen[row]]:
                chosen[row] = k
    return costs, chosen


class DecisionNames(NamedTuple):
    bands: list[str]
    codes: list[str]
    """The model's reason codes, and then each override's."""
    overrides: list[str]


@dataclass(slots=True)
class Decisions:
    """A policy's result for some rows."""

    decider: "Decider"
    x: Floats
    bands: Ints
    """Each row's position in `names.bands`."""
    scores: Floats
    overrides: list[int] | None
    """Each row's position in `names.overrides`, or NO_OVERRIDE. None if the policy has none."""
    _reasons: Reasons | None = None

    @property
    def names(self) -> DecisionNames:
        return self.decider.names

    def reasons(self) -> Reasons:
        """Worked out on demand, since they run the model again. A row that an override decided has only its code."""
        if self._reasons is None:
            codes, effects, _ = self._reasons = (finder := self.decider.reasons).find(self.x, self.scores)
            for row, override in enumerate(self.overrides or ()):
                if override != NO_OVERRIDE:
                    codes[row], effects[row] = NO_REASON, 0
                    codes[row, 0] = len(finder.codes) + override
        return self._reasons


class Decider:
    """Applies a policy to one model's outputs. Make one for the pair and keep it."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self.model, self.policy, self.banding = model, policy, Banding(policy, model)
        assert model.assessment.positive is not None
        self.positive = model.schema.target.classes[0].index(model.assessment.positive)
        bands = [band.name for band in policy.bands]
        self.schema, self.amount = _with_amount(model.schema, policy.amount)
        self.matcher = OverrideMatcher(policy.overrides, bands[0], model.schema)
        weighed = [] if self.amount is None else [self.amount]
        self.features = sorted({*model.used_features, *self.matcher.features, *weighed})
        self.encoder = Encoder(self.schema, self.features)
        self.history = HistoryColumns(self.schema.histories(self.features))
        self._refuse_banned_columns()
        columns = {model.schema.features[index].column for index in model.used_features}
        headers, names = Headers(policy.reason_codes), {column.name for column in model.schema.columns}
        codes = {name: policy.reason_codes.get(headers.find(name, names) or "", name) for name in columns}
        self.reasons = ReasonFinder(model, self.positive, codes)
        self._thens = [(bands.index(override.then), override.or_sterner) for override in policy.overrides]
        self.names = DecisionNames(
            bands,
            [*self.reasons.codes, *(override.reason_code for override in policy.overrides)],
            [override.name for override in policy.overrides],
        )

    @property
    def columns(self) -> list[str]:
        """Those that a row must have."""
        fields = (entry.column.name for entry in self.matcher.inputs if entry.feature is None)
        return list(dict.fromkeys([*(column.name for column in self.schema.inputs(self.features)), *fields]))

    def _refuse_banned_columns(self) -> None:
        features = [self.schema.features[index] for index in self.features]
        own = [name for feature in features for name in (feature.column, feature.name)]
        sources = [name for history in self.history.definitions.values() for name in history.inputs]
        if banned := never_cited([*own, *self.columns, *sources], self.policy.never_cite):
            raise InputError.about(
                "policy",
                f"The policy must never cite {listed(banned)}, which would drive this model's decisions. Fit the "
                "model again with it in `ignore`.",
            )
        if protected := [name for name in self.columns if Headers(self.model.training.protected).find(name)]:
            raise InputError.about(
                "policy",
                f"This model protects {listed(protected)}, so that must not drive a decision. Use a policy whose "
                "overrides and `amount` do not read it.",
            )

    def read(self, rows: Rows, encoded: Encoded, absent_as_missing: bool) -> list[int] | None:
        """Each row's override, for `decide`. A row that lacks what the policy needs gets a fault in `encoded`."""
        if self.amount is not None and any(map(math.isnan, amounts := encoded.x[:, self.amount].tolist())):
            lacking = set(np.flatnonzero(np.isnan(amounts)).tolist()) - {fault.row for fault in encoded.faults}
            message = "The policy weighs this amount, so it cannot be missing."
            encoded.add_faults([Fault(row=row, field=self.policy.amount, message=message) for row in lacking])
        return self.matcher.match(rows, encoded, absent_as_missing) if self.policy.overrides else None

    def decide(self, x: Floats, outputs: Floats, matched: list[int] | None) -> Decisions:
        scores = outputs[:, self.positive].copy()
        bands = self.banding.bands(scores, 0.0 if self.amount is None else x[:, self.amount])
        overrides = list(matched or ())
        for row, index in enumerate(overrides):
            if index != NO_OVERRIDE:
                band, or_sterner = self._thens[index]
                if or_sterner and bands[row] > band:
                    overrides[row] = NO_OVERRIDE
                else:
                    bands[row] = band
        return Decisions(self, x, bands, scores, None if matched is None else overrides)


def _with_amount(schema: Schema, name: str | None) -> tuple[Schema, int | None]:
    """The schema that reads the amount too, and the amount's position among its features."""
    if name is None:
        return schema, None
    for index, feature in enumerate(schema.features):
        if name in (feature.column, feature.name):
            if feature.kind != "number":
                raise InputError.about("policy", f"The policy's amount {quoted(name)} is no number in this model.")
            return schema, index
    columns = (*schema.columns, Column(name=name, type="number"))
    return Schema(columns=columns, target=schema.target), len(schema.features)


def _score_table(model: Model) -> ScoreTable:
    if model.schema.target.kind != "classes":
        raise InputError.about("policy", "A policy applies only to a model of one target of classes. Remove it.")
    if model.assessment.scores is None or model.assessment.positive is None:
        detail = (
            "A policy must know which class is to be found, and this model's labels and their shares do not tell. "
            "Fit or import it again with `positive`."
        )
        raise InputError.about("policy", detail)
    return model.assessment.scores
