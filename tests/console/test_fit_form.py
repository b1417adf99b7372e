"""The form of a fit, and the lists of models and tables."""

import re
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.console.support import csv_file, overflows, press, settle, take_refusal
from tests.service.support import fit, new_name, ok, problem, send_fit, send_predict, stalled_fit
from tests.service.test_table_reading import coded_rows

pytestmark = pytest.mark.system

SIZES = ["small", "medium", "large"]
LOANS = [
    {
        "card": f"c{i % 40:03}",
        "at": f"2024-{1 + i // 28:02}-{1 + i % 28:02} 10:00",
        "amount": -999 if i % 25 == 0 else 10 + i * 7 % 90,
        "size": "huge" if i > 200 else SIZES[i % 3],
        "sex": "fm"[i % 2],
        "paid": "late" if i * 7 % 90 > 60 else "in time",
    }
    for i in range(240)
]
QUICK = {"algorithm": "cart", "validation": {"folds": 2}}


def stored(service, rows, name=None):
    file = csv_file(rows, name or f"{new_name()}.csv")
    return ok(service.client.post("/datasets/file", files={"file": (file["name"], file["buffer"])}), 201)["id"]


def open_form(visit, service, rows, target=None, width=1280):
    page = visit(service, f"#/new/{stored(service, rows)}", width)
    if target:
        choose(page, "Column to predict", target)
    return page


def choose(scope, label, option):
    scope.get_by_label(label, exact=True).select_option(option)


def settings_of(page, column, press_more=False):
    if press_more:
        press(page, f"More about {column}")
    return page.get_by_role("group", name=f"Settings of {column}")


def submitted(page, service):
    """The settings that the service accepted. The fit itself is not needed."""
    press(page, "Fit the model")
    expect(page).to_have_url(address := re.compile(r"#/models/(.+)/(\d+)$"))
    ref = "@".join(address.search(page.url).groups())
    service.client.post(f"/models/{ref}/cancel")
    return ok(service.client.get(f"/models/{ref}"))["spec"]


def test_directions_codes_history_protection_and_the_class_reach_the_fit(postgresql_service, visit):
    page = open_form(visit, postgresql_service, LOANS, "paid", width=360)
    expect(page.get_by_label("Class to find").get_by_role("option")).to_have_text(
        ["late (detected)", "in time", "late"]
    )
    choose(page, "Class to find", "in time")
    expect(page.get_by_role("row", name="amount Has -999")).to_be_visible()
    settings_of(page, "amount").get_by_label("Special codes").fill("−999")
    choose(amount := settings_of(page, "amount", press_more=True), "Direction", "Only down")
    expect(amount).to_contain_text("the chance that paid is in time")
    settings_of(page, "sex", press_more=True).get_by_label("Protected").check()
    choose(page, "Type of size", "Ordered category")
    labels = settings_of(page, "size").get_by_label("Labels")
    expect(labels).to_have_value("huge\nlarge\nmedium\nsmall")  # the first rows have no "huge"
    labels.fill("\n".join(SIZES))
    press(page, "Add the labels that are not listed (1)")

    press(page, "Add the suggested history")
    for name in ("card's rows in 1 day", "days since card's last row", "card's past paid rate"):
        press(page, f"Remove {name}")
    choose(settings_of(page, "card's usual amount", press_more=True), "Direction", "Only up")
    press(page, "Change card's usual amount")
    page.get_by_role("dialog").get_by_label("Name").fill("usual")
    page.get_by_role("dialog").get_by_label("Window").fill("60")
    press(page, "Save")
    press(page, "Add a history")
    for label, option in (("For each", "card"), ("Time", "at"), ("Take", "count")):
        choose(page.get_by_role("dialog"), label, option)
    press(page, "Save")
    assert not overflows(page)
    assert submitted(page, postgresql_service) == {
        "target": "paid",
        "positive": "in time",
        "protected": ["sex"],
        "monotone": {"amount": "decreasing", "usual": "increasing"},
        "columns": {"amount": {"special": [-999]}, "size": {"type": "ordinal", "levels": [*SIZES, "huge"]}},
        "history": {
            "usual": {"by": "card", "time": "at", "of": "amount", "take": "mean", "window": 60},
            "count of the rows for each card": {"by": "card", "time": "at", "take": "count"},
        },
    }


def test_a_column_that_cannot_be_read_asks_in_its_own_row(service, visit):
    rows = [
        {"a.day": f"0{1 + i % 9}/07/2024", "sum": f"{1 + i % 9},481", "date": 45000 + i, "grade": i % 4}
        for i in range(60)
    ]
    page = open_form(visit, service, rows, "grade")
    expect(page.get_by_role("row", name="a.day The column")).to_contain_text("set “Date order” to day first or month")
    expect(page.locator(".wrong code, .notice code")).to_have_count(0)
    choose(settings_of(page, "a.day"), "Date order", "Day first")
    choose(settings_of(page, "sum"), "Decimal mark", ".")
    choose(page, "Type of date", "number")
    choose(page.locator("section").first, "Kind of answer", "regression")
    settle(page)
    expect(page.locator(".wrong, .notice")).to_have_count(0)
    expect(settings_of(page, "a.day").get_by_label("Date order")).to_have_value("dmy")
    columns = {"a.day": {"date_order": "dmy"}, "sum": {"decimal": "."}, "date": {"type": "number"}}
    assert submitted(page, service) == {"target": "grade", "task": "regression", "columns": columns}


def test_a_refusal_holds_the_settings_that_it_names_and_gives_a_cell_one_number(service, visit):
    rows = [{"x": "soon" if i in (3, 9) else i, "z": i % 7, "gaps": i or None, "y": "ab"[i % 2]} for i in range(60)]
    page = open_form(visit, service, rows, "y", width=360)
    choose(page, "Type of x", "number")
    choose(settings_of(page, "z", press_more=True), "Direction", "Only up")
    page.get_by_text("Method", exact=True).click()
    choose(page, "Algorithm", "ctree")
    alert = page.get_by_role("alert")

    def refused(text):
        press(page, "Fit the model")
        expect(alert).to_contain_text(text)
        expect(alert.locator("code")).to_have_count(0)
        take_refusal(page, 422)

    refused("Line 5 of the file")
    assert alert.bounding_box()["height"] < 500
    alert.get_by_text("The first faults").click()
    assert re.findall(r"(?i)(?:row|line) \d+", alert.inner_text()) == ["Line 5", "Line 5", "Line 11"]
    page.get_by_label("Column to predict").click(trial=True)  # nothing covers the form
    assert not overflows(page)
    alert.get_by_label("Use: x").uncheck()
    expect(page.get_by_label("Use x")).not_to_be_checked()
    refused("Name it in “Class to find”")
    choose(alert, "Class to find", "b")
    refused("ctree cannot keep the directions")
    choose(alert, "Algorithm", "cart")
    page.get_by_text("Weights, costs and more").click()
    choose(page, "Weight", "gaps")
    refused("Every row needs a weight")
    choose(alert, "Weight", "None")
    press(page, "Close")
    expect(alert).to_have_count(0)
    spec = submitted(page, service)
    assert (spec["ignore"], spec["positive"], spec["algorithm"]) == (["x"], "b", "cart")


def test_the_form_says_how_the_fit_will_read_a_column(service, visit):
    page = open_form(visit, service, coded_rows())
    expect(page.get_by_label("Type of q")).to_contain_text("Number (detected)")
    choose(page, "Column to predict", "y")
    expect(page.get_by_label("Type of q")).to_contain_text("Category (detected)")


def test_labels_with_numbers_start_in_their_order(service, visit):
    bands = ["-10", "-2", "under 20", "20-29", "100 or more"]
    page = open_form(visit, service, [{"band": bands[i % 5], "y": i % 2} for i in range(40)])
    choose(page, "Type of band", "ordinal")
    expect(settings_of(page, "band").get_by_label("Labels")).to_have_value("\n".join(bands))


def test_columns_corrected_to_dates_offer_the_time_between_them_and_a_loss(service, visit):
    page = open_form(visit, service, [{"a": 45000 + i, "b": 45001.5 + i + i % 3, "x": i % 3} for i in range(60)])
    for column in "ab":
        choose(page, f"Type of {column}", "datetime")
    choose(page, "Column to predict", "The time between two dates…")
    choose(page, "In", "days")
    choose(page, "What to aim for", "quantile")
    page.get_by_label("Quantile", exact=True).fill("0.8")
    spec = submitted(page, service)
    assert (spec["loss"], spec["quantile"]) == ("quantile", 0.8)
    assert spec["durations"] == {spec["target"]: {"start": "a", "end": "b", "unit": "days"}}
    assert spec["target"] == "days from a to b"


def test_rows_without_an_end_get_a_cutoff_that_stays_with_its_table(service, visit):
    def call(i):
        due = datetime(2024, 3, 1) + timedelta(hours=6 * i)
        status = "dropped" if i % 20 == 0 else "at sea" if i >= 170 and i % 4 else "in port"
        came = due + timedelta(hours=1 + i * 7 % 300) if status == "in port" else None
        return {"ship": SIZES[i % 3], "status": status, "berth": came and i % 5, "due": due, "came": came}

    rows = [row for row in map(call, range(200)) if not row["came"] or row["came"] < datetime(2024, 4, 20)]
    page = open_form(visit, service, rows, "The time between two dates…", width=360)
    expect(page.get_by_role("row", name="berth")).to_contain_text("filled in only afterwards")
    page.get_by_text("Rows without an end").click()
    choose(page, "Cancelled rows", "status")
    page.get_by_role("group", name="Labels that mean cancelled").get_by_label("dropped").check()
    page.get_by_label("Cut-off").fill("2024-04-01T12:00")
    expect(page.get_by_role("status")).to_contain_text("after the “Cut-off”")
    page.get_by_label("Cut-off").fill("2024-04-21T12:00")
    expect(page.get_by_role("status")).to_have_count(0)
    assert not overflows(page)
    name = page.get_by_label("Name of the model").input_value()
    kept = {"start": "due", "end": "came", "unit": "hours", "cancelled": {"column": "status", "labels": ["dropped"]}}
    assert list(submitted(page, service)["durations"].values()) == [kept | {"cutoff": "2024-04-21T12:00"}]
    page.goto(f"{service.url}/#/new/{stored(service, rows)}?name={name}")
    assert list(submitted(page, service)["durations"].values()) == [kept]


def test_every_setting_survives_a_new_version_a_reload_and_going_back(service, visit):
    settings = {
        "target": "paid",
        "features": ["size", "amount", "weekday of at", "seen"],
        "protected": ["sex"],
        "columns": {"amount": {"special": [-999]}, "size": {"levels": [*SIZES, "huge"]}, "at": {"time_zone": "+02:00"}},
        "history": {"seen": {"by": "card", "time": "at", "take": "count", "window": 90}},
        "monotone": {"amount": "increasing"},
        "costs": {"late": {"in time": 4}},
        "positive": "late",
        "top_k": 0.1,
        "seed": 7,
        "algorithm": "cart",
        "params": {"max_depth": 2},
        "validation": {"holdout": 0.2, "time": "at", "gap": 3},
    }
    name = fit(service, dataset=(dataset := stored(service, LOANS)), **settings)["name"]
    page = visit(service, f"#/models/{name}/1/versions")
    page.get_by_role("link", name="New version").click()
    page.get_by_role("row", name="Version 1 used it").get_by_role("link").click()
    page.get_by_text("Weights, costs and more").click()
    expect(cost := page.get_by_label("Cost of predicting in time when it is late")).to_have_value("4")
    cost.fill("9")
    page.reload()
    page.go_back()
    page.go_forward()
    expect(page.get_by_text("The form is as you left it")).to_be_visible()
    assert submitted(page, service) == settings | {"costs": {"late": {"in time": 9}}}
    page.go_back()
    expect(page.get_by_label("Cost of predicting in time when it is late")).to_have_value("9")

    fit(service, name, dataset=dataset, target="sex", **QUICK)
    page.goto(f"{service.url}/#/new/{dataset}?name={name}&from=1")
    expect(page.get_by_label("Column to predict")).to_have_value("paid")
    choose(page, "Start from", "All the settings of version 3")
    expect(page.get_by_label("Column to predict")).to_have_value("sex")

    changed = [{key.upper(): cell for key, cell in row.items() if key != "sex"} for row in LOANS]
    page.goto(f"{service.url}/#/new/{stored(service, changed)}?name={name}&from=1")
    expect(page.get_by_text("name sex, which this table does not have")).to_be_visible()
    spec = submitted(page, service)
    assert (spec["features"], spec["protected"]) == (["SIZE", "AMOUNT", "weekday of AT", "seen"], [])


def test_fit_again_starts_from_the_failed_fit_and_its_error(service, visit):
    rows = [{"x": i, "y": "abc"[i // 30]} for i in range(90)]
    settings = {"target": "y", "algorithm": "sassc", "calibrate": True, "validation": {"folds": 0}}
    name, _, _ = problem(send_fit(service, rows=rows, **settings), 422)["ref"].partition("@")
    fit(service, name)
    page = visit(service, f"#/models/{name}/1")
    page.get_by_role("link", name="Fit again").click()
    choose(page.get_by_role("alert"), "Calibrate", "no")
    assert submitted(page, service) == settings | {"calibrate": False}


def test_a_models_warnings_give_advice_that_the_console_can_follow(service, visit):
    version = fit(service, rows=LOANS, target="paid", **QUICK)
    assert {"identifier", "default_group", "possible_codes", "history_possible"} <= {
        warning["code"] for warning in version["warnings"]
    }
    page = visit(service, f"#/models/{version['name']}")
    for advice in (
        "tick it when fitting",
        "“Find a group by itself” to no",
        "to -999, or else to none",
        "suggested history",
    ):
        expect(page.get_by_role("main")).to_contain_text(advice)
    expect(page.locator(".notice code")).to_have_count(0)


def test_a_name_is_never_shared_without_notice(service, visit):
    name = fit(service)["name"]
    page = visit(service, f"#/new/{stored(service, LOANS, 'отчёт 2024.csv')}")
    expect(page.get_by_label("Name of the model")).to_have_value("")
    page.get_by_label("Name of the model").fill(name)
    expect(page.get_by_text(f"{name} exists, so this fit will be a new version of it")).to_be_visible()


def test_a_file_is_sent_again_with_the_setting_that_it_needs(service, visit):
    page = visit(service, "#/new")
    text = "город,y\n".encode("utf-16-le") + "".join(f"Омск,{i % 2}\n" for i in range(9)).encode("utf-16-le")
    page.get_by_label("Drop a file here").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": text})
    expect(page.get_by_role("alert")).to_contain_text("set “Encoding”")
    take_refusal(page, 422)
    page.get_by_label("Encoding").fill("utf-16-le")
    press(page, "Try again")
    expect(page.get_by_label("Use город")).to_be_visible()

    page.goto(f"{service.url}/#/new/gone")
    expect(page.get_by_role("alert")).to_have_text(re.compile(r"There is no dataset 'gone'\.Try again$"))
    take_refusal(page, 404)


def test_every_stored_table_can_be_reached_and_a_new_one_appears(service, visit):
    prefix = new_name()
    for number in range(22):
        stored(service, [{"x": 1}, {"x": 2}], f"{prefix}-{number}.csv")
    page = visit(service)
    page.clock.install()
    page.goto(f"{service.url}/#/new")
    page.get_by_label("Find a table").fill(prefix.upper())
    tables = page.get_by_role("region", name="Stored tables").get_by_role("link")
    expect(tables).to_have_count(20)
    press(page, "Show more (2 left)")
    expect(tables.last).to_have_text(f"{prefix}-0.csv")
    stored(service, [{"x": 1}, {"x": 2}], f"{prefix}-new.csv")
    page.clock.fast_forward(10_000)
    expect(tables.first).to_have_text(f"{prefix}-new.csv")


def test_the_list_follows_a_fit_of_a_live_model_and_deletes_the_model_whole(start_service, visit):
    service = start_service()
    name = fit(service)["name"]
    _, process = stalled_fit(service, name)
    try:
        page = visit(service, width=360)
        row = page.get_by_role("row", name=name)
        expect(row.get_by_role("link", name="Version 2 is being fitted")).to_have_attribute(
            "href", f"#/models/{name}/2"
        )
    finally:
        process.resume()
    expect(row).to_contain_text("Version 2 is ready")
    press(page, f"Delete {name}")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"Version 1 is live.*404.*2 versions"))
    page.get_by_label("Type its name").fill(name[:-1])
    press(page, "Delete the model")
    ok(send_predict(service, name))
    page.get_by_label("Type its name").fill(name)
    press(page, "Delete the model")
    expect(row).to_have_count(0)
    expect(page.get_by_role("dialog")).to_have_count(0)
    problem(send_predict(service, name), 404)
