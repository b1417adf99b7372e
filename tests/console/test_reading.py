"""Reading a model in the console: Overview, Rules, What if and Report."""

import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from plaintree.explain.card import GRAVE_CODES, ROUTINE_CODES
from plaintree.model.document import to_json
from tests.console.support import COLLISIONS, downloaded, open_tab, overflows, press, settle, take_refusal
from tests.explain.test_page import LOAN, loans, stored
from tests.service.support import fit, new_name, ok, send_predict
from tests.support import MIXED_FEATURES, UNPRUNED, mixed_rows

pytestmark = pytest.mark.system

UNTIDY_NUMBER = re.compile(r"(?<![\w-])[-−]0(\.0+)?(?![\d.])|\d\.\d{7}|NaN|undefined")
SMALLEST_TEXT = """(texts) => Math.min(...texts.map((text) => {
  const { a, b } = text.getScreenCTM();
  return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""
IS_CUT_OFF = "(frames) => frames.some((frame) => frame.scrollWidth > frame.clientWidth + 1)"


def imported(service, model):
    return ok(service.client.post(f"/models/{new_name()}/import", content=to_json(model)), 201)["name"]


@pytest.fixture(scope="module")
def large_tree(service):
    rows = [row | {"amount": row["amount"] and row["amount"] / 7} for row in mixed_rows(300, 0)]
    return fit(service, rows=rows, target="score", features=MIXED_FEATURES, params=UNPRUNED, wait=600)["name"]


@pytest.fixture(scope="module")
def arrivals(service):
    """Half of the ferries are exactly on time, and tankers are late. Some calls were cancelled, or have not ended."""
    rng = np.random.default_rng(0)

    def call(i):
        due, kind = datetime(2024, 1, 1) + timedelta(hours=3 * i), ["ferry", "tanker"][i % 2]
        delay = rng.uniform(10, 30) if kind == "tanker" else rng.choice([0, rng.uniform(-2, 6)])
        came = None if i % 50 == 7 or i in (1191, 1193) else str(due + timedelta(minutes=round(60 * delay)))
        asked = due - timedelta(hours=int(rng.integers(1, 100)))
        return {"kind": kind, "asked": str(asked), "due": str(due), "came": came, "dropped": i % 50 == 7}

    delay = {"start": "due", "end": "came", "cancelled": {"column": "dropped"}}
    durations = {"delay": delay, "ahead": {"start": "asked", "end": "due"}}
    fields = {"durations": durations, "features": ["kind", "ahead"], "validation": {"folds": 2}, "wait": 600}
    return fit(service, rows=list(map(call, range(1200))), target="delay", **fields)


def sum_rows(page, table="The sum"):
    rows = page.get_by_role("region", name=table).locator("tbody tr")
    return rows.evaluate_all("(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.trim()))")


def enter(page, case):
    for name, value in case.items():
        control = page.get_by_label(name, exact=True)
        is_list = control.evaluate("(control) => 'options' in control")
        (control.select_option if is_list else control.fill)(str(value).lower() if value is True else str(value))
    settle(page)


def test_the_overview_gives_a_verdict_the_page_and_a_worked_example(service, shared_model, visit):
    version = shared_model()
    listing = ok(service.client.get(f"/models/{version['ref']}/page"))
    page = visit(service, f"#/models/{version['name']}")
    expect(page.locator(".verdict")).to_contain_text(f"{version['metrics']['skill']:.0%} less")
    expect(page.locator("[data-line]")).to_have_count(sum(not line["only_missing"] for line in listing["lines"]))
    for meaning in ("scores higher than one without", "0 is guessing", "A fold is one part"):
        expect(page.get_by_role("main")).to_contain_text(meaning)
    *amounts, total, chance = (float(row[1].replace("−", "-").strip("<>%")) for row in sum_rows(page))
    assert total == pytest.approx(sum(amounts), abs=0.2)
    assert chance == pytest.approx(100 / (1 + 2 ** (-total / 20)), abs=0.2)


def test_what_if_adds_up_the_pages_own_numbers_and_keeps_the_case(each_service, visit):
    page = visit(each_service, f"#/models/{imported(each_service, loans())}/what-if")
    enter(page, LOAN)
    expected = [
        ["Start of rule 2\namount > 60", "−36"],
        ["amount / price is 0.9\nBetween 0.3 (−38) and 1 (+16)", "+8.3"],
        ["member is true", "+48"],
        ["branch is 12", "−7"],
        ["size is M", "0"],
        ["date of at is 2024-01-06\nBetween 2024-01-01 (0) and 2024-01-11 (+4)", "+2"],
        ["Total", "+15.3"],
        ["The chance that status is bad", "62.9%"],
    ]
    assert sum_rows(page) == expected
    open_tab(page, "Rules")
    open_tab(page, "What if")
    assert sum_rows(page) == expected


def test_an_answer_is_never_shown_for_another_case(service, visit):
    page = visit(service, f"#/models/{imported(service, loans())}/what-if")
    for amount, rule in ((90, "2"), (20, "1")):
        enter(page, LOAN | {"amount": amount})
        saved = downloaded(page, lambda: page.get_by_role("button", name="Save as SVG").click())
        assert re.findall(r'data-rule="(\d)">', saved) == [rule]  # The others are dimmed.
    held = []
    page.route("**/predict", lambda route: held.append(route))
    with page.expect_request("**/predict"):
        page.get_by_label("amount", exact=True).fill("70")
    expect(page.locator("[aria-busy] .prediction")).to_be_visible()
    expect(page.locator("[aria-busy] > .card:has(figure)")).to_have_css("opacity", "0.35")
    held[0].fulfill(status=503)
    expect(page.get_by_role("alert")).to_contain_text("503")
    expect(page.locator(".prediction, figure")).to_have_count(0)
    take_refusal(page, 503)
    page.unroute("**/predict")
    press(page, "Try again")
    expect(page.locator(":focus .prediction")).to_be_visible()
    enter(page, {"amount": "much"})
    expect(page.get_by_text("Check amount")).to_be_visible()
    expect(page.locator(".prediction, figure")).to_have_count(0)


def test_what_if_starts_from_a_training_row_with_its_history(service, visit):
    rows = [{"card": day % 3, "day": day, "blocked": "yes" if day // 3 > 20 else "no"} for day in range(120)]
    history = {"payments": {"by": "card", "time": "day", "take": "count"}}
    name = fit(service, rows=rows, target="blocked", history=history, features=["payments"], wait=600)["name"]
    first = ok(service.client.get(f"/models/{name}/examples"))["examples"][0]
    page = visit(service, f"#/models/{name}/what-if")
    expect(page.get_by_label("payments", exact=True)).to_have_value(f"{first['row']['payments']:g}")
    expect(page.locator(".prediction")).to_have_text(first["actual"])
    for count, prediction in ((3, "no"), (30, "yes")):
        enter(page, {"payments": count})
        expect(page.locator(".prediction")).to_have_text(prediction)


def test_a_forecast_gives_times_the_chance_of_being_on_time_and_its_distribution(service, arrivals, visit):
    page = visit(service, f"#/models/{arrivals['name']}/what-if", width=360)
    expect(page.get_by_label("due", exact=True)).to_have_value(re.compile("^2024-"))
    case = {"due": "2024-07-01 06:00", "kind": "ferry"}
    if page.get_by_label("asked", exact=True).count():
        case["asked"] = "2024-06-30 06:00"
    enter(page, case | {"Chance of more than": 3})
    asked = {"quantiles": [0.9], "exceeds": [0, 3], "times": True}
    (answer,) = ok(send_predict(service, arrivals["ref"], [case], **asked))["predictions"]
    on_time, later = (float(text.strip("%")) for text in page.locator(".chance b").all_inner_texts())
    assert (on_time, later) == pytest.approx((62.5, 18.75), abs=7)  # as simulated
    assert on_time == pytest.approx(100 - 100 * answer["exceeds"]["0"], abs=0.06)
    expect(page.locator(".outlook")).to_have_text(answer["outlook"])
    assert sum_rows(page, "Quantiles")[4][:2] == ["90%", f"Mon 2024-07-01 {answer['time']['quantiles']['0.9'][11:16]}"]
    expect(page.locator(".spike")).to_have_attribute("title", re.compile(r"Exactly 0: about (4[5-9]|5[0-5])%"))
    titles = page.locator(".bin, .spike").evaluate_all("(marks) => marks.map((mark) => mark.title)")
    assert sum(float(title.split()[-1].strip("%")) for title in titles) == pytest.approx(96, abs=4)
    assert not overflows(page)

    enter(page, {"kind": "tanker", "Still waiting at": "2024-07-02T07:00"})
    assert all(25 <= float(hours) < 32 for *_, hours in sum_rows(page, "Quantiles"))
    expect(page.get_by_text("being on time")).to_have_count(0)
    expect(page.locator(".prediction")).not_to_be_in_viewport()
    expect(page.locator(".glance")).to_be_in_viewport()
    expect(page.locator(".glance b")).to_have_text(re.compile(r"^2[67]\S* hours$"), use_inner_text=True)
    expect(page.get_by_text("The wait so far moves that to")).to_contain_text(page.locator(".prediction").inner_text())
    enter(page, {"due": ""})
    expect(page.locator(".time")).to_have_count(0)
    assert [len(row) for row in sum_rows(page, "Quantiles")] == [2] * 6


def test_the_report_and_the_card_judge_forecasts_by_lead_time(service, arrivals, visit):
    forecast = ok(service.client.get(f"/models/{arrivals['ref']}/report"))["forecast"]
    bands = [(band["interval"]["mean_width"], band["pinball"]["value"]) for band in forecast["by_lead_time"]]
    page = visit(service, f"#/models/{arrivals['name']}/report")
    expect(page.get_by_text("The pinball loss was")).to_contain_text("less than with the same forecast")
    shown = np.array([row[3:5] for row in sum_rows(page, "Lead times")], float)
    assert len(bands) > 1
    assert shown == pytest.approx(np.array(bands), abs=0.01)
    assert {"no_end", "cancelled"} <= {warning["code"] for warning in arrivals["warnings"]}
    expect(page.locator(".notice:not(.notes)")).to_have_count(0)
    page.goto(f"{service.url}/models/{arrivals['ref']}/card")
    losses = page.get_by_role("row", name=re.compile(r"\d ahead")).locator("b").all_inner_texts()
    assert list(map(float, losses)) == pytest.approx([loss for _, loss in bands], abs=0.01)
    page.set_viewport_size({"width": 360, "height": 800})
    assert not overflows(page)


def test_the_sum_for_many_classes_has_the_likeliest_and_fits_a_phone(service, visit):
    rng, ports = np.random.default_rng(0), ["Antwerp", "Bremerhaven", "Felixstowe", "Hamburg", "Rotterdam", "Valencia"]
    rows = [{"x": x, "y": ports[round(x + rng.normal(0, 0.8)) % 6]} for x in rng.uniform(1, 4, 900).round(2).tolist()]
    version = fit(service, rows=rows, algorithm="auto", validation={"folds": 0}, wait=600)
    page = visit(service, f"#/models/{version['name']}/what-if", width=360)
    enter(page, {"x": 2.8})
    chances = ok(send_predict(service, version["ref"], [{"x": 2.8}]))["predictions"][0]["probabilities"]
    likeliest = sorted(chances, key=chances.get, reverse=True)[:3]
    expect(page.locator(".sum thead th")).to_have_text(["Points", *likeliest])
    totals = [float(cell.replace("−", "-")) for cell in sum_rows(page)[-2][1:]]
    assert 2 ** ((totals[0] - totals[2]) / 20) == pytest.approx(chances[likeliest[0]] / chances[likeliest[2]], rel=0.01)
    assert page.locator(".sum").bounding_box()["height"] < 400


def test_a_trees_answer_is_explained_for_the_class_to_find(service, visit):
    rows = [{"x": x, "y": "fraud" if x >= 90 else "fine"} for x in range(100)]
    page = visit(service, f"#/models/{fit(service, rows=rows, positive='fraud')['name']}/what-if")
    enter(page, {"x": 5})
    expect(page.locator(".prediction")).to_have_text("fine")
    moves = page.locator(".stack:has(> h2:text('the chance of “fraud”')) .numeric")
    expect(moves).to_have_text(["10%", "−10.0%", "0%"])


def test_find_takes_a_rules_number_and_a_column_of_a_formula_or_a_line(service, visit):
    page = visit(service, f"#/models/{imported(service, stored('default-number'))}/rules")
    for wanted, count in (("port", 2), ("rule 2", 1), ("no such thing", 0)):  # Only a shared part names the port.
        page.get_by_label("Find").fill(wanted)
        expect(page.locator(".rule")).to_have_count(count)
    page.goto(f"{service.url}/#/models/{imported(service, loans())}/rules")
    expect(page.get_by_role("region", name="Lines")).to_be_visible()
    for wanted, rules, n_lines in (("Member", ["1", "2"], 1), ("2", ["2"], 5)):
        page.get_by_label("Find").fill(wanted)
        expect(page.locator(".rule")).to_have_text(rules)
        expect(page.get_by_role("region", name="Lines").locator("tbody tr")).to_have_count(n_lines)


def test_the_reader_keeps_their_place_among_many_rules(service, large_tree, visit):
    page = visit(service, f"#/models/{large_tree}", width=900)
    expect(page.locator("figure")).to_be_visible()
    assert not page.locator("figure .scrolling").evaluate_all(IS_CUT_OFF)
    open_tab(page, "Rules")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(":focus .rule")).to_have_text("101")
    page.get_by_role("link", name="180", exact=True).click()
    expect(page.locator("[data-rule='180']")).to_be_focused()
    expect(page.locator("[data-rule='180']")).to_be_in_viewport()
    page.locator("a:has([data-folded])").last.press("Enter")
    expect(page.locator("figure")).to_contain_text("Only the part where")
    expect(page.locator(":focus figure")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("[data-rule='180']")).to_be_focused()
    open_tab(page, "Rules")
    before = page.locator(".tabs").element_handle()
    page.evaluate("scrollTo(0, 900); dispatchEvent(new Event('refresh'))")
    before.wait_for_element_state("hidden")
    settle(page)
    assert page.evaluate("scrollY") == 900


@pytest.mark.parametrize("kind", ["page", "tree"])
def test_on_a_phone_nothing_is_tiny_cut_off_or_unrounded(service, shared_model, large_tree, visit, kind):
    page = visit(service, f"#/models/{large_tree if kind == 'tree' else shared_model()['name']}", width=360)
    for tab in ("What if", "Features", "Report", "Overview"):
        open_tab(page, tab)
        assert not overflows(page)
        assert page.locator("figure text").evaluate_all(SMALLEST_TEXT) >= 9.9, tab
        assert not page.locator("figure .scrolling, .sum .scrolling").evaluate_all(IS_CUT_OFF), tab
        assert page.locator("figure svg").evaluate_all(COLLISIONS) == [], tab
        typed = page.locator("input").evaluate_all("(inputs) => inputs.map((input) => input.value)")
        assert not UNTIDY_NUMBER.search("\n".join([page.get_by_role("main").inner_text(), *typed])), tab


def test_numbers_are_rounded_and_zero_has_no_sign(service, visit):
    texts = visit(service).evaluate("""async () => {
      const { fixed, number, percent, signed, toScale, valueText, withUnit } = await import("./console/format.js");
      const zeros = [fixed(-1e-5), number(-0), percent(-1e-5), signed(-1e-5, fixed), toScale(50)(-0.01)];
      return [...zeros, ...[65.899722, 2017.5, 25000].map(valueText), withUnit(1, "hours"), withUnit(12, "%")];
    }""")
    assert texts == ["0.000", "0", "0%", "0.000", "0.0", "65.9", "2017.5", "25,000", "1 hour", "12%"]


def test_a_note_does_not_look_like_a_reason_to_distrust_a_model(service, visit):
    rows = [{"ticket id": f"t{i}", "x": i % 2, "y": "ab"[i // 2 % 2]} for i in range(80)]
    page = visit(service, f"#/models/{fit(service, rows=rows)['name']}")
    expect(page.locator(".verdict")).to_contain_text("does not clearly beat guessing")
    expect(page.locator(".notice.bad")).to_contain_text("the same answer")
    expect(page.locator(".notice.notes")).to_contain_text("ticket id")
    expect(page.locator(".notice.caution")).to_have_count(0)
    codes = page.evaluate("import('./console/components.js').then(({ GRAVE, ROUTINE }) => [[...GRAVE], [...ROUTINE]])")
    assert list(map(set, codes)) == [GRAVE_CODES, ROUTINE_CODES]


def test_the_cards_first_sheet_holds_the_verdicts_and_the_page(service, browser, shared_model):
    version, page = shared_model(), browser.new_page(viewport={"width": 672, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    page.goto(f"{service.url}/models/{version['ref']}/card")
    assert page.get_by_role("heading", name="How good it is").bounding_box()["y"] < 1000
    assert version["verdict"] in page.inner_text("body")
    assert version["dataset"] in page.inner_text("body")
    page.close()
