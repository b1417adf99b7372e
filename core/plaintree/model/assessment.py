"""The validation results and training counts that a model stores. `docs/trust.md` gives the methods."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from plaintree.model.reference import Reference
from plaintree.table.schema import Label

_Count = Annotated[int, Field(ge=0, lt=2**53)]
WITH_EDITS = ", with the edits applied"
"""The end of the `scheme` of a model that was edited after its folds were fitted."""
_Amount = Annotated[float, Field(ge=0, le=1e100)]
_Statistic = Annotated[
    str | None,
    Field(
        description="What the model and the baseline predict, if it is not the average.",
        examples=["median", "90% quantile"],
    ),
]
AMOUNT_LEVELS = (0.02, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)


class Record(BaseModel):
    """The base of results: immutable, with finite numbers and no unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Estimate(Record):
    """A measured value, with its 95% interval where the rows allow one."""

    value: float
    low: float | None = None
    high: float | None = None


class RocPoint(Record):
    threshold: float = Field(description="Rows with at least this score count as positive.")
    false_positive_rate: float
    true_positive_rate: float


class PrecisionRecallPoint(Record):
    threshold: float = Field(description="Rows with at least this score count as positive.")
    recall: float
    precision: float


class CalibrationPoint(Record):
    predicted: float = Field(description="The mean score of a stretch of rows.")
    observed: Estimate = Field(description="The share of them that belong to the class.")
    rows: int


class Curves(Record):
    """One class against the rest."""

    label: str
    rate: float = Field(description="The class's share of the rows.")
    roc: list[RocPoint]
    precision_recall: list[PrecisionRecallPoint]
    calibration: list[CalibrationPoint]


class TopK(Record):
    """What a review of the highest scores would find. Rows that tie at the edge count in proportion."""

    k: int
    share: float = Field(description="`k` as a share of the scored rows.")
    precision: Estimate
    recall: Estimate


class ResidualPoint(Record):
    """The means of rows with similar predictions. In a model of format 1, a single row."""

    predicted: float
    actual: float
    spread: float = Field(default=0.0, ge=0, description="The standard deviation of those rows' errors.")
    rows: int = 1


class ResidualBin(Record):
    low: float
    high: float
    rows: int


class Residuals(Record):
    """Actual minus predicted."""

    mean: Estimate = Field(description="Above 0 if the model predicts too little.")
    quantiles: dict[str, float] = Field(description="Keyed by the level, such as `0.05`.")
    histogram: list[ResidualBin] = Field(description="Without the lowest and the highest 0.5%.")
    points: list[ResidualPoint] = Field(description="The rows in groups, from the lowest prediction up.")


class Coverage(Record):
    level: float = Field(description="The share of rows that the prediction interval is meant to hold.")
    covered: Estimate = Field(description="The share of held-out rows that it did hold.")
    mean_width: float


class PointScores(Record):
    mae: float = Field(description="Mean absolute error, in the target's units.")
    rmse: float = Field(description="Root mean squared error, in the target's units.")


class ForecastScores(Record):
    rows: int
    pinball: Estimate = Field(
        description="The mean pinball loss of the quantiles 0.1, 0.5 and 0.9, in the target's units. Less is better."
    )
    baseline_pinball: float = Field(description="The same for giving every row the training targets' quantiles.")
    interval: Coverage = Field(description="The 80% interval's coverage and width.")
    prediction: PointScores = Field(description="The errors of the model's prediction.")
    median: PointScores = Field(description="Those of the forecast's median.")
    announced: PointScores | None = Field(
        default=None,
        description="For a duration: those of taking its start, such as the announced time, as right. The pinball loss "
        "of that is half its `mae`.",
    )


class LeadTimeScores(ForecastScores):
    low: float = Field(description="The time from the forecast to the duration's start, in its unit: at least this.")
    high: float = Field(description="And below this or, in the last band, at most this.")


class ForecastQuality(ForecastScores):
    by_lead_time: list[LeadTimeScores] = []


class Performance(Record):
    """On rows that the model being scored had not seen. What does not apply to the task is empty."""

    metrics: dict[str, Estimate] = Field(default={}, description="By the names of a version's `metrics`.")
    baseline: dict[str, float] = Field(default={}, description="The same for always giving the best constant.")
    confusion: dict[str, dict[str, float]] | None = Field(default=None, description="`confusion[actual][predicted]`.")
    curves: list[Curves] = Field(default=[], description="For the positive class, or else for the largest classes.")
    top_k: list[TopK] = []
    residuals: Residuals | None = None
    coverage: list[Coverage] = []


class Measurements(Performance):
    scheme: str | None = Field(default=None, description="How the rows were held out; null if none were.")
    rows: int = Field(default=0, description="How many rows were scored.")
    positive: Label | None = Field(default=None, description="The class that scores, curves and policies are about.")
    forecast: ForecastQuality | None = Field(default=None, description="For one numeric target: its quantiles' scores.")
    statistic: _Statistic = None
    targets: dict[str, Performance] | None = Field(default=None, description="With several targets, each one's part.")


class Observation(Record):
    of: str = Field(description="The numeric target, or the class whose share this is.")
    predicted: float
    observed: Estimate


class LeafOutcome(Record):
    node: int = Field(description="The id of the rule's leaf in the tree's listing.")
    in_sample: bool = Field(description="True if measured on the training rows, which flatter it: no interval then.")
    rows: int = Field(description="The rows on which it was measured.")
    outcomes: list[Observation]


class ScoreStep(Record):
    score: float
    threshold: float = Field(description="Halfway to the next score, so that no rounding moves a rule across it.")
    share: float = Field(ge=0, le=1, description="The share of rows whose score reaches the threshold.")
    recall: float = Field(ge=0, le=1, description="The share of positive rows whose score does.")


class AmountTable(Record):
    """How large the number columns are in each stretch of the scores, from the highest down."""

    ends: list[Annotated[float, Field(gt=0, le=1)]] = Field(
        min_length=1, max_length=20, description="The share of the rows at which each stretch ends."
    )
    columns: dict[str, list[list[_Amount]]] = Field(description="For each stretch, the quantiles at AMOUNT_LEVELS.")

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        shape = [len(AMOUNT_LEVELS)] * len(self.ends)
        if any(list(map(len, rows)) != shape for rows in self.columns.values()):
            raise ValueError(f"each column needs {len(AMOUNT_LEVELS)} quantiles for each stretch")
        return self


class ScoreTable(Record):
    """How the scores of the positive class are distributed, from the highest down."""

    in_sample: bool
    rate: float = Field(ge=0, le=1, description="The share of positive rows.")
    steps: list[ScoreStep]
    amounts: AmountTable | None = None


class Compared(Estimate):
    """A segment's figure, beside that of the best-treated segment that has enough rows."""

    best: bool = Field(default=False, description="Whether this is that segment.")
    ratio: Estimate | None = Field(default=None, description="This figure over that one's; null if that is 0.")


class BandOutcome(Record):
    name: str
    share: Compared | None = Field(default=None, description="Its share of the segment's rows.")
    false_alarms: Compared | None = Field(
        default=None, description="The share of rows that are not positive and get this band or a sterner one."
    )
    misses: Compared | None = Field(default=None, description="The share of positive rows that get a milder band.")


class Segment(Record):
    """One of fewer than three rows has no figures, which would give their targets away."""

    label: str = Field(examples=["31 to 40"])
    rows: int
    actual: Estimate | None = Field(
        default=None, description="The mean target, or the share of the positive class (else of right predictions)."
    )
    predicted: float | None = Field(default=None, description="What the model expects that to be.")
    bias: Estimate | None = Field(default=None, description="`predicted` minus `actual`; 0 if it is calibrated.")
    error: Compared | None = Field(default=None, description="The mean absolute error, or the share of wrong classes.")
    auc: Estimate | None = None
    bands: list[BandOutcome] = Field(default=[], description="Under a policy, from the mildest to the sternest.")


class StandIn(Record):
    feature: str = Field(description="A feature or a line that the model uses.")
    segment: str = Field(description="The segment that it tells best.")
    strength: float = Field(description="The share of the variance of being in that segment that it explains.")


class Breakdown(Record):
    column: str
    target: str
    protected: bool = False
    in_sample: bool = Field(default=False, description="True if measured on the training rows, which flatter it.")
    segments: list[Segment]
    stand_ins: list[StandIn] | None = Field(
        default=None, description="For a protected column, as found in training; the strongest first."
    )


class Assessment(Measurements):
    leaves: list[LeafOutcome] = []
    breakdowns: list[Breakdown] = []
    scores: ScoreTable | None = None


class Scores(Record):
    """A score that does not apply to the task is absent. Rows count by their weights."""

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
    pinball_loss: float | None = Field(
        default=None,
        description="The mean error, where one above the prediction counts by the quantile's level, and one below it "
        "by 1 minus that.",
    )
    poisson_deviance: float | None = Field(
        default=None, description="The mean error of a count, in which a miss counts more where few were expected."
    )
    share_below: float | None = Field(
        default=None, description="The share of rows below their prediction, which should not exceed its level."
    )
    share_above: float | None = Field(
        default=None, description="The share of rows above their prediction, which should not exceed 1 minus its level."
    )


class Metrics(Scores):
    """Scores on rows that the model being scored had not seen."""

    scheme: str | None = Field(default=None, description="How the rows were held out.")
    folds: int | None = None
    rows: int | None = Field(default=None, description="How many rows were scored.")
    positive: Label | None = Field(
        default=None, description="The class that precision, recall and the mean score are of."
    )
    statistic: _Statistic = None
    skill: float | None = Field(
        default=None,
        description="1 minus the model's loss over that of always giving the same answer: 0 is useless, 1 perfect.",
    )
    confusion: dict[str, dict[str, float]] | None = Field(default=None, description="`confusion[actual][predicted]`.")
    baseline: Scores | None = Field(
        default=None, description="The scores of always predicting the training average, or `statistic`."
    )
    targets: dict[str, "Metrics"] | None = Field(default=None, description="With several targets, each one's scores.")


class Training(Record):
    """What the training rows were like, which drift and a row's warnings are measured against."""

    rows: _Count = Field(default=0, description="0 if unknown.")
    missing: dict[str, _Count] = Field(
        default={}, description="For each feature with missing values, the rows that lacked it."
    )
    limits: dict[str, tuple[float, float]] = Field(
        default={}, description="For a number or a date, round limits well beyond its values. A date counts days."
    )
    reference: Reference | None = Field(default=None, description="The distributions that traffic is compared with.")
    protected: list[str] = Field(default=[], description="The columns that the fit was told not to use.")
    typical: dict[str, Annotated[list[float], Field(min_length=1, max_length=4)]] = Field(
        default={}, description="With a positive class: the values that a feature's reason code is measured against."
    )
