"""Importing, retraining, comparing and promoting versions, and scoring a file, in the console."""

import csv
import io
import re
import sqlite3
from contextlib import closing

import lightgbm
import numpy as np
import openpyxl
import pytest
from playwright.sync_api import expect

from tests.conftest import eventually
from tests.console.support import csv_file, downloaded, open_tab, overflows, press, settle, tab_names, take_refusal
from tests.service.support import fit, new_name, ok, send_predict
from tests.service.test_promotion import customers, without

pytestmark = pytest.mark.system

QUICK = {"validation": {"folds": 2}}


@pytest.fixture(scope="module")
def service(postgresql_service):
    """The other browser tests cover SQLite."""
    return postgresql_service


def text_file(text, name="cases.csv", encoding="utf-8"):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode(encoding)}


def cells(page, name):
    """A row of the table of versions, newest first."""
    heading = page.get_by_role("rowheader", name=name, exact=True)
    return page.get_by_role("region", name="Versions").get_by_role("row").filter(has=heading).get_by_role("cell")


def live_version(service, name):
    return ok(service.client.get(f"/models/{name}"))["version"]


def test_a_champion_is_imported_compared_and_shadowed(service, visit):
    seen = customers(0)
    name = fit(service, rows=seen, params={"max_depth": 1}, **QUICK)["name"]
    x, y = np.array([[row["x"], row["z"]] for row in seen]), [row["y"] == "Yes" for row in seen]
    booster = lightgbm.train(
        {"objective": "binary", "verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, y, feature_name=["x", "z"]), 20
    )
    page = visit(service, f"#/new?name={name}", 360)
    page.get_by_role("link", name="Import it").click()
    expect(page.get_by_text(f"It becomes a new version of {name}")).to_be_visible()
    page.get_by_label("The model's file").set_input_files(text_file(booster.model_to_string(), "model.txt"))
    page.get_by_label("Column to predict").fill("y")
    page.get_by_label("Classes").fill("Yes\nNo")
    page.get_by_label("Rows to measure it on").select_option(label="A file…")
    page.get_by_label("Drop a table here").set_input_files(csv_file(customers(1), f"{name}.csv"))
    expect(page.get_by_label("Rows to measure it on").locator(":checked")).to_contain_text(f"{name}.csv")
    press(page, "Import")
    expect(page.get_by_role("alert")).to_contain_text("wrong order. Import it with “Classes”")
    take_refusal(page, 422)
    page.get_by_label("Classes").fill("No\nYes")
    press(page, "Import")
    open_tab(page, "Reliability")
    expect(page.get_by_role("main")).to_contain_text("it was imported")
    assert {"Edit", "Policy"} & set(tab_names(page)) == {"Policy"}
    assert [table["name"] for table in ok(service.client.get("/datasets"))["datasets"]].count(f"{name}.csv") == 1
    open_tab(page, "Versions")
    expect(cells(page, "Made")).to_contain_text(["Imported", "Fitted"])
    expect(cells(page, "Table")).to_contain_text(["Not known", "400 rows"])

    open_tab(page, "Replace")
    expect(page.get_by_role("button", name="Retrain")).to_have_count(0)
    page.get_by_label("The table's file").set_input_files(csv_file(customers(2)))
    press(page, "Compare")
    matchup = ok(service.client.post(f"/models/{name}@2/compare", json={"rows": customers(2)}))
    expect(page.get_by_text(matchup["conclusion"])).to_contain_text("Better")
    aucs = [f"{matchup[side]['metrics']['auc']['value']:.3f}" for side in ("model", "against")]
    expect(page.get_by_role("row", name=re.compile("^AUC")).get_by_role("cell")).to_contain_text(aucs)
    assert not overflows(page)

    press(page, "Run version 2 as the shadow")
    expect(page.get_by_text("both have scored 0 rows")).to_be_visible()
    ok(send_predict(service, name, customers(3, 50)))
    summary = eventually(lambda: ok(service.client.get(f"/models/{name}/shadow"))["summary"])
    page.reload()
    expect(page.get_by_role("main")).to_contain_text(summary[0])
    press(page, "Stop the shadow")
    expect(page.get_by_text("There is no shadow")).to_be_visible()


def test_a_retraining_says_what_changed_and_why_it_was_held_back(service, visit):
    name = fit(service, rows=customers(0, weight_of_z=0), params={"max_depth": 1}, **QUICK)["name"]
    ok(send_predict(service, name, [{"x": 1}]))
    page = visit(service, f"#/models/{name}/replace")
    rows = customers(1, weight_of_z=9)
    page.get_by_label("The table's file").set_input_files(csv_file(rows, "march.csv"))
    page.get_by_label("Keep its own rows").uncheck()
    page.get_by_label("Make it live when").check()
    press(page, "Retrain")
    expect(page.locator(".notice", has_text="Held back")).to_contain_text("It needs 'z'")
    for sentence in ok(service.client.get(f"/models/{name}@2"))["changes"]["summary"]:
        expect(page.locator("li", has_text=sentence)).to_have_count(1)
    expect(cells(page, "Made").first).to_contain_text("Retrained from version 1")
    expect(cells(page, "Table").first).to_have_text("march.csv (400 rows)")
    press(page, "Make live")
    expect(page.get_by_role("dialog")).to_contain_text("1 of 1 request to")
    assert live_version(service, name) == 1
    press(page, "Make it live anyway")
    expect(page.get_by_label("Version", exact=True)).to_contain_text("Version 2 (live)")
    settle(page)
    expect(page.get_by_role("main")).not_to_contain_text("did not go live")

    open_tab(page, "Replace")
    page.get_by_label("The table's file").first.set_input_files(csv_file(without(customers(2), "x")))
    press(page, "Retrain")
    expect(page.get_by_role("alert")).to_contain_text("lacks 'x', which march.csv (400 rows) has")
    take_refusal(page, 422)
    page.get_by_label("The table's file").first.set_input_files(csv_file(customers(2), "april.csv"))
    press(page, "Retrain")
    expect(cells(page, "Table").first).to_have_text("april.csv, after 1 earlier table (800 rows)")


def test_versions_show_what_sets_them_apart_and_an_edit_is_not_refitted(service, visit):
    name = fit(service, rows=customers(0), **QUICK)["name"]
    fit(service, name, rows=customers(1), treatment="oversample", costs={"No": {"Yes": 4}}, positive="No", **QUICK)
    edits = [{"action": "drop", "rule": 1}]
    edited = ok(service.client.post(f"/models/{name}@1/edit", json={"edits": edits, "wait": 100}), 201)
    page = visit(service, f"#/models/{name}/3/versions")
    expect(cells(page, "Treatment")).to_have_text(["None", "oversample", "None"])
    expect(cells(page, "Costs")).to_have_text(["None", "Taking No for Yes costs 4.", "None"])
    expect(cells(page, "Class to find")).to_have_text(["Yes", "No", "Yes"])
    expect(cells(page, "Made").first).to_contain_text("Edited from version 1")
    expect(page.locator(".notice", has_text="Changed by hand")).to_contain_text(edited["edits"][0])
    expect(cells(page, "Warnings").first.locator("li", has_text="edited by hand")).to_be_hidden()
    cells(page, "Warnings").first.locator("summary").click()
    expect(page.get_by_text("edited by hand")).to_be_visible()
    expect(page.get_by_role("main")).not_to_contain_text("★")
    open_tab(page, "Reliability")
    expect(page.get_by_role("main")).to_contain_text("that would undo its edits")
    expect(page.get_by_role("button", name="Compare methods")).to_have_count(0)


def test_a_stale_page_moves_nothing(service, visit):
    name = fit(service)["name"]
    for _ in range(2):
        fit(service, name)
    page = visit(service, f"#/models/{name}/2/versions")
    press(page, "Make live")
    expect(page.get_by_role("dialog")).to_be_visible()
    ok(service.client.put(f"/models/{name}/aliases/live", json={"version": 3}))
    press(page, "Make it live")
    expect(page.get_by_role("alert")).to_contain_text("Version 3 is live now")
    take_refusal(page, 409)
    assert live_version(service, name) == 3
    press(page, "Show the present state")
    expect(page.get_by_role("button", name="Roll back to version 1")).to_be_visible()
    ok(service.client.put(f"/models/{name}/aliases/live", json={"version": 2}))
    press(page, "Roll back to version 1")
    expect(page.get_by_role("alert")).to_contain_text("Version 2 is live now")
    assert live_version(service, name) == 2


def test_deleting_the_live_version_says_what_callers_will_get(service, visit):
    name = fit(service)["name"]
    page = visit(service, f"#/models/{name}/versions")
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text(f"asks for {name} or {name}@1 will get an error (404)")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page).to_have_url(re.compile("#/$"))
    assert send_predict(service, name).status_code == 404


@pytest.fixture(scope="module")
def orders(service):
    rows = [{"order_id": f"o{i}", "size": i % 7 + 0.5, "shop": "ab"[i % 2]} for i in range(140)]
    rows = [row | {"y": "dû" if row["size"] > 3 and row["shop"] == "a" else "payé"} for row in rows]
    return fit(service, new_name(), rows=rows, **QUICK)["name"]


def score(page, file):
    with page.expect_download() as download:
        page.get_by_label("Drop a file to score").set_input_files(file)
    settle(page)
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_a_scored_file_has_its_counts_suits_its_spreadsheet_and_is_no_traffic(service, visit, orders):
    page = visit(service, f"#/models/{orders}/use")
    page.get_by_label("Mark rows that cannot be read").check()
    for rows, tone, said in [
        ("1,a\n2,b", "good", "Scored 2 rows"),
        ("big,a\nsmall,b", "bad", "No row was scored 2 rows could not be read"),
        ("1,c\n2,d", "caution", "2 rows had a label that the model does not know"),
        ("1,a\nbig,b\n3,b", "caution", "Scored 2 of 3 rows 1 row could not be read"),
    ]:
        score(page, text_file(f"size,shop\n{rows}\n"))
        expect(page.locator(f".notice.{tone}[role=status]")).to_contain_text(said)
    page.get_by_label("Drop a file to score").set_input_files(text_file("size,note\n1,a\n"))
    expect(page.get_by_role("alert")).to_contain_text("tick “Take columns that the file lacks as missing”")
    take_refusal(page, 422)
    page.get_by_label("Take columns that the file lacks as missing").check()
    assert "prediction" in downloaded(page, lambda: press(page, "Try again"))
    name, scored = score(page, text_file("size;shop;note\n4,5;a;Zoë\n", "März.csv", "cp1252"))
    assert name == "März-scored.csv"
    assert scored.startswith(b"\xef\xbb\xbfsize;shop;note;prediction")
    assert "\n4,5;a;Zoë;dû;1,0;0,0;" in scored.decode()
    assert ok(service.client.get(f"/models/{orders}/drift"))["rows"] == 0

    page.get_by_label("Count these rows as live traffic").check()
    book = openpyxl.Workbook()
    for row in (["size", "shop"], [4.5, "a"]):
        book.active.append(row)
    book.save(file := io.BytesIO())
    name, scored = score(page, text_file("", "orders.xlsx") | {"buffer": file.getvalue()})
    assert name == "orders-scored.xlsx"
    assert [cell.value for cell in openpyxl.load_workbook(io.BytesIO(scored)).active[2][:4]] == [4.5, "a", "dû", 1]
    assert ok(service.client.get(f"/models/{orders}/drift"))["rows"] == 1


def test_the_sql_returns_the_tables_key_and_a_policys_decision(service, visit, orders):
    bands = [{"name": "wait"}, {"name": "remind", "min_score": 0.5}]
    overrides = [{"name": "disputed", "when": [{"field": "order_id", "one_of": ["o-1"]}], "then": "wait"}]
    ok(service.client.post("/policies", json={"name": orders, "bands": bands, "overrides": overrides}), 201)
    page = visit(service, f"#/models/{orders}/use")
    page.get_by_label("Add the decisions of a policy").select_option(f"{orders}@1")
    expect(page.get_by_text("The file needs")).to_contain_text("order_id")
    expect(page.get_by_text("SQL and Python need clean input")).to_be_visible()
    page.get_by_label("Write a policy into the code").select_option(f"{orders}@1")
    query = downloaded(page, lambda: press(page, "Download: SQL for SQLite"))
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        database.execute("CREATE VIEW data AS SELECT 'o-7' AS order_id, 4.5 AS size, 'a' AS shop")
        row = database.execute(query).fetchone()
    assert (row["order_id"], row["prediction"], row["decision"]) == ("o-7", "dû", "remind")


def test_a_forecast_reaches_the_scored_file_and_the_export(service, visit):
    calls = [
        {"ship": ship, "due": f"2024-03-{day:02} 06:00", "came": f"2024-03-{day:02} {hour}:{2 * day:02}"}
        for day in range(1, 29)
        for ship, hour in (("small", "07"), ("large", "16"))
    ]
    delay = {"delay": {"start": "due", "end": "came"}}
    name = fit(service, rows=calls, target="delay", durations=delay, features=["ship"], **QUICK)["name"]
    row = {"ship": "large", "due": "2024-04-01 06:00"}
    (answer,) = ok(send_predict(service, name, [row], quantiles=[0.1, 0.975], times=True))["predictions"]
    page = visit(service, f"#/models/{name}/use")
    page.get_by_label("Add the range").check()
    page.get_by_label("as dates and times").check()
    expect(page.get_by_text("The file needs")).to_contain_text("due")
    (line,) = csv.DictReader(io.StringIO(score(page, csv_file([row]))[1].decode()))
    assert (float(line["interval_low"]), line["time_prediction"]) == (
        answer["quantiles"]["0.1"],
        answer["time"]["prediction"],
    )
    page.get_by_label("Quantiles to add").fill("ten")
    press(page, "Download: Python")
    expect(page.get_by_role("alert")).to_contain_text("between 0 and 100")
    page.get_by_label("Quantiles to add").fill("10%, 97.5%")
    exec(downloaded(page, lambda: press(page, "Download: Python")), module := {})
    assert module["predict"](row)["quantiles"] == pytest.approx(answer["quantiles"])


def test_a_comparison_of_methods_has_a_conclusion(service, visit):
    ref = fit(service, rows=customers(0), params={"max_depth": 1}, **QUICK)["ref"]
    asked = {"kind": "comparison", "candidates": [{"algorithm": "cart"}], "yardsticks": [], "wait": 100}
    conclusion = ok(service.client.post(f"/models/{ref}/analyses", json=asked), 201)["conclusion"]
    assert conclusion.startswith("One method is clearly better")
    expect(visit(service, f"#/models/{ref.replace('@', '/')}/reliability").get_by_text(conclusion)).to_be_visible()
