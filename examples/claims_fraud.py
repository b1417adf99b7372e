"""Decide which insurance claims to review. The claims are simulated.

Start `plaintree serve`, then run `python examples/claims_fraud.py [URL]`.
"""

import sys

import numpy as np

from plaintree.client import Client


def simulated_claims(count, seed):
    """About 4% are fraud: mostly large claims on new policies, without a police report."""
    rng = np.random.default_rng(seed)
    amount, age = rng.lognormal(7.5, 0.9, count).round(), rng.integers(1, 120, count)
    reported, earlier = rng.random(count) < 0.6, rng.poisson(0.5, count)
    log_odds = -5.4 + 2.6 * (age <= 12) + 1.6 * (amount > 4000) + 1.3 * ~reported + 0.5 * earlier
    fraud = rng.random(count) < 1 / (1 + np.exp(-log_odds))
    names = ["amount", "policy_months", "police_report", "earlier_claims", "fraud"]
    columns = [column.tolist() for column in (amount, age, reported, earlier, fraud)]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


client = Client(sys.argv[1] if len(sys.argv) > 1 else None)

# Investigators can review 3% of the claims, so the model is judged on its top 3%.
version = client.fit(simulated_claims(4000, seed=0), name="claims-example", target="fraud", positive=True, top_k=0.03)
report = client.report(version)
print(f"{version.ref}, on {report.rows:,} simulated claims ({report.scheme}):")
for name in ("auc", "average_precision", "precision_at_k", "recall_at_k"):
    metric = report.metrics[name]
    print(f"  {name}: {metric.value:.2f} ({metric.low:.2f} to {metric.high:.2f})")

later = client.evaluate(version, simulated_claims(3000, seed=1), top_k=0.03)
print(f"On later claims, {later.metrics['precision_at_k'].value:.0%} of the top 3% are fraud.")

# A missed fraud costs its amount. A review costs 150 and catches 90%. Refusing an honest claim costs 2,000.
bands = [
    {"name": "allow"},
    {"name": "review", "cost": 150, "catches": 0.9},
    {"name": "block", "false_alarm_cost": 2000},
]
codes = {"policy_months": "NEW_POLICY", "police_report": "NO_REPORT", "amount": "LARGE_CLAIM"}
policy = client.create_policy("claims-example", bands, amount="amount", reason_codes=codes)

claims = [
    {"amount": 900, "policy_months": 60, "police_report": True, "earlier_claims": 0},
    {"amount": 2500, "policy_months": 4, "police_report": False, "earlier_claims": 0},
    {"amount": 30000, "policy_months": 2, "police_report": False, "earlier_claims": 2},
]
answers = client.predict(version, claims, policy=policy)
for claim, answer in zip(claims, answers, strict=True):
    reasons = "; ".join(f"{reason['code']}: {reason['text']}" for reason in answer["reason_codes"])
    print(f"A claim of {claim['amount']:,}: {answer['decision']} (score {answer['score']:.1%}). {reasons}")
