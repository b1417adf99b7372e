"""Models of several kinds, for random requests to meet."""

from tests.service.support import fit, ok

ROWS = [
    {
        "months": i % 24,
        "plan": ["basic", "plus", None][i % 3],
        "seen": f"2024-03-{i % 28 + 1:02}",
        "left": "yes" if i % 24 < 9 and i % 3 else "no",
        "late": i % 24 > 15,
        "spend": i % 24 * 1.5 + i % 3,
    }
    for i in range(120)
]
MODELS = [
    ("churn", {"target": "left", "features": ["months", "plan"]}),  # which the OpenAPI document's examples send
    ("churn", {"target": "left", "params": {"max_depth": 1}}),
    ("amounts", {"target": "spend"}),
    ("flags", {"target": ["left", "late"]}),
    ("forest", {"target": "left", "algorithm": "forest", "params": {"n_trees": 5}}),
]


def stock(service):
    """Fit the models, and return the id of their table."""
    dataset = ok(service.client.post("/datasets", json={"rows": ROWS}), 201)["id"]
    for name, fields in MODELS:
        defaults = {"features": ["months", "plan", "seen"], "params": {"cp": 0.01}}
        fit(service, name, dataset=dataset, **defaults | fields)
    ok(service.client.put("/models/churn/aliases/challenger", json={"version": 2}))
    return dataset
