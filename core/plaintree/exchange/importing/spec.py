"""What a caller can say about a model beyond what its file does."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from plaintree.errors import InputError
from plaintree.table.cells import counted, listed
from plaintree.table.limits import MAX_CELL_LENGTH
from plaintree.table.schema import UNNAMED_TARGET, Label

ImportFormat = Literal["plaintree", "lightgbm", "xgboost"]
_Name = Annotated[str, Field(min_length=1, max_length=MAX_CELL_LENGTH, pattern=r"^[^\x00]*$")]


class ImportSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: ImportFormat | None = Field(default=None, description="By default it is told from the file.")
    target: list[_Name] | None = Field(
        default=None, description=f"The name of what it predicts, or of each output; `{UNNAMED_TARGET}` unless given."
    )
    labels: list[Label] | None = Field(default=None, description="The classes, in the original's order: 0, 1 and on.")
    positive: Label | None = Field(
        default=None, description="The class to be found. Of two, by default the one that means yes, such as 1."
    )
    features: list[_Name] | None = Field(default=None, description="New names for all its columns, in their order.")
    categories: dict[str, list[Label]] = Field(
        default={}, description="For a column that the original takes as codes 0, 1 and on, the labels in that order."
    )
    iterations: int | None = Field(default=None, ge=1, description="For XGBoost, how many rounds of boosting to use.")
    missing: float | None = Field(
        default=None, description="For XGBoost, the number that stood for a missing value, which its file lacks."
    )

    def names(self, own: Sequence[str]) -> Sequence[str]:
        """Those of the model's columns, given the original's."""
        if self.features is not None and len(self.features) != len(own):
            given = counted(len(self.features), "name")
            raise InputError.about("features", f"`features` has {given}, and the model's columns are {listed(own)}.")
        return self.features or own
