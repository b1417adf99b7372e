"""Simulated tables whose truth is known."""

import numpy as np

from tests.support import records

VALIDATED = {"validation": {"folds": 5}}


def claims(count, seed, peak=0.6):
    """The chance of fraud is `peak × x³`, so a quarter of `peak` is its rate."""
    rng = np.random.default_rng(seed)
    x = rng.random(count)
    return records(x=x, noise=rng.random(count), y=np.where(rng.random(count) < peak * x**3, "fraud", "honest"))
