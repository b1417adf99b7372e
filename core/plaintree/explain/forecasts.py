"""Quantiles, a prediction interval and the chance of passing a value, for a numeric target."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from plaintree.errors import InputError
from plaintree.explain.extras import Extra
from plaintree.explain.wording import exact
from plaintree.model.model import Model
from plaintree.table.encode import Encoded, Encoder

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
    def wants_forecast(self) -> bool:
        return bool(self.quantiles or self.interval or self.exceeds)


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


class Forecaster(Extra):
    def __init__(self, model: Model, spec: ForecastSpec, encoder: Encoder | None = None) -> None:
        """Give a kept `forecast_encoder` to save making one for each request."""
        self._model, self._interval, self.encoder = model, spec.interval, encoder or forecast_encoder(model)
        self._levels, self._values = ({exact(of): of for of in asked or ()} for asked in (spec.quantiles, spec.exceeds))
        self.columns = {f"quantile_{key}": ["quantiles", key] for key in self._levels}
        self.columns |= {f"interval_{end}": ["interval", end] for end in ("low", "high") if spec.interval}
        self.columns |= {f"exceeds_{key}": ["exceeds", key] for key in self._values}

    def fields(self, encoded: Encoded) -> list[dict[str, Any]]:
        assert self._model.uncertainty
        found = self._model.uncertainty.distributions(encoded.x, self._model.outputs(encoded.x)[:, 0])
        columns = {
            "quantiles": {key: found.quantile(level) for key, level in self._levels.items()},
            "interval": dict(zip(("low", "high"), found.interval(self._interval), strict=True))
            if self._interval
            else {},
            "exceeds": {key: found.chance_above(value) for key, value in self._values.items()},
        }
        lists = {name: {key: of.tolist() for key, of in parts.items()} for name, parts in columns.items() if parts}
        return [
            {name: {key: cells[row] for key, cells in parts.items()} for name, parts in lists.items()}
            for row in range(len(encoded.x))
        ]
