"""The console in headless Chromium, used as a person would."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from plaintree.model.document import to_json
from tests.console.support import COLLISIONS, csv_file, downloaded, open_tab, press, settle, take_refusal
from tests.explain.test_page import loans
from tests.formats.test_formats import expected_in, restore
from tests.formats.write import FOLDER
from tests.pictures.support import LONG, MATHS, OUTCOME, SCRIPT, awkward_rows
from tests.service.support import fit, label, new_name, ok, send_predict, stalled_fit
from tests.support import MIXED_FEATURES, UNPRUNED, mixed_rows

pytestmark = pytest.mark.system

KEY = "a-key-for-this-test"
NUMBER = re.compile(r"\d[\d.]*")
CUSTOMERS = [
    {"months": months, "plan": plan, "left": "yes" if months < 12 and plan == "basic" else "no"}
    for months in range(1, 31)
    for plan in ("basic", "plus")
] * 3


def test_with_a_key_from_a_file_to_a_promoted_model_and_a_prediction(start_service, visit):
    service = start_service(api_key=KEY)
    page = visit(service)
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.get_by_label("Drop a file here").set_input_files(csv_file(CUSTOMERS, "churn.csv"))
    expect(page.get_by_label("Type of plan")).to_contain_text("Category (detected)")
    page.get_by_label("Column to predict").select_option("left")
    press(page, "Fit the model")
    expect(page.get_by_role("img", name=re.compile("The tree for left|The chance that left"))).to_be_visible()

    page.get_by_role("link", name="New version").click()
    page.get_by_role("link", name="churn.csv").click()
    expect(page.get_by_label("Column to predict")).to_have_value("left")
    page.get_by_text("Method", exact=True).click()
    page.get_by_label("Algorithm").select_option("cart")
    page.get_by_label("Max depth").fill("2")
    press(page, "Fit the model")
    press(page, "Make live")
    press(page, "Make it live")
    expect(page.get_by_label("Version", exact=True)).to_contain_text("Version 2 (live)")
    live = ok(service.client.get("/models/churn"))
    assert (live["version"], live["spec"]["params"]) == (2, {"max_depth": 2})

    open_tab(page, "What if")
    for months, prediction in ((20, "no"), (3, "yes")):
        page.get_by_label("months", exact=True).fill(str(months))
        (answer,) = ok(send_predict(service, "churn", [{"months": months, "plan": "basic"}]))["predictions"]
        expect(page.locator(".prediction")).to_have_text(prediction)
        expect(page.locator("q")).to_have_text(answer["reason"])
        expect(page.locator("[data-rule]:not([opacity])")).to_have_attribute("data-rule", str(answer["rule"]))
    page.get_by_label("months", exact=True).fill("soon")
    expect(page.get_by_label("months", exact=True)).to_have_attribute("aria-invalid", "true")
    assert ok(service.client.get("/models/churn/drift"))["rows"] == 2  # trials are not traffic

    open_tab(page, "Use it")
    spaced = csv_file([CUSTOMERS[0], dict.fromkeys(CUSTOMERS[0], ""), *CUSTOMERS[1:]])
    scored = downloaded(page, lambda: page.get_by_label("Drop a file to score").set_input_files(spaced))
    expect(page.get_by_text("Skipped blank rows")).to_be_visible()
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(scored))] == [row["left"] for row in CUSTOMERS]
    assert "SELECT" in downloaded(page, lambda: press(page, "Download: SQL for SQLite"))
    assert "<h1>churn@2</h1>" in downloaded(page, lambda: press(page, "Download: Model card"))

    open_tab(page, "Versions")
    press(page, "Roll back to version 1")
    press(page, "Roll back")
    expect(page.get_by_label("Version", exact=True)).to_contain_text("Version 1 (live)")
    assert ok(service.client.get("/models/churn"))["version"] == 1


def test_a_wrong_key_and_a_revoked_one_lead_back_to_the_question(start_service, visit):
    service = start_service(api_key=KEY)
    reader = ok(service.client.post("/keys", json={"name": "analyst", "scopes": ["read"]}), 201)["key"]
    page = visit(service)
    page.get_by_label("API key").fill("guess")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("wrong or revoked")
    take_refusal(page, 401)
    page.get_by_label("API key").fill(reader)
    page.keyboard.press("Enter")
    page.get_by_label("Drop a file here").set_input_files(csv_file(CUSTOMERS))
    expect(page.get_by_role("alert")).to_contain_text("lacks the scope write")
    take_refusal(page, 403)
    ok(service.client.delete("/keys/analyst"), 204)
    page.reload()
    expect(page.get_by_text("Your key no longer works")).to_be_visible()
    take_refusal(page, 401)


@pytest.mark.parametrize(
    ("rows", "fields", "width"),
    [
        (awkward_rows(), {"target": OUTCOME}, 360),
        (awkward_rows(), {"target": LONG, "algorithm": "auto"}, 1280),
        (mixed_rows(300, 0), {"target": "grade", "features": MIXED_FEATURES, "algorithm": "model_tree"}, 1280),
        (mixed_rows(300, 0), {"target": "score", "features": MIXED_FEATURES, "params": UNPRUNED}, 360),
        (mixed_rows(300, 0), {"target": "score", "features": MIXED_FEATURES, "algorithm": "tors"}, 1280),
        (mixed_rows(300, 0), {"target": ["late", "large"], "algorithm": "forest", "params": {"n_trees": 3}}, 1280),
    ],
    ids=["markup", "formulas", "points", "large", "oblique", "ensemble"],
)
def test_every_tab_fits_the_screen_and_no_text_collides(service, visit, rows, fields, width):
    version = fit(service, rows=rows, validation={"folds": 2}, wait=600, **fields)
    ok(send_predict(service, version["ref"], rows))
    page = visit(service, f"#/models/{version['name']}", width)
    tabs = page.get_by_role("navigation", name="Model").get_by_role("link")
    expect(tabs.first).to_be_visible()
    for tab in tabs.all_inner_texts():
        open_tab(page, tab)
        assert page.get_by_role("alert").all_inner_texts() == []
        assert page.locator("main img, main script, main i").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width, tab
        # The widest font that a picture may be set in.
        page.locator("figure svg").evaluate_all("all => all.forEach((svg) => svg.style.fontFamily = 'DejaVu Sans')")
        assert page.locator("figure svg").evaluate_all(COLLISIONS) == [], tab


def test_markup_in_a_file_stays_text_from_the_form_to_the_rules(service, visit):
    page = visit(service, "#/new")
    page.get_by_label("Drop a file here").set_input_files(csv_file(awkward_rows(), file_name := f"<i>{new_name()}.csv"))
    expect(page.get_by_role("heading", level=1)).to_contain_text("<i>")
    page.get_by_label("Column to predict").select_option(OUTCOME)
    page.get_by_label(f"Use {LONG}").uncheck()
    press(page, "Fit the model")
    open_tab(page, "Rules")
    for text in (SCRIPT, MATHS, OUTCOME):
        expect(page.get_by_role("main")).to_contain_text(text)
    assert page.locator("main img, main script, main i").count() == 0
    page.get_by_role("link", name="New version").click()
    page.get_by_role("link", name=file_name).click()
    expect(page.get_by_label(f"Use {LONG}")).not_to_be_checked()


def rule_cells(page, column):
    expect(page.locator(".rule").first).to_be_visible()
    return page.get_by_role("region", name="Rules").locator(f"tbody tr > :nth-child({column})").all_text_contents()


def test_rules_show_their_steps_and_conclusions(service, visit):
    fields = {"rows": mixed_rows(300, 0), "features": MIXED_FEATURES, "validation": {"folds": 0}, "wait": 600}
    name = fit(service, target="grade", algorithm="sassc", **fields)["name"]
    rules = ok(service.client.get(f"/models/{name}/rules"))["rules"]
    page = visit(service, f"#/models/{name}/rules")
    assert rule_cells(page, 3) == [rule["conclusion"] for rule in rules]
    assert [cell.split(".")[0] for cell in rule_cells(page, 2)] == [rule["text"].split(".")[0] for rule in rules]


def test_a_model_with_lines_shows_its_page_and_a_rows_sum(service, visit):
    ok(service.client.post(f"/models/{(name := new_name())}/import", content=to_json(loans())), 201)
    page = visit(service, f"#/models/{name}")
    expect(page.get_by_role("img", name="The chance that status is bad")).to_be_visible()
    open_tab(page, "Rules")
    assert rule_cells(page, 3) == ["−22", "−36"]
    expect(page.get_by_role("region", name="Lines")).to_contain_text("0.3 or less: −38")
    open_tab(page, "What if")
    page.get_by_label("member").select_option("true")
    expect(page.get_by_role("region", name="The sum").get_by_role("row", name="member")).to_contain_text("+48")


def test_rules_that_the_first_release_stored_show_their_conclusions(start_service, visit, tmp_path):
    restore(FOLDER / "1", url := f"sqlite:///{tmp_path / 'plaintree.db'}", tmp_path)
    service, key = start_service(url), expected_in(FOLDER / "1")["key"]
    service.client.headers["Authorization"] = f"Bearer {key}"
    for name in ("costs", "sassc", "several-flags", "several-numbers"):
        page = visit(service, f"#/models/{name}/rules")
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
        rules = ok(service.client.get(f"/models/{name}/rules"))["rules"]
        for cell, rule in zip(rule_cells(page, 3), rules, strict=True):
            stored = rule["text"].partition(", then ")[2].rpartition(" [")[0]
            assert "conclusion" not in rule
            assert NUMBER.sub("", cell) == NUMBER.sub("", stored)
            numbers = [list(map(float, NUMBER.findall(text))) for text in (cell, stored)]
            assert numbers[0] == pytest.approx(numbers[1], abs=0.11)


def test_a_column_that_is_left_out_says_why_and_can_be_ticked(service, visit):
    page = visit(service, "#/new")
    rows = [row | {"customer id": f"c{i}"} for i, row in enumerate(CUSTOMERS)]
    page.get_by_label("Drop a file here").set_input_files(csv_file(rows))
    expect(page.get_by_role("row", name="customer id")).to_contain_text("looks like an identifier. Tick it")
    expect(page.get_by_label("Use customer id")).not_to_be_checked()


def test_a_folded_branch_opens_by_keyboard(service, visit):
    name = fit(service, rows=mixed_rows(300, 0), target="score", features=MIXED_FEATURES, params=UNPRUNED)["name"]
    page = visit(service, f"#/models/{name}")
    page.get_by_label("Levels").select_option("1")
    expect(page.locator("[data-folded]")).to_have_count(2)
    page.get_by_label("Levels").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile(r"node=1$"))
    expect(page.locator("figure")).to_contain_text("Only the part where")


def test_refusals_and_a_cancelled_fit_say_what_to_do_next(start_service, visit):
    service = start_service()
    page = visit(service)
    page.get_by_label("Drop a file here").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b""})
    expect(page.get_by_role("alert")).to_contain_text("empty")
    take_refusal(page, 422)
    name = fit(service)["name"]
    stalled_fit(service, name)
    page.goto(f"{service.url}/#/models/{name}/2")
    expect(page.get_by_role("progressbar")).to_be_visible()
    press(page, "Cancel")
    page.get_by_role("link", name="Fit again").click()
    settle(page)
    expect(page.get_by_label("Name of the model")).to_have_value(name)
    assert label(service, name) == "a"


def test_the_time_between_two_dates_can_be_predicted(service, visit):
    calls = [
        {"ship": size, "announced": f"2024-03-{day:02} 06:00", "arrived": f"2024-03-{day:02} {hour}:{day:02}"}
        for day in range(1, 29)
        for size, hour in (("small", "07"), ("large", "16"))
    ]
    page = visit(service, "#/new")
    page.get_by_label("Drop a file here").set_input_files(csv_file(calls, f"{(name := new_name())}.csv"))
    page.get_by_label("Column to predict").select_option(label="The time between two dates…")
    press(page, "Fit the model")
    open_tab(page, "What if")
    page.get_by_label("ship", exact=True).select_option("large")
    expect(page.locator(".prediction")).to_have_text(re.compile(r"^10\b"))
    expect(page.locator(".outlook")).to_contain_text("similar rows")
    version = ok(service.client.get(f"/models/{name}"))
    assert version["target"] == "hours from announced to arrived"
    assert "arrived" not in version["used_columns"]


def test_the_overview_repeats_a_bad_verdict_of_the_refits(service, visit):
    rows = [{"x": i, "y": "ab"[i * i % 7 % 2]} for i in range(100)]
    ref = fit(service, rows=rows, params={"cp": 0, "min_samples_split": 2, "min_samples_leaf": 1})["ref"]
    ok(service.client.post(f"/models/{ref}/analyses", json={"kind": "stability", "resamples": 10}), 201)
    page = visit(service, f"#/models/{ref.replace('@', '/')}")
    expect(page.get_by_text("Its single predictions are unstable")).to_be_visible()


def test_an_analysis_is_started_and_a_policy_decides(service, visit):
    name = fit(service, rows=CUSTOMERS, target="left")["name"]
    bands = [{"name": "leave alone"}, {"name": "call them", "min_score": 0.5}]
    asked = {"name": "opted out", "when": [{"field": "phone", "one_of": list(range(1, 30_000))}], "then": "leave alone"}
    policy = {"name": name, "bands": bands, "reason_codes": {"months": "NEW"}, "overrides": [asked]}
    ok(service.client.post("/policies", json=policy), 201)
    page = visit(service, f"#/models/{name}/reliability")
    press(page, "Check its reliability")
    expect(page.get_by_role("img", name="The reliability square")).to_contain_text("50 refits")
    assert page.locator("figure svg").evaluate_all(COLLISIONS) == []
    open_tab(page, "What if")
    page.get_by_label("Decide by the policy").select_option(f"{name}@1")
    expect(page.get_by_text("Decision: call them")).to_be_visible()
    expect(page.locator(".notice li")).to_have_count(1)
    expect(page.locator(".notice li code")).to_have_text(["NEW"])
    page.get_by_label("phone").fill("112")
    expect(page.get_by_text("The override opted out decided")).to_be_visible()


def test_a_version_that_was_not_measured_decides_under_what_if(service, visit):
    name = fit(service, rows=CUSTOMERS, target="left", validation={"folds": 0})["name"]
    bands = [{"name": "leave alone"}, {"name": "call them", "min_score": 0.5}]
    ok(service.client.post("/policies", json={"name": name, "bands": bands}), 201)
    page = visit(service, f"#/models/{name}/what-if")
    expect(page.get_by_label("Decide by the policy")).to_be_visible()
    page.get_by_label("Decide by the policy").select_option(f"{name}@1")
    expect(page.get_by_text("Decision: ")).to_be_visible()


def test_a_model_without_features_starts_from_its_own_prediction(service, visit):
    name = fit(service, rows=[{"x": x % 2, "y": 0.375} for x in range(40)], task="regression")["name"]
    page = visit(service, f"#/models/{name}/what-if")
    expect(page.locator(".bars b.numeric")).to_have_text(["0.375", "0.375"])
