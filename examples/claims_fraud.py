"""From a table of insurance claims to decisions that can be defended. The claims are simulated.

Start `plaintree serve`, then run `python examples/claims_fraud.py [URL]`.
"""

import sys
from datetime import datetime, timedelta

import numpy as np

from plaintree.client import Client


def simulated_claims(count):
    """Twenty a day. Fraud is mostly large claims on new policies, from a few garages, without a police report."""
    rng = np.random.default_rng(0)
    amount, months, garage = (
        rng.lognormal(7.5, 0.9, count).round(),
        rng.integers(1, 120, count),
        rng.integers(0, 60, count),
    )
    reported, online = rng.random(count) < 0.6, rng.random(count) < 0.3
    log_odds = -10 + 0.8 * np.log(amount) - 0.025 * months + 1.3 * ~reported + 0.8 * online + 2.4 * (garage < 6)
    columns = {
        "filed": [(datetime(2025, 1, 1) + timedelta(minutes=72 * i)).isoformat() for i in range(count)],
        "garage": [f"G{number}" for number in garage],
        "sex": rng.choice(["female", "male"], count).tolist(),
        "country": rng.choice(["NL", "BE", "KP"], count, p=[0.8, 0.198, 0.002]).tolist(),
        "amount": amount.tolist(),
        "policy_months": months.tolist(),
        "police_report": reported.tolist(),
        "online": online.tolist(),
        "fraud": (rng.random(count) < 1 / (1 + np.exp(-log_odds))).tolist(),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


client = Client(sys.argv[1] if len(sys.argv) > 1 else None)
claims = simulated_claims(12_000)
past, later = claims[:8000], claims[8000:]

# 1. Fit. A garage's record counts only once its claims have been investigated, which takes two weeks.
record = {"by": "garage", "time": "filed", "of": "fraud", "take": "mean", "window": 180, "known_after": 14}
version = client.fit(
    past,
    name="claims-example",
    target="fraud",
    positive=True,
    history={"garage's fraud rate": record},
    features=["amount", "policy_months", "police_report", "online", "garage's fraud rate"],
    protected=["sex"],
    validation={"holdout": 0.3},
    top_k=0.03,
)
print(client.page(version))

# 2. Review the page. Nobody should be suspected for filing online, so that line goes, and the rest is measured anew.
edited = client.edit(version, [{"action": "drop", "line": "online"}], note="Customers are asked to file online.")
for each in (version, edited):
    print(f"{each.ref}: on later claims, {each.metrics.precision_at_k:.0%} of the top 3% are fraud.")

# 3. Set the policy. A missed fraud costs its amount. A review costs 150 and catches 90%, but there is time for only 5%
# of the claims. Refusing an honest claim costs 5,000.
policy = client.create_policy(
    "claims-example",
    [
        {"name": "allow"},
        {"name": "review", "cost": 150, "catches": 0.9, "capacity": 0.05},
        {"name": "block", "false_alarm_cost": 5000},
    ],
    amount="amount",
    overrides=[{"name": "sanctions", "when": [{"field": "country", "one_of": ["KP", "IR"]}], "then": "block"}],
    reason_codes={"amount": "LARGE", "policy_months": "NEW", "police_report": "PROOF", "garage's fraud rate": "PROOF"},
    wording={
        "LARGE": "The claim is larger than most.",
        "NEW": "The policy began recently.",
        "PROOF": "We could not confirm the damage independently.",
        "sanctions": "We cannot make payments to this country.",
    },
    never_cite=["sex", "online"],
)

# 4. Try it on later claims, with their real amounts, and see whether it treats women and men alike.
print(f"\n{client.preview_policy(policy, edited, dataset=client.create_dataset(later))}\n")
[by_sex] = client.evaluate(edited, later, earlier=past, policy=policy).breakdowns
for segment in by_sex["segments"]:
    share = "{value:.1%} ({low:.1%} to {high:.1%})".format(**segment["bands"][1]["false_alarms"])
    print(f"Honest claims that are held up, {segment['label']}: {share}")

# 5. Decide new claims. Each comes with its garage's earlier ones.
usual = {"filed": "2026-08-25T09:00:00", "garage": "G30", "country": "NL", "policy_months": 80, "police_report": True}
new_claims = [
    usual | {"amount": 900},
    usual | {"amount": 9000, "policy_months": 4, "police_report": False},
    usual | {"amount": 60_000, "policy_months": 2, "police_report": False, "garage": "G1"},
    usual | {"amount": 900, "country": "kp"},
]
earlier = [claim for claim in claims if claim["garage"] in ("G1", "G30")]
for claim, answer in zip(new_claims, client.predict(edited, new_claims, earlier=earlier, policy=policy), strict=True):
    cause = f"the override {answer['override']}" if answer["override"] else f"a score of {answer['score']:.1%}"
    print(f"\nA claim of {claim['amount']:,}: {answer['decision']}, by {cause}")
    for reason in answer["reason_codes"]:
        print(f"  {reason['code']}: {reason['text']}. To the customer: {reason['message']}")
