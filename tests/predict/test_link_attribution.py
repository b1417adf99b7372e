import numpy as np
import pytest
from numba import njit
from scipy.integrate import quad_vec
from scipy.special import softmax

from plaintree.predict.link_attribution import through_softmax


@njit
def attribute(baselines, parts, classes):
    starts, shares, scratch = np.empty(len(parts)), np.empty(parts.shape[:2]), np.empty((3, baselines.shape[1]))
    for row in range(len(parts)):
        starts[row] = through_softmax(baselines[row], parts[row], classes[row], scratch, shares[row])
    return starts, shares


@pytest.mark.parametrize("size", [0.001, 1], ids=["small changes", "large changes"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_shares_are_the_integral_of_the_probabilitys_gradient(n_classes, size):
    rng = np.random.default_rng(0)
    baselines, parts = rng.normal(size=(10, n_classes)), size * rng.normal(size=(10, 3, n_classes))
    classes = rng.integers(n_classes, size=10)
    starts, shares = attribute(baselines, parts, classes)

    def rates(way):
        probabilities = softmax(baselines + way * parts.sum(axis=1), axis=1)
        gradients = probabilities[range(10), classes, None] * (np.eye(n_classes)[classes] - probabilities)
        return np.einsum("rfk,rk->rf", parts, gradients)

    np.testing.assert_allclose(starts, softmax(baselines, axis=1)[range(10), classes])
    np.testing.assert_allclose(shares, quad_vec(rates, 0, 1)[0], atol=1e-9)
