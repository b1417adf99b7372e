"""Quantiles, a prediction interval and the chance of passing a value, for a numeric target."""

from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from plaintree.arrays import Floats
from plaintree.errors import InputError
from plaintree.model.model import Model
from plaintree.model.uncertainty import Distributions
from plaintree.table.encode import Encoder

Level = Annotated[float, Field(ge=1e-6, le=1 - 1e-6)]


class ForecastSpec(BaseModel):
    quantiles: list[Level] | None = Field(
        default=None, max_length=100, description="For a numeric target: levels such as 0.9, whose quantiles to add."
    )
    interval: Level | None = Field(
        default=None, description="For a numeric target: add the central interval that holds this share, such as 0.8."
    )
    exceeds: list[Annotated[float, Field(ge=-1e150, le=1e150)]] | None = Field(
        default=None, max_length=100, description="For a numeric target: add the chance that it is above each of these."
    )

    @property
    def forecast(self) -> "ForecastSpec | None":
        """Itself, unless it asks for nothing."""
        return self if self.quantiles or self.interval or self.exceeds else None


class Forecast(NamedTuple):
    """Each array has one number for each row. What was not asked for is empty."""

    quantiles: dict[float, Floats]
    interval: tuple[Floats, ...]
    """The low and the high end."""
    exceeds: dict[float, Floats]
    spec: ForecastSpec
    distributions: Distributions
    """The prediction log keeps each row's region and `after`, and the levels of `spec`."""


def forecast_encoder(model: Model) -> Encoder:
    if model.uncertainty is None:
        target = model.schema.target
        remedy = "Fit it with validation, on at least 10 rows."
        if target.kind != "numbers" or len(target.names) > 1:
            remedy = "They apply to a model of one numeric target."
        raise InputError(
            f"This model has no out-of-sample residuals for `quantiles`, `interval` or `exceeds`. {remedy}"
        )
    return Encoder(model.schema, model.interval_features)


def make_forecast(model: Model, spec: ForecastSpec, x: Floats, outputs: Floats) -> Forecast:
    assert model.uncertainty
    distributions = model.uncertainty.distributions(x, outputs[:, 0])
    levels, values = spec.quantiles or (), spec.exceeds or ()
    return Forecast(
        dict(zip(levels, distributions.quantiles(levels).T, strict=True)),
        tuple(distributions.quantiles([(1 - spec.interval) / 2, (1 + spec.interval) / 2]).T) if spec.interval else (),
        dict(zip(values, distributions.chances_above(values).T, strict=True)),
        spec,
        distributions,
    )
