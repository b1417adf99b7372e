"""Say in which shift each vessel will arrive, and how sure that is. The port calls are simulated.

Start `plaintree serve`, then run `python examples/late_arrivals.py [URL]`.
"""

import sys
from datetime import datetime, timedelta

import numpy as np

from plaintree.client import Client

HOUR, NOW = timedelta(hours=1), datetime(2024, 6, 3, 6)


def simulated_notices(calls):
    """One row for each ETA that was sent up to now. A vessel that is still at sea has no actual time.

    In calm weather many come exactly as announced. Some vessels are late by habit, and wind makes all of them later and
    harder to predict. Each revised ETA admits more of the delay.
    """
    rng = np.random.default_rng(0)
    habits = rng.choice([0.3, 1, 4], 45)
    for call in range(calls):
        vessel, wind = call % len(habits), round(rng.gamma(4, 4))
        planned = NOW + (30 - 3 * (calls - call)) * HOUR
        delay = habits[vessel] * rng.gamma(3, 1) + (rng.gamma(2, 5) if wind > 22 else 0)
        etas = [
            planned + round(delay * admitted) * HOUR for admitted in (0, rng.uniform(0, 0.5), rng.uniform(0.3, 0.9))
        ]
        is_punctual = wind <= 22 and habits[vessel] < 4 and rng.random() < 0.5
        actual = etas[-1] if is_punctual else planned + timedelta(minutes=round(60 * delay))
        for revisions, (eta, hours_ahead) in enumerate(zip(etas, (72, 36, 12), strict=True)):
            if (sent := planned - hours_ahead * HOUR) <= NOW:
                yield {
                    "call": f"C{call:04}",
                    "vessel": f"V{vessel:02}",
                    "wind_knots": wind,
                    "sent": sent,
                    "announced": eta,
                    "revisions": revisions,
                    "hours_slipped": (eta - planned) / HOUR,
                    "actual": actual if actual <= NOW else None,
                }


client, notices = Client(sys.argv[1] if len(sys.argv) > 1 else None), list(simulated_notices(1000))

version = client.fit(
    notices,
    name="arrivals-example",
    # Rows without an actual time count as having lasted until the cut-off at least.
    durations={"delay": {"start": "announced", "end": "actual", "unit": "hours", "cutoff": NOW}},
    target="delay",
    loss="absolute",  # The median, which a few long delays do not pull up.
    params={"max_leaves": 4},
    # It sees only the calls that had ended when the row was sent.
    history={"vessel's past delay": {"by": "vessel", "time": "sent", "of": "delay", "take": "mean", "window": 60}},
    features=["wind_knots", "revisions", "hours_slipped", "vessel's past delay"],
    columns={name: {"time_zone": "Europe/Amsterdam"} for name in ("sent", "announced", "actual")},
    # Each fold is tested on rows sent five days after those that it learned from, so no call is on both sides.
    validation={"time": "sent", "gap": 5},
)
report = client.report(version)
print(f"{version.ref}, on {report.rows:,} simulated ETAs ({report.scheme}):\n{client.page(version)}\n")
for coverage in report.coverage:
    print(f"{coverage.level:.0%} intervals held {coverage.covered.value:.0%} of the delays")

# The latest ETA of each vessel that has not come, and the chance of each of the next shifts, in one request.
fleet = sorted({row["call"]: row for row in notices if not row["actual"]}.values(), key=lambda row: row["announced"])
starts = [NOW + 8 * index * HOUR for index in range(5)]
shifts = [{"name": f"{start:%a %H:%M}", "start": start, "end": start + 8 * HOUR} for start in starts]
shifts.append({"name": "later", "start": shifts[-1]["end"]})
answers = client.predict(version, fleet, earlier=notices, now=NOW, windows=shifts, interval=0.8)


def print_row(vessel, announced, expected, interval, cells):
    print(f"{vessel:8}{announced:11}{expected:11}{interval:22}", *(f"{cell:>10}" for cell in cells))


def clock(timestamp):
    return f"{datetime.fromisoformat(timestamp):%a %H:%M}"


print(f"\nIt is {NOW:%a %H:%M}. The chance of arriving in the shift that begins at:")
print_row("vessel", "announced", "expected", "in 8 of 10 cases", [shift["name"] for shift in shifts])
for row, answer in zip(fleet, answers, strict=True):
    time, chances = answer["time"], (f"{chance:.0%}" for chance in answer["windows"].values())
    interval = " - ".join(map(clock, time["interval"].values()))
    print_row(row["vessel"], f"{row['announced']:%a %H:%M}", clock(time["prediction"]), interval, chances)
totals = [sum(answer["windows"][shift["name"]] for answer in answers) for shift in shifts]
print_row("vessels", "", "", "", [f"{total:.1f}" for total in totals])

for row, answer in list(zip(fleet, answers, strict=True))[::4]:
    print(f"\n{row['vessel']}: {answer['outlook']}")
