"""What an export needs to give quantiles: the trees that find a row's region, and each region's constants."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from plaintree.errors import InputError
from plaintree.explain.wording import exact
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.model.uncertainty import Distributions, Uncertainty
from plaintree.predict.forecasts import ForecastSpec, require_uncertainty


class ExportedQuantiles(NamedTuple):
    keys: list[str]
    """Each level as text."""
    uncertainty: Uncertainty
    regions: Tree
    """The uncertainty's tree, whose values are these quantiles before a shift by the prediction and the floor."""

    @property
    def n_scores(self) -> int:
        return self.uncertainty.scorers[0].values.shape[1] if self.uncertainty.scorers else 0


def exported_quantiles(model: Model, levels: Sequence[float]) -> ExportedQuantiles | None:
    """None if there are no levels."""
    try:
        levels = list(dict.fromkeys(ForecastSpec.model_validate({"quantiles": levels}).levels))
    except ValidationError as error:
        raise InputError.from_validation(error.errors(include_input=False)) from None
    if not levels:
        return None
    uncertainty = require_uncertainty(model)
    count, unclipped = len(uncertainty.tree.nodes), replace(uncertainty, never_negative=False)
    values = Distributions(unclipped, np.arange(count), np.zeros(count), np.full(count, -np.inf)).quantiles(levels)
    return ExportedQuantiles(list(map(exact, levels)), uncertainty, uncertainty.tree.with_values(values))
