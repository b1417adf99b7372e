"""A fit's loss over HTTP: kept by retraining, and listed with the algorithms."""

import numpy as np
import pytest

from tests.service.support import fit, ok, problem, send_fit, send_predict
from tests.support import records


def delays(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, 600)
    return records(x=x, idle=rng.normal(size=600), y=10 * x + rng.uniform(0, 10, 600))


def test_a_version_keeps_its_loss_when_it_is_retrained(service):
    first = fit(service, rows=delays(0), params={"loss": "quantile", "quantile": 0.9})
    request = {"rows": delays(1), "wait": 100, "promote": True}
    second = ok(service.client.post(f"/models/{first['ref']}/retrain", json=request), 201)
    assert (second["loss"], second["quantile"], second["aliases"]) == ("quantile", 0.9, ["live"])
    assert second["metrics"]["statistic"] == "90% quantile"
    assert second["changes"]["new_rows"]["before"]["pinball_loss"]["value"] == pytest.approx(0.45, abs=0.05)
    (answer,) = ok(send_predict(service, second["ref"], [{"x": 1, "idle": 0}]))["predictions"]
    assert answer["prediction"] == pytest.approx(19, abs=0.5)


def test_an_algorithm_takes_the_losses_that_it_lists(service):
    losses = {entry["name"]: entry["losses"] for entry in ok(service.client.get("/algorithms"))["algorithms"]}
    assert losses["cart"] == ["squared", "absolute", "quantile", "poisson"]
    assert (losses["ctree"], losses["c45"]) == (["squared"], [])
    refusal = problem(send_fit(service, rows=delays(0), algorithm="ctree", loss="absolute"), 422)
    assert refusal["errors"][0]["field"] == "loss"
