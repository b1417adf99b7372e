"""Choosing a tree's size by cross-validating its pruning sequence."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.learners.pruning import Losses, Path, Trial, held_out_losses

SizeRule: TypeAlias = Annotated[
    Literal["one_standard_error", "minimum"],
    Field(description="The smallest tree within one standard error of the lowest held-out error, or that lowest."),
]
PruningFolds: TypeAlias = Annotated[int, Field(ge=2, le=100, description="The folds that choose the tree's size.")]

TABLE_ROWS = 100


def choose_size(
    path: Path, trials: Sequence[Trial], rule: SizeRule, scales: Floats, by_class: bool
) -> tuple[int, Losses | None]:
    """A position in the path. With nothing to hold out there is no evidence for any split."""
    if not trials or len(path.prices) == 1:
        return 0, None
    losses = held_out_losses(trials, path.typical_prices, scales, by_class)
    allowance = losses.standard_errors if rule == "one_standard_error" else 0
    return int(np.argmax(losses.means <= losses.means.min() + allowance + 1e-12 * losses.means[0])), losses


def pruning_table(path: Path, chosen: int, losses: Losses | None = None) -> list[dict[str, Any]]:
    """Errors are shares of the single leaf's. A long path is thinned, most of all among the large trees."""
    shown = set(range(len(path.prices)))
    if len(shown) > TABLE_ROWS:
        shown = {chosen, *(np.geomspace(1, len(shown), TABLE_ROWS).round().astype(int) - 1).tolist()}
        shown |= {int(np.argmin(losses.means))} if losses else set()
    root = path.risks[0] or 1.0
    table = []
    for i in sorted(shown):
        row = {"cp": float(path.prices[i] / root), "leaves": int(path.leaves[i]), "error": float(path.risks[i] / root)}
        if losses:
            row["held_out_error"] = float(losses.means[i] / (losses.means[0] or 1))
            row["standard_error"] = float(losses.standard_errors[i] / (losses.means[0] or 1))
        table.append(row | {"chosen": i == chosen})
    return table
