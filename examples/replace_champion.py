"""Replace a LightGBM model with a page, meet a broken feed, and retrain. The payments are simulated.

Start `plaintree serve`, install lightgbm, then run `python examples/replace_champion.py [URL]`.
"""

import sys
import time
from uuid import uuid4

import lightgbm
import numpy as np
import polars as pl

from plaintree.client import Client

FEATURES = ["amount", "account_days", "distance_km", "tries"]


def payments(month, count=3000):
    """Large payments from new accounts, far from home and after several tries, are the risky ones."""
    rng = np.random.default_rng(month)
    amount, account_days = rng.lognormal(4, 1, count).round(2), rng.integers(1, 2000, count)
    distance_km, tries = rng.exponential(40, count).round(), 1 + rng.poisson(0.4, count)
    risk = -7.5 + 0.8 * np.log(amount) + 2 * (account_days < 200) + distance_km / 80 + 0.7 * tries
    fraud = np.where(rng.random(count) < 1 / (1 + np.exp(-risk)), "yes", "no")
    columns = dict(zip(FEATURES, (amount, account_days, distance_km, tries), strict=True))
    return pl.DataFrame({"payment_id": [f"P-{month}-{row}" for row in range(count)], **columns, "fraud": fraud})


def serve(table):
    client.predict(name, table.drop("fraud"), policy=policy)


def print_drift(month):
    drift = client.drift(name)
    print(f"Drift in {month}: {drift.status}", *(warning.message for warning in drift.warnings), sep="\n  ")


client, name = Client(sys.argv[1] if len(sys.argv) > 1 else None), f"payments-{uuid4().hex[:6]}"
january, february, march, april, may = map(payments, range(1, 6))

# The team's own model. Rows that it has not seen give it the scores that a capacity needs, and figures for drift.
training = lightgbm.Dataset(january[FEATURES].to_numpy(), (january["fraud"] == "yes").to_numpy(), feature_name=FEATURES)
booster = lightgbm.train({"objective": "binary", "num_leaves": 8, "verbose": -1}, training, 60)
champion = client.push(
    booster, name=name, target="fraud", labels=["no", "yes"], dataset=client.create_dataset(february).id
)
policy = client.create_policy(name, [{"name": "allow"}, {"name": "review", "capacity": 0.05}])
client.set_log(name, id_field="payment_id")

# The page answers no one yet. It scores what the champion has scored.
page = client.fit(january, name=name, target="fraud")
print(client.page(page), client.compare(page, champion, february), sep="\n\n", end="\n\n")
client.promote(page, "shadow")
serve(march)
while (shadow := client.shadow(name)).rows < len(march):
    time.sleep(0.2)
print(shadow)

client.post_outcomes(name, dict(march.select("payment_id", "fraud").iter_rows()))
both = client.live_metrics(champion).against
before, after, gain = both.own["auc"], both.other["auc"], both.difference["auc"]
print(f"On March's outcomes: AUC {before.value:.3f} for the champion, {after.value:.3f} for the page.")
print(f"The page gains between {gain.low:+.3f} and {gain.high:+.3f}.")
print(f"Live now: {client.promote(page, expected=champion.version).ref}\n")
client.delete_alias(name, "shadow")

serve(april)
print_drift("April")
serve(may.head(500).with_columns(pl.col("amount") * 100))  # The feed starts to send cents.
print_drift("May")

# With the feed mended, the page learns from all the months so far.
months = [client.create_dataset(table) for table in (february, march, april, may)]
retrained = client.retrain(name, *months, datasets=[page.dataset], promote=True)
print("", retrained.changes, f"Live now: {client.version(name).ref}", sep="\n")
