"""What a model keeps of its training rows, for drift to be measured against."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from plaintree.table.dataset import Dataset

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class Training(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    rows: _Count = Field(default=0, description="0 if unknown.")
    missing: dict[str, _Count] = Field(default={}, description="For each feature with gaps, the rows that lacked it.")

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        gaps = zip(dataset.schema.features, (int(np.isnan(column).sum()) for column in dataset.x.T), strict=True)
        return cls(rows=dataset.n_rows, missing={feature.name: rows for feature, rows in gaps if rows})
