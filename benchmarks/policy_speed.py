"""One row over HTTP with a policy, against the same row without. Needs wrk."""

import json
from statistics import median

from benchmarks.common import print_row
from benchmarks.running import fit_file, serving, under_load
from benchmarks.serving_speed import parquet, question

ROUNDS = 7
MODELS = {"auto": {}, "boosting": {"algorithm": "boosting", "params": {"n_trees": 100}}}
BANDS = [{"name": "allow"}, {"name": "review", "capacity": 0.03}, {"name": "block", "min_score": 0.99}]
COSTS = [BANDS[0], BANDS[1] | {"cost": 5}, {"name": "block", "false_alarm_cost": 500}]
OVERRIDES = [
    {"name": "stolen", "when": [{"field": "card", "one_of": [f"c{i}" for i in range(100_000)]}], "then": "block"},
    {"name": "large", "when": [{"field": "sum", "above": 5000}], "then": "review"},
]
POLICIES = {
    "scores": {"bands": BANDS},
    "costs": {"bands": COSTS, "amount": "sum"},
    "overrides": {"bands": BANDS, "overrides": OVERRIDES},
}


def per_cpu_second(server, body):
    """Of the serving process, so that other work on the machine counts for less."""
    before = sum(server.process.cpu_times()[:2])
    answered = under_load(server.client, json.dumps(body), 16, duration=1).per_second
    return answered / (sum(server.process.cpu_times()[:2]) - before)


def main():
    with serving() as server:
        client = server.client
        for name, policy in POLICIES.items():
            client.post("/policies", json={"name": name} | policy).raise_for_status()
        print_row("Model", "Requests/s without", *(f"× with {name}" for name in POLICIES), header=True)
        for model, options in MODELS.items():
            fit_file(client, model, parquet(20_000), positive=1, validation={"folds": 0}, **options)
            asked = json.loads(question(model, 100)) | {"policy": "scores"}
            answers = client.post("/predict", json=asked).raise_for_status().json()["predictions"]
            row, _ = max(zip(asked["rows"], answers, strict=True), key=lambda pair: len(pair[1]["reason_codes"]))
            plain = {"model": model, "rows": [row | {"card": "mine", "sum": 80}]}
            bodies = [plain, *(plain | {"policy": name} for name in POLICIES)]
            rounds = [[per_cpu_second(server, body) for body in bodies] for _ in range(ROUNDS)]
            ratios = (median(rates[at] / rates[0] for rates in rounds) for at in range(1, len(bodies)))
            print_row(model, f"{median(rates[0] for rates in rounds):,.0f}", *ratios)


if __name__ == "__main__":
    main()
