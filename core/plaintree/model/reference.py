"""The distributions that traffic is compared with, as a model's document stores them (`docs/model-format.md`)."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

LARGEST_VALUE = 1e300
QUANTILE_LEVELS = tuple(step / 20 for step in range(1, 20))

Share = Annotated[float, Field(ge=0, le=1)]
Value = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Rows = Annotated[float, Field(ge=0, lt=2**53)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Distribution(_Frozen):
    """Of one feature or score. Rows count by their weights, and every share but `missing` is of the known values."""

    rows: Rows
    """How many independent rows of equal weight would tell as much about the known values."""
    missing: Share = 0.0
    unseen: Share | None = 0.0
    """The share of all new rows whose label is expected to be new. None for months that training did not reach."""
    anchor: Value = 0.0
    """The value around which traffic is counted finely, as it is around 0."""
    edges: tuple[Value, ...] = ()
    """A value on an edge is in the bin below, and two equal edges make a bin of that one value."""
    labels: tuple[str, ...] = ()
    """For a feature with levels, those that have a bin. One more bin holds all others."""
    shares: tuple[Share, ...]
    quantiles: tuple[Value, ...] = ()
    usual: tuple[Value, Value] | None = None
    """The range of nearly all values or, for a part of the calendar, of those that time may bring."""
    outside: Share = 0.0
    """The share beyond that range or, for labels, that of the commonest one without a bin."""
    calendar: bool = False
    """Whether its values change as time passes."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.shares) != 1 + len(self.edges) + len(self.labels) or (self.edges and self.labels):
            raise ValueError("every bin needs one share")
        if len(self.quantiles) not in (0, len(QUANTILE_LEVELS)) or len(set(self.labels)) < len(self.labels):
            raise ValueError(f"there are {len(QUANTILE_LEVELS)} quantiles or none, and labels are distinct")
        if any(low > high for low, high in pairwise(self.edges)):
            raise ValueError("edges must not fall")
        return self


class ScoreDistribution(Distribution):
    mean: Value
    deviation: Annotated[Value, Field(ge=0)]
    held_out: tuple[Share, ...] | None = None
    """The shares among new rows, which an ensemble scores less boldly than its own, and which may have new labels."""

    @model_validator(mode="after")
    def _same_bins(self) -> Self:
        if self.labels or (self.held_out is not None and len(self.held_out) != len(self.shares)):
            raise ValueError("a score's bins lie between edges, and each needs one held-out share")
        return self


class Reference(_Frozen):
    rows: Rows
    """How many independent rows of equal weight would tell as much as the table."""
    features: dict[str, Distribution] = {}
    scores: tuple[ScoreDistribution, ...] = ()
    rules: tuple[Share, ...] = ()
    """For a single tree, in the order of their ids."""
