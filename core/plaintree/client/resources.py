"""The service's answers as objects with typed attributes.

Each class names the fields of one schema in /openapi.json, which describes them, and a test keeps the two equal. The
service's own pydantic models are not used, because importing them would slow the command's start, and because a client
must accept fields and statuses that are newer than it is.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from plaintree.explain import summary

Json: TypeAlias = dict[str, Any]
Label: TypeAlias = bool | int | float | str
Item = TypeVar("Item")

_LONGEST_IN_REPR = 60
_field_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


class Resource:
    """A JSON object whose fields are attributes, and which `json` holds as it was sent.

    A field that the service left out is None. A field that the class does not declare is an attribute too.
    """

    def __init__(self, json: Json) -> None:
        fields = {name: _convert(json.get(name), kind) for name, kind in _field_types(type(self)).items()}
        vars(self).update(json | fields)
        self.json = json

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.json == self.json

    def __repr__(self) -> str:
        texts = {name: repr(value) for name, value in self.json.items() if value is not None}
        fields = (f"{name}={text if len(text) <= _LONGEST_IN_REPR else '...'}" for name, text in texts.items())
        return f"{type(self).__name__}({', '.join(fields)})"


def _convert(value: Any, kind: Any) -> Any:
    """Turn the objects and times in a JSON value into what the annotation `kind` says."""
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is UnionType:  # only `X | None` has a member to convert
        return _convert(value, arguments[0])
    if origin is list:
        return [_convert(item, arguments[0]) for item in value]
    if origin is dict:
        return {key: _convert(item, arguments[1]) for key, item in value.items()}
    if kind is datetime:
        return datetime.fromisoformat(value)
    return kind(value) if isinstance(kind, type) and issubclass(kind, Resource) else value


class Page(list[Item]):
    """Items of a listing, newest first. `total` also counts those outside `limit` and `offset`."""

    def __init__(self, items: Iterable[Item], json: Json) -> None:
        super().__init__(items)
        self.total: int = json["total"]
        self.json = json


class Predictions(list[Json]):
    """One plain dictionary for each row, with the answer's `id` and the versions of its `model` and `policy`."""

    def __init__(self, json: Json) -> None:
        super().__init__(json["predictions"])
        self.id: str = json["id"]
        self.model: str = json["model"]
        self.policy: str | None = json.get("policy")


class Fault(Resource):
    row: int | None
    line: int | None
    field: str | None
    message: str


class Notice(Resource):
    code: str
    message: str

    def __repr__(self) -> str:
        return f"Notice(code={self.code!r}, message={self.message!r})"


class ScoredFile(Resource):
    """What the headers of `POST /predict/file` say about the answer."""

    id: str
    model: str
    policy: str | None
    rows: int
    failed_rows: int
    unknown_label_rows: int
    warnings: list[Notice]


class Progress(Resource):
    fraction: float
    stage: str


class Size(Resource):
    trees: int
    leaves: int
    depth: int
    terms: int
    lines: int | None


class Scores(Resource):
    accuracy: float | None
    auc: float | None
    brier: float | None
    average_precision: float | None
    precision_at_k: float | None
    recall_at_k: float | None
    mean_score: float | None
    mean_cost: float | None
    rmse: float | None
    mae: float | None
    r2: float | None
    pinball_loss: float | None
    poisson_deviance: float | None
    share_below: float | None
    share_above: float | None


class Metrics(Scores):
    scheme: str | None
    folds: int | None
    rows: int | None
    positive: Label | None
    statistic: str | None
    skill: float | None
    confusion: dict[str, dict[str, float]] | None
    baseline: Scores | None
    targets: dict[str, "Metrics"] | None


class Recalibration(Resource):
    rows: int
    ids: int
    too_recent: int
    overdue: int
    strength: float
    before: list["IntervalOutcome"]
    after: list["IntervalOutcome"]
    pinball_loss_before: float
    pinball_loss_after: float
    pinball_loss_change: "Estimate"


class Changes(Resource):
    """How a version differs from its parent. Printing it gives the `summary`."""

    summary: list[str]
    lines: list[Json]
    rules: list[Json]
    added_columns: list[str]
    dropped_columns: list[str]
    parent_metrics: Metrics | None
    new_rows: Json | None
    changed_share: float | None
    mean_difference: float | None
    recalibration: Recalibration | None

    def __str__(self) -> str:
        return summary.format_changes(self.json)


class ModelVersion(Resource):
    """One version of a named model. Printing it gives its size, held-out scores and warnings."""

    ref: str
    name: str
    version: int
    status: str
    aliases: list[str]
    algorithm: str
    task: str
    target: str | list[str]
    classes: list[Label]
    positive: Label | None
    unit: str | None
    loss: str
    quantile: float | None
    protected: list[str]
    columns: list[Json]
    used_columns: list[str]
    interval_columns: list[str] | None
    params: Json
    monotone: dict[str, str]
    history: dict[str, Json]
    edits: list[str]
    size: Size | None
    metrics: Metrics
    verdict: str | None
    details: Json
    warnings: list[Notice]
    parent: str | None
    edit: Json | None
    changes: Changes | None
    dataset: str | None
    spec: Json | None
    progress: Progress
    error: Json | None
    created_at: datetime
    finished_at: datetime | None

    @property
    def pending(self) -> bool:
        return self.status in ("queued", "running")

    def __repr__(self) -> str:
        return f"<ModelVersion {self.ref}: {', '.join([self.status, *self.aliases])}>"

    def __str__(self) -> str:
        task = summary.format_task(self.algorithm, self.task, self.target, self.loss, self.quantile)
        heading = f"{self.ref} is {self.status}: {task}."
        if not self.size:
            return heading
        return summary.join_paragraphs(
            f"{heading}\n{summary.format_size(self.size.json)}",
            summary.format_scores(self.metrics.json),
            summary.format_skill_by_size(self.details, self.metrics.statistic),
            summary.format_changes(self.changes.json, self.parent) if self.changes else "",
            summary.format_warnings(self.json["warnings"]),
        )


class Alias(Resource):
    alias: str
    version: int
    ref: str
    updated_at: datetime


class MovedAlias(Alias):
    previous: int | None
    warnings: list[Notice]


class AliasChange(Resource):
    alias: str
    version: int | None
    previous: int | None
    cause: str
    changed_at: datetime


class Rule(Resource):
    id: int
    text: str
    conclusion: str | None
    step: int | None
    prediction: Label | dict[str, Label] | None
    probabilities: Json | None
    conditions: list[Json]
    missing: str | None
    support: float
    share: float
    node: int
    formula: Json | None


class RuleListing(Resource):
    """Printing it gives the rules as `plaintree rules` does."""

    rules: list[Rule]
    notes: list[str]
    parts: list[Json]
    outputs: list[str]
    link: str | None
    ranges: list[list[float]] | None

    def __str__(self) -> str:
        return summary.format_rules(self.json)


class PageListing(Resource):
    """Printing it gives the page as `plaintree page` does."""

    combine: str
    outputs: list[str]
    doubling: int | None
    range: list[float] | None
    ranges: list[list[float]] | None
    rules: list[Json]
    lines: list[Json]
    refits: int | None
    title: str
    training: str
    steps: list[str]
    outline: list[Json]
    headings: list[str]
    chances: list[Json]
    decimals: list[int]
    example: Json | None
    notes: list[str]
    text: str

    def __str__(self) -> str:
        return summary.format_page(self.json)


class Importance(Resource):
    feature: str
    importance: float


class Estimate(Resource):
    value: float
    low: float | None
    high: float | None


class Coverage(Resource):
    level: float
    covered: Estimate
    mean_width: float


class IntervalOutcome(Resource):
    level: float
    covered: Estimate
    mean_width: float
    below: float
    above: float
    pinball_loss: float
    rows: int
    ids: int


class QuantileOutcome(Resource):
    level: float
    below: float
    above: float
    pinball_loss: float
    rows: int


class ServedCoverage(Resource):
    intervals: list[IntervalOutcome]
    quantiles: list[QuantileOutcome]
    too_recent: int
    overdue: int
    slipped: bool


class Performance(Resource):
    metrics: dict[str, Estimate]
    baseline: dict[str, float]
    confusion: dict[str, dict[str, float]] | None
    curves: list[Json]
    top_k: list[Json]
    residuals: Json | None
    coverage: list[Coverage]


class _Measurements(Performance):
    scheme: str | None
    rows: int
    positive: Label | None
    forecast: Json | None
    statistic: str | None
    targets: dict[str, Performance] | None
    warnings: list[Notice]


class Report(_Measurements):
    task: str
    rules: list[Json]
    breakdowns: list[Json]
    importance: list[Importance]
    interval_columns: list[str] | None
    skill_by_size: Json | None
    line_recurrence: Json | None
    pruning: list[Json] | None
    out_of_bag: Json | None

    def __str__(self) -> str:
        return summary.format_report(self.json)


class MatchupSide(Resource):
    name: str
    algorithm: str
    size: Size
    metrics: dict[str, Estimate]
    training_rows: str


class Matchup(Resource):
    verdict: str
    conclusion: str
    rows: int
    positive: Label | None
    top_k: int | None
    model: MatchupSide
    against: MatchupSide
    differences: dict[str, Estimate]
    warnings: list[Notice]

    def __str__(self) -> str:
        return summary.format_matchup(self.json)


class PolicyVersion(Resource):
    ref: str
    name: str
    version: int
    policy: Json | None
    created_at: datetime
    retired_at: datetime | None


class BandEffect(Resource):
    name: str
    min_score: float | None
    share: float
    precision: float | None
    recall: float | None
    surcharge: float | None
    rows: int | None
    amount: float | None
    positive_amount: float | None
    cost: float | None


class OverrideEffect(Resource):
    name: str
    rows: int
    changed: int
    precision: float | None


class ReasonUse(Resource):
    code: str
    columns: list[str]
    typical: Json
    message: str | None
    rows: int | None


class PolicyPreview(Resource):
    policy: str | None
    model: str
    in_sample: bool
    rows: int | None
    bands: list[BandEffect]
    overrides: list[OverrideEffect]
    reasons: list[ReasonUse]
    cost: float | None
    cost_if_all_pass: float | None
    warnings: list[Notice]

    def __str__(self) -> str:
        return summary.format_preview(self.json)


class Dataset(Resource):
    id: str
    name: str | None
    inline: bool
    n_rows: int
    n_columns: int
    n_bytes: int
    created_at: datetime


class DatasetDetail(Dataset):
    columns: list[Json]
    preview: list[Json]
    warnings: list[Notice]


class Shift(Resource):
    rows: int
    share: float | None
    training_share: float | None
    drifted: bool


class RuleDrift(Shift):
    id: int
    text: str


class BandDrift(Shift):
    policy: str
    name: str


class DriftBin(Resource):
    text: str
    share: float | None
    training_share: float


class FeatureDrift(Resource):
    feature: str
    column: str
    rows: int
    drifted: bool
    change: str | None
    effect: float | None
    psi: float | None
    p_value: float | None
    calendar: bool
    median: float | None
    training_median: float | None
    bins: list[DriftBin]
    missing: Shift
    unseen: Shift


class ScoreDrift(Resource):
    name: str
    drifted: bool
    psi: float | None
    p_value: float | None
    mean: float | None
    training_mean: float
    bins: list[DriftBin]


class _DriftFindings(Resource):
    since: datetime
    rows: int
    drifted: bool
    features: list[FeatureDrift]
    scores: list[ScoreDrift]
    bands: list[BandDrift]
    rule_shift: float | None
    rules: list[RuleDrift]


class LatestDrift(_DriftFindings):
    pass


class DriftPeriod(Resource):
    since: datetime
    rows: int
    drifted: bool
    score_psi: float | None
    psi: dict[str, float]
    drifted_features: list[str]


class DriftReference(Resource):
    dataset: str
    weight: str | None
    group: str | None
    time: str | None
    held_out: bool
    rows: int
    set_at: datetime


class DriftReport(_DriftFindings):
    log: Json | None
    model: str
    status: str
    reference: DriftReference | None
    served: ServedCoverage | None
    latest: LatestDrift | None
    history: list[DriftPeriod]
    warnings: list[Notice]
    notes: list[str]

    def __str__(self) -> str:
        return summary.format_drift(self.json)


class ShadowReport(Resource):
    """Printing it gives the `summary`."""

    live: str
    shadow: str
    since: datetime
    summary: list[str]
    rows: int
    failed_rows: int
    decisions: list[Json]
    agreement: float | None
    mean_difference: float | None

    def __str__(self) -> str:
        return summary.format_sentences(
            f"{self.shadow} in the shadow of {self.live}:", self.summary or ["No rows yet."]
        )


class Log(Resource):
    id_field: str | None
    keep_days: float
    keep_inputs: bool
    paused: bool
    started_at: datetime


class LoggedRow(Resource):
    at: datetime
    prediction_id: str
    position: int
    row_id: str | None
    shadow: bool
    inputs: Json | None
    answer: Json
    outcome: Any


class OutcomesReceipt(Resource):
    stored: int
    withdrawn: int
    unmatched: int
    warnings: list[Notice]


class LiveComparison(Resource):
    model: str
    rows: int
    own: dict[str, Estimate]
    other: dict[str, Estimate]
    difference: dict[str, Estimate]


class LiveMetrics(_Measurements):
    model: str
    ids: int
    rows_without_outcome: int
    coverage: list[IntervalOutcome]  # type: ignore[assignment]
    served: ServedCoverage | None
    against: LiveComparison | None
    breakdowns: list[Json]

    def __str__(self) -> str:
        return summary.format_report(self.json)


class Key(Resource):
    name: str
    scopes: list[str]
    created_at: datetime
    revoked_at: datetime | None


class CreatedKey(Key):
    key: str

    def __repr__(self) -> str:
        return f"<CreatedKey {self.name}: {', '.join(self.scopes)}>"  # without the secret
