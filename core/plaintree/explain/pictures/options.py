"""The names and options of pictures. The serving process imports this, so it must not import matplotlib."""

from enum import StrEnum
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class PictureName(StrEnum):
    PAGE = "page"
    TREE = "tree"
    REGIONS = "regions"
    SPLIT = "split"
    IMPORTANCE = "importance"
    DEPENDENCE = "dependence"
    PRUNING = "pruning"
    SKILL = "skill"
    ROC = "roc"
    PRECISION_RECALL = "precision_recall"
    CALIBRATION = "calibration"
    PREDICTIONS = "predictions"
    RESIDUALS = "residuals"
    RELIABILITY = "reliability"


class PictureOptions(BaseModel):
    """An option that the picture does not have is refused."""

    model_config = ConfigDict(extra="forbid")

    depth: int | None = Field(
        default=None,
        ge=0,
        le=100,
        description="For `tree`: fold what lies deeper. By default, as many levels as stay readable.",
    )
    node: int | None = Field(
        default=None, ge=0, description="For `tree`, the node to start at; for `split`, the node whose split is drawn."
    )
    rule: int | None = Field(default=None, ge=1, description="For `tree`: highlight the path to this rule.")
    step: int | None = Field(
        default=None, ge=1, description="For `tree`, if the model narrows the classes down: which step's tree."
    )
    x: str | None = Field(
        default=None, description="For `regions` and `dependence`: the feature across. By default the most important."
    )
    y: str | None = Field(default=None, description="For `regions`: the feature upwards.")
    target: str | None = Field(default=None, description="With several targets, the one to show. By default the first.")
    width: int | None = Field(
        default=None, ge=260, le=10_000, description="For any picture: the most pixels across. Text keeps its size."
    )


class RowOptions(PictureOptions):
    row: dict[str, Any] | None = Field(default=None, description="For `tree`: highlight this record's path.")


class PictureInfo(BaseModel):
    name: PictureName
    summary: str
    options: list[str]


class PictureListing(BaseModel):
    pictures: list[PictureInfo] = Field(description="Those that this model has.")
    features: list[str] = Field(description="What `x` and `y` can be, the most important first.")
    oblique_nodes: list[int] = Field(description="The nodes that `split` can draw.")
