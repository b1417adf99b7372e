"""What was measured of a model beyond its headline scores, as a model keeps it. `docs/trust.md` gives the methods."""

from pydantic import BaseModel, ConfigDict, Field

from plaintree.table.features import Label


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Estimate(Finding):
    """A measured value, with its 95% interval where the rows allow one."""

    value: float
    low: float | None = None
    high: float | None = None


class RocPoint(Finding):
    threshold: float = Field(description="Rows with at least this score count as positive.")
    false_positive_rate: float
    true_positive_rate: float


class PrecisionRecallPoint(Finding):
    threshold: float = Field(description="Rows with at least this score count as positive.")
    recall: float
    precision: float


class CalibrationPoint(Finding):
    predicted: float = Field(description="The mean score of a stretch of rows.")
    observed: Estimate = Field(description="The share of them that belong to the class.")
    rows: int


class Curves(Finding):
    """One class against the rest."""

    label: str
    rate: float = Field(description="The class's share of the rows.")
    roc: list[RocPoint]
    precision_recall: list[PrecisionRecallPoint]
    calibration: list[CalibrationPoint]


class TopK(Finding):
    """What a review of the highest scores would find. Rows that tie at the edge count in proportion."""

    k: int
    share: float = Field(description="`k` as a share of the scored rows.")
    precision: Estimate
    recall: Estimate


class ResidualPoint(Finding):
    predicted: float
    actual: float


class ResidualBin(Finding):
    low: float
    high: float
    rows: int


class Residuals(Finding):
    """Actual minus predicted."""

    mean: Estimate = Field(description="Above 0 if the model predicts too little.")
    quantiles: dict[str, float] = Field(description="Keyed by the level, such as `0.05`.")
    histogram: list[ResidualBin] = Field(description="Without the lowest and the highest 0.5%.")
    points: list[ResidualPoint] = Field(description="A sample of the rows.")


class Coverage(Finding):
    level: float = Field(description="The share of rows that the prediction interval is meant to hold.")
    covered: Estimate = Field(description="The share of held-out rows that it did hold.")
    mean_width: float


class Performance(Finding):
    """On rows that the model being scored had not seen. What does not apply to the task is empty."""

    metrics: dict[str, Estimate] = Field(default={}, description="By the names of a version's `metrics`.")
    baseline: dict[str, float] = Field(default={}, description="The same for always predicting the average.")
    confusion: dict[str, dict[str, float]] | None = Field(default=None, description="`confusion[actual][predicted]`.")
    curves: list[Curves] = Field(default=[], description="For the positive class, or else for the largest classes.")
    top_k: list[TopK] = []
    residuals: Residuals | None = None
    coverage: list[Coverage] = []


class Measurements(Performance):
    scheme: str | None = Field(default=None, description="How the rows were held out; null if none were.")
    rows: int = Field(default=0, description="How many rows were scored.")
    positive: Label | None = Field(default=None, description="The class that scores, curves and policies are about.")
    targets: dict[str, Performance] | None = Field(default=None, description="With several targets, each one's part.")


class Observation(Finding):
    of: str = Field(description="The numeric target, or the class whose share this is.")
    predicted: float
    observed: Estimate


class LeafOutcome(Finding):
    node: int = Field(description="The id of the rule's leaf in the tree's listing.")
    in_sample: bool = Field(description="True if measured on the training rows, which flatter it: no interval then.")
    rows: int = Field(description="The rows on which it was measured.")
    outcomes: list[Observation]


class ScoreStep(Finding):
    score: float
    threshold: float = Field(description="Halfway to the next score, so that no rounding moves a rule across it.")
    share: float = Field(ge=0, le=1, description="The share of rows whose score reaches the threshold.")
    recall: float = Field(ge=0, le=1, description="The share of positive rows whose score does.")


class ScoreTable(Finding):
    """How the scores of the positive class are distributed, from the highest down."""

    in_sample: bool
    rate: float = Field(ge=0, le=1, description="The share of positive rows.")
    steps: list[ScoreStep]


class Assessment(Measurements):
    leaves: list[LeafOutcome] = []
    scores: ScoreTable | None = None
