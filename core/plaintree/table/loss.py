"""The `loss` of a fit, which says what is predicted of a number: its mean, its median or another quantile."""

from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.errors import InputError
from plaintree.table.cells import counted, quoted
from plaintree.table.dataset import Dataset
from plaintree.table.schema import LossName


class LossSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    loss: LossName | None = Field(
        default=None,
        description="What to predict of a number. `squared`, the default: its mean. `absolute`: its median. "
        "`quantile`: the value that the share `quantile` of rows stays at or below. `poisson`: the mean of a count.",
    )
    quantile: float | None = Field(
        default=None, gt=0, lt=1, description="The level of the `quantile` loss, which it implies.", examples=[0.9]
    )

    @model_validator(mode="before")
    @classmethod
    def _out_of_params(cls, fields: Any) -> Any:
        """Other libraries count the loss among an algorithm's settings, so callers put it there."""
        if not (isinstance(fields, dict) and isinstance(params := fields.get("params"), dict)):
            return fields
        moved = {name: params[name] for name in LossSpec.model_fields if name in params}
        if twice := [name for name in moved if fields.get(name) is not None]:
            raise ValueError(f"`{twice[0]}` is also in `params`. Give it once, beside `target`")
        return fields | moved | {"params": {name: value for name, value in params.items() if name not in moved}}

    @model_validator(mode="after")
    def _has_one_level(self) -> Self:
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("the loss `quantile` needs its level in `quantile`, such as 0.9")
        if self.loss not in (None, "quantile") and self.quantile is not None:
            raise ValueError(f"`quantile` has no effect on the loss `{self.loss}`. Leave out one of the two")
        return self

    @property
    def chosen_loss(self) -> LossName:
        return self.loss or ("quantile" if self.quantile else "squared")

    def with_loss(self, dataset: Dataset) -> Dataset:
        """Record the loss in the dataset's target, or raise InputError if it does not suit that."""
        loss, target = self.chosen_loss, dataset.schema.target
        if loss == "squared":
            return dataset
        if target.kind != "numbers" or len(target.names) > 1:
            remedy = "Fit a model for each target." if target.kind == "numbers" else "Remove it."
            raise InputError.about("loss", f"The loss {loss} applies only to one target that is a number. {remedy}")
        dataset = dataset.judged_as(target.model_copy(update={"loss": loss, "quantile": self.quantile}))
        check_counts(dataset)
        if loss == "poisson" and not dataset.y.any():
            raise InputError.about("loss", f"{quoted(target.names[0])} is 0 in every row, so there is no rate to fit.")
        return dataset


def check_counts(dataset: Dataset) -> None:
    """Poisson's deviance is not defined for a negative number."""
    target = dataset.schema.target
    if target.loss == "poisson" and (count := np.count_nonzero(dataset.y < 0)):
        raise InputError.about(
            "loss",
            f"The loss poisson is for counts and amounts of 0 or more, and {quoted(target.names[0])} is negative in "
            f"{counted(int(count), 'row')}, down to {dataset.y.min():g}. Correct those, or fit with another loss.",
        )
