"""The reliability of a classifier, after Frigau, Conversano and Mola. The formulas are ours: see `docs/analyses.md`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.assess.beta_regression import mean_and_range
from plaintree.assess.bootstrap import Refit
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


def place(confusion: Floats, costs: Floats) -> ReliabilityPoint:
    observed, predicted = confusion.sum(axis=1), confusion.sum(axis=0)
    loss = (costs * confusion).sum() / ((observed * costs.max(axis=1)).sum() or 1)
    return ReliabilityPoint(index=1 - loss, likeness=1 - np.abs(observed - predicted).sum() / (2 * observed.sum()))


def reliability(confusion: Floats, refits: Sequence[Refit], costs: Floats | None) -> Reliability:
    """`confusion` is that of the original fit."""
    costs = 1 - np.eye(len(confusion)) if costs is None else costs
    observed, always = confusion.sum(axis=1), np.zeros_like(confusion)
    always[:, (observed @ costs).argmin()] = observed
    original, constant = place(confusion, costs), place(always, costs)
    cloud = [place(refit.confusion, costs) for refit in refits if refit.confusion is not None]
    rows = np.mean([refit.tested for refit in refits])
    # Half a row's worth moves losses of 0 and 1 inside the Beta distribution's range.
    mean, low, high = mean_and_range(np.array([((1 - point.index) * rows + 0.5) / (rows + 1) for point in cloud]))
    index = Estimate(value=1 - mean, low=1 - high, high=1 - low)
    distances = [np.hypot(point.index - original.index, point.likeness - original.likeness) for point in cloud]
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
        verdict=verdict, message=message, original=original, constant=constant, refits=cloud, index=index, radius=radius
    )
