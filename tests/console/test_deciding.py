"""Editing a page, making a policy, segments and drift, in the browser."""

import re
from contextlib import closing

import numpy as np
import pytest
from playwright.sync_api import expect
from sqlalchemy import Connection, select, update

from plaintree_service.database.engine import Database
from plaintree_service.database.tables import latest_traffic, traffic, versions
from plaintree_service.monitoring.store import start_of_hour
from tests.assess.test_segments import POLICY, applicants
from tests.console.support import csv_file, open_tab, overflows, press, settle, tab_names, take_refusal
from tests.service.support import fit, new_name, ok, send_predict
from tests.support import records

pytestmark = pytest.mark.system

INSIDE = {"features": ["debt", "district", "age"], "protected": ["sex"], "validation": {"folds": 2}, "wait": 600}
LONG_CARD = 9_000_123_412_341_234_567


@pytest.fixture(scope="module")
def service(postgresql_service):
    """The other browser tests cover SQLite."""
    return postgresql_service


@pytest.fixture(scope="module")
def credit(service):
    return fit(service, rows=applicants(800, 0), algorithm="auto", **INSIDE)


def cells(page, label):
    """A table's rows, with the first line of each cell."""
    settle(page)
    rows = page.get_by_role("region", name=label).first.locator("tbody tr").all()
    return [[text.split("\n")[0] for text in row.locator("th, td").all_inner_texts()] for row in rows]


def opened(page, text):
    part = page.locator("details").filter(has=page.locator("summary b").get_by_text(text, exact=True))
    if part.get_attribute("open") is None:
        part.locator("summary").click()
    return part


def group(page, name):
    return page.get_by_role("group", name=name)


def test_lines_are_edited_and_the_new_version_says_what_that_cost(service, visit, credit):
    page = visit(service, f"#/models/{credit['name']}/1/edit", 360)
    expect(page.get_by_role("button", name="Make a new version")).to_be_disabled()
    opened(page, "debt").get_by_label("Shape").select_option("Drop the line")
    missing = opened(page, "district").get_by_label("missing")
    missing.fill("1.5")
    expect(page.get_by_text("district: points are whole numbers")).to_be_visible()
    expect(page.get_by_role("button", name="Make a new version")).to_be_disabled()
    missing.fill("-7")
    page.get_by_label("Why").fill("<i>Agreed.")
    open_tab(page, "Versions")
    open_tab(page, "Edit")
    expect(page.locator("ol li")).to_have_text(["debt: drop the line.", "Set district at missing to −7 points."])
    assert not overflows(page)
    press(page, "Make a new version")
    expect(page.get_by_role("heading", name="What the edits cost")).to_be_visible()
    made = ok(service.client.get("/models", params={"name": credit["name"]}))["models"][0]
    lines = {line["feature"]: line for line in ok(service.client.get(f"/models/{made['ref']}/page"))["lines"]}
    assert ("debt" in lines, lines["district"]["missing"], made["aliases"]) == (False, [-7], [])
    before, after = credit["metrics"]["skill"], made["metrics"]["skill"]
    expect(page.get_by_text(f"give up {1 - after / before:.0%} of")).to_be_visible()
    assert ["Skill", f"{before:.3f}", f"{after:.3f}"] in [row[:3] for row in cells(page, "The cost")]
    expect(page.get_by_text("Reason: <i>Agreed.")).to_be_visible()
    assert not overflows(page)


def test_a_rules_chance_is_set_and_measured_on_a_file_after_a_refusal(service, visit):
    name = fit(service, rows=applicants(800, 0), **INSIDE)["name"]
    page = visit(service, f"#/models/{name}/edit")
    opened(page, "Rule 2").get_by_label("New chance").fill("7")
    for seed in (0, 1):
        page.get_by_label("Measure it on").select_option("A file…")
        page.get_by_label("Drop a table here").set_input_files(csv_file(applicants(800, seed), f"{name}-{seed}.csv"))
        expect(page.get_by_label("Measure it on").locator(":checked")).to_contain_text(f"{name}-{seed}.csv")
        press(page, "Make a new version")
        if not seed:
            expect(page.get_by_role("alert")).to_contain_text("fitted on")
            take_refusal(page, 422)
    expect(page.get_by_role("region", name="The cost")).to_contain_text("Skill")
    assert ok(service.client.get(f"/models/{name}@2/page"))["rules"][1]["start"] == pytest.approx([0.93, 0.07])


def test_a_policy_is_tried_on_a_table_before_it_is_saved_and_then_decides_so(service, visit, credit):
    name, rows = new_name(), applicants(300, 2)
    table = ok(service.client.post("/datasets", json={"rows": rows}), 201)["id"]
    other = ok(service.client.post("/datasets", json={"rows": [{"region": "north", "y": 1}]}), 201)["id"]
    page = visit(service, f"#/models/{credit['name']}/1/policy", 360)
    expect(page.locator(".headline")).to_contain_text("Of every 1,000 rows it flags")
    page.get_by_label("Set them by").select_option("What mistakes cost")
    expect(page.locator(".notice", has_text="Not usable yet")).to_contain_text(
        "each later band needs “Cost of each row”"
    )
    take_refusal(page, 422)
    group(page, "band 2").get_by_label("Cost of each row").fill("30")
    page.get_by_label("Cost of a missed case").fill("100")
    group(page, "band 2").get_by_label("Largest share").fill("")
    press(page, "Add an override")
    expect(page.get_by_text("Override 1, Name:")).to_be_visible()
    group(page, "override 1").get_by_label("Name").fill("<i>north")
    group(page, "condition 1").get_by_label("Column").fill("region")
    group(page, "condition 1").get_by_label("Values").fill("north\n\n Lapland ")
    group(page, "band 2").get_by_label("Name").fill("check")
    page.get_by_text("Write what the customer is told").click()
    page.get_by_label("debt", exact=True).fill("Your debt is high.")
    page.get_by_label("Try it on").select_option(other)
    expect(page.locator(".notice", has_text="The table has no column")).to_contain_text("uses it: add it.")
    take_refusal(page, 422)
    page.get_by_label("Try it on").select_option(table)
    expect(page.locator(".headline")).to_contain_text("Of its 300 rows")
    bands, overrides = cells(page, "What each band gets"), cells(page, "What each override decides")
    assert not overflows(page)
    page.get_by_label("Name of the policy").fill(name)
    assert ok(service.client.get("/policies", params={"name": name}))["total"] == 0
    press(page, "Save the policy")
    expect(page.get_by_text(f"Saved as {name}@1")).to_be_visible()

    answers = ok(send_predict(service, credit["ref"], rows, policy=name, monitor=False))["predictions"]
    passed, checked = (
        [row["y"] for row, answer in zip(rows, answers, strict=True) if answer["decision"] == band]
        for band in ("allow", "check")
    )
    assert bands == [
        ["allow", f"{len(passed)}", f"{sum(passed)}", "", f"{100 * sum(passed):,}"],
        ["check", f"{len(checked)}", f"{sum(checked)}", f"{checked.count(0)}", f"{30 * len(checked):,}"],
    ]
    assert overrides[0][:2] == ["<i>north", str(sum(row["region"] == "north" for row in rows))]
    assert "Your debt is high." in {code["message"] for answer in answers for code in answer["reason_codes"]}


def test_a_stored_policy_is_changed_whole_refused_if_it_reads_a_protected_column_and_retired(service, visit, credit):
    when = [{"field": "card", "none_of": [LONG_CARD, "x"], "if_missing": False}, {"field": "debt", "is_missing": False}]
    fields = {
        "bands": [{"name": "allow"}, {"name": "review", "capacity": 0.07}, {"name": "block", "min_score": 0.9}],
        "overrides": [{"name": "odd", "when": when, "then": "review", "or_sterner": True, "code": "R9"}],
        "reason_codes": {"debt": "constructor", "elsewhere": "R2"},
        "wording": {"R2": "For another model."},
        "never_cite": ["faith"],
    }
    expected = ok(service.client.post("/policies", json={"name": (name := new_name()), **fields}), 201)["policy"]
    page = visit(service, f"#/models/{credit['name']}/1/policy")
    page.get_by_label("Start from").select_option(f"{name}@1")
    expect(page.get_by_label("constructor", exact=True)).to_have_value("")
    group(page, "condition 2").get_by_label("Column").fill("sex")
    expect(page.locator(".notice", has_text="Not usable yet")).to_contain_text("This model protects 'sex'")
    take_refusal(page, 422)
    press(page, "Save the policy")
    expect(page.get_by_role("alert")).to_contain_text("This model protects 'sex'")
    take_refusal(page, 422)
    group(page, "condition 2").get_by_label("Column").fill("debt")
    group(page, "band 3").get_by_label("Lowest chance").fill("57")
    press(page, "Save the policy")
    press(page, "Replace it")
    expect(page.get_by_text(f"Saved as {name}@2")).to_be_visible()
    expected["bands"][2]["min_score"], expected["overrides"][0]["when"][0]["none_of"][0] = 0.57, str(LONG_CARD)
    assert ok(service.client.get(f"/policies/{name}"))["policy"] == expected
    press(page, f"Retire {name}@2")
    expect(page.get_by_role("dialog")).to_contain_text(f"Those who name {name} get {name}@1")
    press(page, "Retire")
    expect(page.get_by_label("Start from")).to_have_value(f"{name}@1")
    assert ok(service.client.get(f"/policies/{name}"))["version"] == 1


def test_segments_show_a_protected_columns_stand_in_and_any_column_under_a_policy(service, visit, credit):
    policy = ok(service.client.post("/policies", json={"name": new_name(), **POLICY}), 201)["ref"]
    page = visit(service, f"#/models/{credit['name']}/1/segments", 360)
    expect(page.get_by_role("region", name="Stand-ins for sex")).to_contain_text("district")
    page.get_by_label("Divide by").select_option("region")
    page.get_by_label("Under the policy").select_option(policy)
    report = ok(service.client.get(f"/models/{credit['ref']}/report", params={"by": "region", "policy": policy}))
    main, *bands = report["breakdowns"][0]["tables"]
    for table in (main, *bands):
        shown = page.get_by_role("region", name=table["caption"]).first.locator("tbody tr")
        expect(shown).to_have_text(
            [re.compile(".*".join(map(re.escape, " ".join(row).split()))) for row in table["rows"]]
        )
    expect(page.get_by_text("Where region is north, the chances are too low")).to_be_visible()
    assert not overflows(page)
    later = [{name: cell for name, cell in row.items() if name != "sex"} for row in applicants(200, 3)]
    table = ok(service.client.post("/datasets", json={"rows": later}), 201)["id"]
    page.reload()
    page.get_by_label("Rows", exact=True).select_option(table)
    expect(page.locator(".notice")).to_contain_text("sex")
    page.get_by_label("Divide by").select_option("region")
    north = sum(row["region"] == "north" for row in later)
    expect(page.get_by_role("rowheader", name=f"north {north} rows")).to_be_visible()


def backdate(service, name, hours):
    """Moves a model's counts, as if its rows had come so much earlier."""
    with closing(Database(service.database_url)) as database:
        for time in (traffic.c.hour, latest_traffic.c.at):
            own = time.table.c.version_id.in_(select(versions.c.id).filter_by(name=name))
            database.write_now(Connection.execute, update(time.table).where(own).values({time: start_of_hour(hours)}))


def test_drift_is_shown_by_column_and_over_time_with_the_live_accuracy(service, visit):
    name = fit(service, rows=applicants(800, 0), **INSIDE)["name"]
    page = visit(service, f"#/models/{name}/drift", 360)
    page.get_by_text("Start logging").click()
    page.get_by_label("The column that identifies a row").fill("id")
    press(page, "Log the answers")
    expect(page.get_by_text("No outcomes yet")).to_be_visible()
    usual, shifted = ([row | {"id": f"{s}-{i}"} for i, row in enumerate(applicants(400, s))] for s in (1, 2))
    shifted = [row | {"debt": row["debt"] + 2 if i % 4 else None} for i, row in enumerate(shifted)]
    answers = ok(send_predict(service, name, usual))["predictions"]
    ok(service.client.get(f"/models/{name}/drift"))
    backdate(service, name, 30)
    answers += ok(send_predict(service, name, shifted))["predictions"]
    outcomes = [{"id": row["id"], "outcome": row["y"]} for row in usual + shifted]
    ok(service.client.post(f"/models/{name}/outcomes", json={"outcomes": outcomes}))

    page.reload()
    debt, district = opened(page, "debt"), opened(page, "district")
    expect(debt.locator(".badge")).to_have_text("Drifted")
    expect(debt.get_by_role("img").first).to_have_accessible_name("Drifted in 1 of 2 periods")
    expect(district.locator(".badge")).to_have_text("No clear change")
    _, *shares = cells(page, "debt against training")
    assert shares[-1] == ["(empty)", "0%", "12.5%", "25%"]
    for column in (1, 2, 3):
        assert sum(float(row[column].rstrip("%")) for row in shares) == pytest.approx(100, abs=0.6)
    east = sum(row["district"] == "east" for row in usual + shifted) / 800
    shown = {row[0]: row[2] for row in cells(page, "district against training")}
    assert float(shown["east"].rstrip("%")) == pytest.approx(100 * east, abs=0.051)
    right = sum(answer["prediction"] == own["outcome"] for answer, own in zip(answers, outcomes, strict=True)) / 800
    shown = {row[0]: row[1] for row in cells(page, "Live scores")}
    assert float(shown["Accuracy"].rstrip("%")) == pytest.approx(100 * right, abs=0.051)
    expect(page.get_by_text("Worse than when it was fitted")).to_be_visible()
    assert not overflows(page)

    page.get_by_label("Period", exact=True).select_option("Last day")
    expect(page.get_by_text("400 rows since")).to_be_visible()
    page.get_by_text("Compare with another table").click()
    page.get_by_label("Compare with", exact=True).select_option("A file…")
    page.get_by_label("Drop a table here").set_input_files(csv_file(shifted))
    expect(page.get_by_label("Drop a table here")).to_be_hidden()
    press(page, "Use it from now on")
    expect(page.get_by_text("No drift")).to_be_visible()

    open_tab(page, "Segments")
    page.get_by_label("Rows", exact=True).select_option("Live rows that have an outcome")
    settle(page)
    page.get_by_label("Divide by").select_option("district")
    expect(page.get_by_role("rowheader", name=f"east {round(800 * east)} rows")).to_be_visible()


def test_intervals_that_slipped_are_shown_and_recalibrated(service, visit):
    def delays(seed, spread):
        rng = np.random.default_rng(seed)
        return records(id=np.arange(600), x=(x := rng.random(600)), y=10 * x + rng.normal(0, spread, 600))

    name, rows = fit(service, rows=delays(0, 1), features=["x"], validation={"folds": 2})["name"], delays(1, 3)
    ok(service.client.put(f"/models/{name}/log", json={"id_field": "id"}))
    answers = ok(send_predict(service, name, rows, interval=0.8))["predictions"]
    outcomes = [{"id": row["id"], "outcome": row["y"]} for row in rows]
    ok(service.client.post(f"/models/{name}/outcomes", json={"outcomes": outcomes}))
    bounds = [answer["interval"] for answer in answers]
    held = np.mean([own["low"] <= row["y"] <= own["high"] for own, row in zip(bounds, rows, strict=True)])
    page = visit(service, f"#/models/{name}/drift", 360)
    expect(page.get_by_text("The 80% interval held")).to_have_count(1)
    assert float(cells(page, "Intervals")[0][1].rstrip("%")) == pytest.approx(100 * held, abs=0.051)
    assert (page.get_by_text("The rows have changed").count(), overflows(page)) == (0, False)
    assert "Policy" not in tab_names(page)
    press(page, "Recalibrate")
    expect(page.get_by_text("recalibrated from the outcomes of 600 forecasts")).to_be_visible()
    expect(page.get_by_label("Version", exact=True).locator(":checked")).to_have_text("Version 2")
