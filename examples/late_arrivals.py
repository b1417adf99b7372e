"""Say how late a vessel will be, and how sure that is. The port calls are simulated.

Start `plaintree serve`, then run `python examples/late_arrivals.py [URL]`.
"""

import sys
from datetime import datetime, timedelta

import numpy as np

from plaintree.client import Client


def simulated_calls(count):
    """Tankers run late. Wind makes every vessel later, and much harder to predict."""
    rng = np.random.default_rng(0)
    for index in range(count):
        vessel, wind = int(rng.integers(60)), round(rng.gamma(4, 4))
        kind, announced = ["container", "bulk", "tanker"][vessel % 3], datetime(2024, 1, 1) + timedelta(hours=3 * index)
        delay = 3 * (kind == "tanker") + (rng.gamma(2, 3) if wind > 22 else rng.normal(0.5, 0.8))
        yield {
            "vessel": f"V{vessel:02}",
            "kind": kind,
            "wind_knots": wind,
            "announced": announced.isoformat(),
            "actual": (announced + timedelta(hours=delay)).isoformat(timespec="minutes"),
        }


client = Client(sys.argv[1] if len(sys.argv) > 1 else None)

# Each fold is tested on calls that come at least two days after those that it learned from.
version = client.fit(
    simulated_calls(2500),
    name="arrivals-example",
    durations={"delay": {"start": "announced", "end": "actual", "unit": "hours"}},
    target="delay",
    validation={"time": "announced", "gap": 2},
)
report = client.report(version)
print(f"{version.ref}, on {report.rows:,} simulated calls ({report.scheme}):")
for part in client.rules(version).parts:
    print(*part["lines"], sep="\n")
for rule in report.rules:
    print(f"  {rule['text']}")
for coverage in report.coverage:
    print(f"  {coverage.level:.0%} intervals held {coverage.covered.value:.0%} of the delays")

# The berth is booked for four hours after the announced time.
expected = [{"kind": "container", "wind_knots": wind, "announced": "2024-12-02T06:00"} for wind in (8, 30)]
answers = client.predict(version, expected, interval=0.8, exceeds=[4])
for row, answer in zip(expected, answers, strict=True):
    print(
        f"In {row['wind_knots']} knots: {answer['prediction']:.1f} hours late, "
        f"most likely {answer['interval']['low']:.1f} to {answer['interval']['high']:.1f}; "
        f"{answer['exceeds']['4']:.0%} chance of missing the berth"
    )
