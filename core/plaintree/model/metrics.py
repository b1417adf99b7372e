"""The out-of-sample scores that a model keeps."""

from pydantic import BaseModel, ConfigDict, Field

from plaintree.table.features import Label


class Scores(BaseModel):
    """A score that does not apply to the task is absent. Rows count by their weights."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    accuracy: float | None = Field(default=None, description="The share of rows whose prediction was right.")
    auc: float | None = Field(
        default=None,
        description="Area under the ROC curve, averaged over the folds; for many classes, the mean of each against "
        "the rest.",
    )
    brier: float | None = Field(
        default=None,
        description="Mean squared error of the probabilities: of one class if there are two, else summed over all.",
    )
    average_precision: float | None = Field(
        default=None, description="The area under the precision-recall curve of the positive class."
    )
    precision_at_k: float | None = Field(default=None, description="The share of the `top_k` rows that are positive.")
    recall_at_k: float | None = Field(default=None, description="The share of positive rows that are in the `top_k`.")
    mean_score: float | None = Field(
        default=None, description="The mean probability of the positive class, which should be near its real rate."
    )
    mean_cost: float | None = Field(default=None, description="The cost of a prediction, where `costs` were given.")
    rmse: float | None = Field(default=None, description="Root mean squared error, in the target's units.")
    mae: float | None = Field(default=None, description="Mean absolute error, in the target's units.")
    r2: float | None = Field(default=None, description="The share of the target's variance that is explained.")


class Metrics(Scores):
    """Scores on rows that the model being scored had not seen."""

    scheme: str | None = Field(default=None, description="How the rows were held out.")
    folds: int | None = None
    rows: int | None = Field(default=None, description="How many rows were scored.")
    positive: Label | None = Field(
        default=None, description="The class that precision, recall and the mean score are of."
    )
    skill: float | None = Field(
        default=None,
        description="1 minus the squared error over that of always predicting the average: 0 is useless, 1 perfect.",
    )
    confusion: dict[str, dict[str, float]] | None = Field(default=None, description="`confusion[actual][predicted]`.")
    baseline: Scores | None = Field(default=None, description="The scores of always predicting the training average.")
    targets: dict[str, "Metrics"] | None = Field(default=None, description="With several targets, each one's scores.")
