"""A decision policy: named bands of the positive class's score, set by hand, by capacity or by costs."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, InputError
from plaintree.model.assessment import ScoreTable
from plaintree.model.model import Model
from plaintree.model.page import used_subjects
from plaintree.table.cells import quoted
from plaintree.table.encode import Encoded, Encoder
from plaintree.table.schema import Column, Schema

Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
LARGEST_COST = 1e100
MAX_REASON_CODES = 4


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
        default={}, max_length=2000, description="A code for each column. Any other's code is its name."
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
            if any(band.n_limits or not (band.cost or band.false_alarm_cost) for band in others):
                raise ValueError(
                    "by costs, each later band needs `cost` or `false_alarm_cost`, and no score or capacity"
                )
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


class BandEffect(BaseModel):
    name: str
    min_score: float | None = Field(description="The lowest score that falls in it; null if none does.")
    share: float = Field(description="Its share of the rows.")
    precision: float | None = Field(description="The share of its rows that are positive.")
    recall: float = Field(description="Its share of the positive rows.")


class Banding:
    """The scores at which a policy's bands start, for one model."""

    def __init__(self, policy: Policy, model: Model) -> None:
        self.table, self._policy = _score_table(model), policy
        if any(band.capacity for band in policy.bands):
            _require_steps(self.table, "A capacity")
        steps = [(step.score, step.threshold, step.share, step.recall) for step in self.table.steps]
        self._scores, self._thresholds, self._shares, self._recalls = np.array([(np.inf, np.inf, 0, 0), *steps]).T
        self._missed = np.array([1, *(1 - (band.catches or 1) for band in policy.bands[1:])])
        self._costs = np.array([band.cost or 0 for band in policy.bands])
        self._false_alarms = np.array([band.false_alarm_cost or 0 for band in policy.bands])
        self._floors = np.zeros(len(policy.bands))
        for index in range(len(policy.bands) - 1, 0, -1):
            band, ceiling = policy.bands[index], self._floors[index + 1 :].min(initial=np.inf)
            floor = band.min_score or 0.0
            if band.capacity:  # Rows that share a score are never parted, so a band may stay below its capacity.
                max_share = self._shares[self._scores >= ceiling].max() + band.capacity + 1e-12
                floor = self._thresholds[self._shares <= max_share].min()
            self._floors[index] = min(floor, ceiling)

    def bands(self, scores: Floats, amounts: Floats | float) -> Ints:
        """Each row's position in the policy's bands. Of two that cost the same, the milder wins."""
        if not self._policy.by_costs:
            return self._floors.searchsorted(scores, side="right") - 1
        at_stake = scores * ((self._policy.miss_cost or 0) + np.clip(amounts, 0, LARGEST_COST))
        expected = self._costs + (1 - scores[:, None]) * self._false_alarms + at_stake[:, None] * self._missed
        return np.asarray(expected.argmin(axis=1))

    def effects(self, amount: float) -> list[BandEffect]:
        chosen, grid = self.bands(self._scores[1:], amount), np.linspace(0, 1, 10_001)
        grid_bands = self.bands(grid, amount)
        effects = []
        for index, band in enumerate(self._policy.bands):
            share, recall = (np.diff(totals)[chosen == index].sum() for totals in (self._shares, self._recalls))
            taken = grid[grid_bands == index]
            lowest = (taken[0].round(4) if self._policy.by_costs else self._floors[index]) if len(taken) else None
            precision = recall * self.table.rate / share if share else None
            effects.append(
                BandEffect(name=band.name, min_score=lowest, share=share, precision=precision, recall=recall)
            )
        return effects


class DecisionNames(NamedTuple):
    bands: list[str]
    codes: list[str]
    """The reason code of each column that the model uses."""
    slots: list[list[int]]
    """For each such column, its slots in the contributions."""


class Decisions(NamedTuple):
    """A policy's result for some rows."""

    bands: Ints
    """Each row's position in `names.bands`."""
    scores: Floats
    reason_columns: Ints
    """(rows, reasons): positions in `names.codes`, from the column that raised the score most."""
    reason_effects: Floats
    """(rows, reasons): how much each did. Where it is 0, the column is no reason."""
    names: DecisionNames


class Decider:
    """Applies a policy to one model's outputs. Make one for the pair and keep it."""

    def __init__(self, model: Model, policy: Policy) -> None:
        self._policy, self._banding = policy, Banding(policy, model)
        assert model.assessment.positive is not None
        self.positive = model.schema.target.classes[0].index(model.assessment.positive)
        schema, self._amount = _with_amount(model.schema, policy.amount)
        self.encoder = Encoder(schema, [*model.used_features, *([] if self._amount is None else [self._amount])])
        # The parts of a datetime are several features of one column, and make one reason. A line of two columns
        # is a reason of its first.
        owners = [model.schema.features[subject.feature].column for subject in used_subjects(model)]
        columns = list(dict.fromkeys(owners))
        self._column_of_slot = np.array([columns.index(name) for name in owners], np.int64)
        self._names = DecisionNames(
            [band.name for band in policy.bands],
            [policy.reason_codes.get(name, name) for name in columns],
            [np.flatnonzero(self._column_of_slot == k).tolist() for k in range(len(columns))],
        )

    def require_amounts(self, encoded: Encoded) -> None:
        """Add a fault for each row that lacks the policy's amount, unless it has a fault already."""
        if self._amount is not None and (gaps := np.isnan(encoded.x[:, self._amount]).nonzero()[0].tolist()):
            rows = set(gaps) - {fault.row for fault in encoded.faults}
            message = "The policy weighs this amount, so it cannot be missing."
            encoded.add_faults([Fault(row=row, field=self._policy.amount, message=message) for row in rows])

    def decide(self, x: Floats, outputs: Floats, contributions: Floats) -> Decisions:
        """`contributions` (rows, slots) are to the probability of the positive class."""
        scores = outputs[:, self.positive]
        bands = self._banding.bands(scores, 0.0 if self._amount is None else x[:, self._amount])
        effects = np.zeros((len(x), len(self._names.codes)))
        np.add.at(effects.T, self._column_of_slot, contributions.T)
        columns = (-effects).argsort(axis=1, kind="stable")[:, :MAX_REASON_CODES]
        effects = effects[np.arange(len(x))[:, None], columns]
        return Decisions(bands, scores, columns, effects * (effects > 1e-12), self._names)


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


def preview(policy: Policy, model: Model, amount: float | None = None) -> tuple[list[BandEffect], bool]:
    """What each band would hold, and whether that was measured in sample."""
    if (amount is None) != (policy.amount is None):
        need = f"depends on each row's {policy.amount}. Give an" if amount is None else "reads no amount. Remove"
        raise InputError.about("amount", f"This policy {need} `amount`.")
    banding = Banding(policy, model)
    _require_steps(banding.table, "A preview")
    return banding.effects(amount or 0.0), banding.table.in_sample


def _require_steps(table: ScoreTable, subject: str) -> None:
    if not table.steps:
        remedy = "Import it again with labelled rows that it has not seen, as `dataset` or in the library `data`."
        raise InputError.about("policy", f"{subject} needs the spread of the scores, which this import lacks. {remedy}")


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
