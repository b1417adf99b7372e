import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.assess.support import claims
from tests.service.support import fit

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(service, monkeypatch, capsys):
    def printed(name):
        monkeypatch.setattr(sys, "argv", [name, service.url])
        runpy.run_path(ROOT / "examples" / name)["client"].close()
        return capsys.readouterr().out

    return printed


def test_claims_are_allowed_reviewed_and_blocked(run):
    printed = run("claims_fraud.py")
    assert re.findall(r"A claim of [\d,]+: (\w+)", printed) == ["allow", "review", "block", "block"]
    assert "NEW: policy_months is 4. To the customer: The policy began recently." in printed
    assert "block, by the override sanctions" in printed
    assert 4 < float(re.search(r"review +\S+ +(\S+)%", printed)[1]) < 6
    assert len(re.findall("Honest claims that are held up", printed)) == 2


def test_a_fleet_gets_its_times_and_the_chance_of_each_shift(run):
    printed = run("late_arrivals.py")
    assert re.search(r"The median of delay, in hours.+vessel's past delay", printed, re.DOTALL)
    assert 76 <= int(re.search(r"80% intervals held (\d+)%", printed)[1]) <= 92  # A spike lies on most intervals' end.
    table = {line[:3]: line for line in printed.splitlines() if re.match(r"V\d\d ", line)}
    assert len(table) == 12
    for line in table.values():
        assert sum(map(int, re.findall(r"(\d+)%", line))) == pytest.approx(100, abs=2)
        assert min(re.findall(r"Mon (\S+)", line[19:]), default="06:00") >= "06:00"
    assert "V40: No actual yet, 5 hours after announced." in printed
    assert re.search(r"exactly 0 \(actual equals announced\) in [3-6]\d%", printed)


def test_a_champion_is_replaced_by_a_page_that_meets_a_broken_feed_and_is_retrained(run):
    printed = run("replace_champion.py")
    assert re.search(r"they decide differently on \d+ of the \d+ rows that either flags, out of 3,000 rows", printed)
    champion, page = map(float, re.search(r"AUC (\S+) for the champion, (\S+) for the page", printed).groups())
    assert page > champion - 0.02 > 0.7
    assert re.findall(r"Drift in (\w+): (\w+)", printed) == [("April", "stable"), ("May", "drifted")]
    assert re.search(r"drifted\n  In the latest 500 rows, amount: median", printed)
    assert "rows that the parent has not seen" in printed
    assert re.findall(r"Live now: \S+@(\d)", printed) == ["2", "3"]


def test_the_requests_in_the_manual_are_answered(service):
    rows = [{"amount": 5000 * row["x"], "policy_months": row["noise"], "y": row["y"]} for row in claims(200, 0)]
    fit(service, "claims", rows=rows)
    text = "".join((ROOT / "docs" / page).read_text() for page in ("fraud.md", "analyses.md"))
    requests = re.findall(r"curl localhost:8000(\S+) -d '([^']+)'", text)
    requests += [("/models/claims/analyses", body) for body in re.findall(r"```json(.+?)```", text, re.DOTALL)]
    statuses = [service.client.post(path, json=json.loads(body)).status_code for path, body in requests]
    assert [status in (200, 201, 202) for status in statuses] == [True] * 4
