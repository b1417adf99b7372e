"""Beta regression (Ferrari and Cribari-Neto 2004), with a logit link for the mean and a log link for the precision."""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats


class BetaFit(NamedTuple):
    coefficients: Floats
    precision_coefficients: Floats
    means: Floats
    precisions: Floats
    log_likelihood: float


def beta_regression(shares: Floats, for_mean: Floats, for_precision: Floats) -> BetaFit:
    """`shares` lie strictly between 0 and 1 and are not all equal. Each design matrix starts with a column of ones."""
    from scipy import optimize, special, stats  # Here, so that serving never imports SciPy.

    logits, split = special.logit(shares), for_mean.shape[1]

    def fitted(point: Floats) -> tuple[Floats, Floats]:
        return special.expit(for_mean @ point[:split]), np.exp(for_precision @ point[split:])

    def loss(point: Floats) -> tuple[float, Floats]:
        means, precisions = fitted(point)
        first, second = means * precisions, (1 - means) * precisions
        surplus = logits - special.digamma(first) + special.digamma(second)
        by_mean = surplus * first * (1 - means)
        by_precision = means * surplus + np.log1p(-shares) - special.digamma(second) + special.digamma(precisions)
        gradient = np.concatenate([by_mean @ for_mean, by_precision * precisions @ for_precision])
        return -stats.beta.logpdf(shares, first, second).sum(), -gradient

    start = np.zeros(split + for_precision.shape[1])
    start[0] = special.logit(mean := shares.mean())
    start[split] = np.log(max(mean * (1 - mean) / shares.var() - 1, 0.1))
    best = optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-7})
    return BetaFit(best.x[:split], best.x[split:], *fitted(best.x), -best.fun)


def mean_and_range(shares: Floats) -> tuple[float, float, float]:
    """The fitted mean of shares without covariates, and the central 95% of their fitted distribution."""
    from scipy import stats

    if np.ptp(shares) < 1e-6:
        return float(shares.mean()), float(shares.min()), float(shares.max())
    fit = beta_regression(shares, ones := np.ones((len(shares), 1)), ones)
    mean, precision = fit.means[0], fit.precisions[0]
    low, high = stats.beta.interval(0.95, mean * precision, (1 - mean) * precision)
    return float(mean), float(low), float(high)
