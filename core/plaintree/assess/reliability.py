"""The reliability of a classifier, after Frigau, Conversano and Mola. The formulas are ours: see `docs/analyses.md`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess.stability import Refit
from plaintree.model.assessment import Estimate, Record

TIGHT_RADIUS = 0.15


class ReliabilityPoint(Record):
    """A classifier in the unit square. (1, 1) is perfect."""

    index: float = Field(description="1 minus the cost of its predictions, as a share of the worst possible cost.")
    likeness: float = Field(description="The overlap of the predicted and the observed class distribution.")


class Reliability(Record):
    verdict: Literal["reliable", "unreliable", "no_better_than_constant"]
    message: str
    original: ReliabilityPoint = Field(description="The fit itself, on held-out rows.")
    constant: ReliabilityPoint = Field(description="The best classifier that always gives one answer.")
    refits: list[ReliabilityPoint]
    index: Estimate = Field(
        description="Of the refits, by Beta regression, with the central 95% of their distribution."
    )
    radius: float = Field(description="The distance from the original within which 95% of the refits lie.")


def reliability_point(confusion: Floats, costs: Floats) -> ReliabilityPoint:
    observed, predicted = confusion.sum(axis=1), confusion.sum(axis=0)
    loss = (costs * confusion).sum() / ((observed * costs.max(axis=1)).sum() or 1)
    return ReliabilityPoint(index=1 - loss, likeness=1 - np.abs(observed - predicted).sum() / (2 * observed.sum()))


def reliability(confusion: Floats, refits: Sequence[Refit], costs: Floats | None) -> Reliability:
    """`confusion` is that of the original fit."""
    costs = 1 - np.eye(len(confusion)) if costs is None else costs
    observed, constant_confusion = confusion.sum(axis=1), np.zeros_like(confusion)
    constant_confusion[:, (observed @ costs).argmin()] = observed
    original, constant = reliability_point(confusion, costs), reliability_point(constant_confusion, costs)
    points = [reliability_point(refit.confusion, costs) for refit in refits if refit.confusion is not None]
    rows = np.mean([refit.tested for refit in refits])
    # Smithson and Verkuilen's squeeze, since the Beta distribution excludes losses of exactly 0 and 1.
    mean, low, high = mean_and_range(np.array([((1 - point.index) * rows + 0.5) / (rows + 1) for point in points]))
    index = Estimate(value=1 - mean, low=1 - high, high=1 - low)
    distances = [np.hypot(point.index - original.index, point.likeness - original.likeness) for point in points]
    radius = float(np.quantile(distances, 0.95))
    verdict: Literal["reliable", "unreliable", "no_better_than_constant"] = "unreliable"
    if original.index <= constant.index + 1e-12:
        verdict = "no_better_than_constant"
        message = (
            "Its predicted classes cost no less than always giving the same answer. If one class is rare and matters "
            "more, state `costs`, or act on the scores through a policy."
        )
    elif 1 - high <= constant.index:
        message = "It beats always giving the same answer, but refits on slightly different rows do not always do so."
    elif radius > TIGHT_RADIUS:
        message = "Refits on slightly different rows perform quite differently from it. More rows would help."
    else:
        verdict = "reliable"
        message = "Refits on slightly different rows perform much as it does, and beat always giving the same answer."
    return Reliability(
        verdict=verdict,
        message=message,
        original=original,
        constant=constant,
        refits=points,
        index=index,
        radius=radius,
    )


class BetaFit(NamedTuple):
    coefficients: Floats
    means: Floats
    precisions: Floats
    log_likelihood: float


def beta_regression(shares: Floats, mean_design: Floats, precision_design: Floats) -> BetaFit:
    """Beta regression (Ferrari and Cribari-Neto 2004), with a logit link for the mean and a log link for precision.

    `shares` lie strictly between 0 and 1 and are not all equal. Each design matrix starts with a column of ones.
    """
    from scipy import optimize, special, stats  # Here, so that serving never imports SciPy.

    logits, n_mean = special.logit(shares), mean_design.shape[1]

    def fitted(point: Floats) -> tuple[Floats, Floats]:
        return special.expit(mean_design @ point[:n_mean]), np.exp(precision_design @ point[n_mean:])

    def loss(point: Floats) -> tuple[float, Floats]:
        means, precisions = fitted(point)
        a, b = means * precisions, (1 - means) * precisions
        residuals = logits - special.digamma(a) + special.digamma(b)
        mean_gradient = residuals * a * (1 - means)
        precision_gradient = means * residuals + np.log1p(-shares) - special.digamma(b) + special.digamma(precisions)
        gradient = np.concatenate([mean_gradient @ mean_design, precision_gradient * precisions @ precision_design])
        return -stats.beta.logpdf(shares, a, b).sum(), -gradient

    start = np.zeros(n_mean + precision_design.shape[1])
    start[0] = special.logit(mean := shares.mean())
    start[n_mean] = np.log(max(mean * (1 - mean) / shares.var() - 1, 0.1))
    best = optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-7})
    return BetaFit(best.x[:n_mean], *fitted(best.x), -best.fun)


def mean_and_range(shares: Floats) -> tuple[float, float, float]:
    """The fitted mean of shares without covariates, and the central 95% of their fitted distribution."""
    from scipy import stats

    if np.ptp(shares) < 1e-6:
        return float(shares.mean()), float(shares.min()), float(shares.max())
    fit = beta_regression(shares, ones := np.ones((len(shares), 1)), ones)
    mean, precision = fit.means[0], fit.precisions[0]
    low, high = stats.beta.interval(0.95, mean * precision, (1 - mean) * precision)
    return float(mean), float(low), float(high)
