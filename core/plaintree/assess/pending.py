"""Settle, by their features, which rows without an end are under way, and how long they will take."""

from dataclasses import replace

import numpy as np

from plaintree.assess.regions import score_regions
from plaintree.table.dataset import Dataset

ROUNDS = 5


def with_pending_settled(dataset: Dataset) -> Dataset:
    """Stochastic EM: learn the distribution with the last draws, then draw from it beyond what each row has lasted.

    A row that is overdue for its kind is likelier to be one that never takes place.
    """
    if not (censoring := dataset.censoring):
        return dataset
    assert dataset.rows is not None
    pending = np.flatnonzero(np.isin(dataset.rows, censoring.rows))  # A counted row is there once for each case.
    own, rng = np.searchsorted(censoring.rows, dataset.rows[pending]), np.random.default_rng(0)
    lasted, chances, never = censoring.lasted[own], censoring.chances[own], censoring.never
    calendar = [index for index, (_, part) in enumerate(dataset.schema.origins) if part in ("month", "date")]
    dataset, x, longest = replace(dataset, y=dataset.y.copy(), censoring=None), dataset.x[pending], dataset.y.max()

    n_ended = dataset.n_rows - len(pending)

    def drawn() -> Dataset:
        return dataset.subset(np.delete(np.arange(dataset.n_rows), pending[rng.random(len(pending)) >= chances]))

    for _ in range(ROUNDS):
        distributions = score_regions(drawn(), calendar).distributions(x, np.zeros(len(x)))
        to_come = (1 - never) * distributions.chances_above(lasted[:, None])[:, 0]
        chances = to_come / (to_come + never) if never else np.ones(len(x))
        never = max(0, 1 - (1 - censoring.never) * (n_ended + chances.sum()) / (n_ended + censoring.chances[own].sum()))
        levels = (rng.permutation(len(x)) + 0.5) / len(x)
        dataset.y[pending] = np.minimum(distributions._replace(after=lasted).quantiles(levels[:, None]), longest)
    return drawn()
