"""What holds a promotion back, moving an alias by hand and back, and retraining."""

import numpy as np
import polars as pl
import pytest

from plaintree.table.joining import join_tables
from plaintree.table.table import Table
from tests.service.support import as_csv, fit, label, new_name, ok, problem, send_predict, table

UNVALIDATED = {"validation": {"folds": 0}}


def customers(seed, n=400, weight_of_z=2.0, labels=("No", "Yes")):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n)).round(3)
    hits = 2 * x + weight_of_z * z + rng.normal(size=n) > 1
    return [{"x": a, "z": b, "y": labels[hit]} for a, b, hit in zip(x.tolist(), z.tolist(), hits.tolist(), strict=True)]


def without(rows, name):
    return [{field: cell for field, cell in row.items() if field != name} for row in rows]


def with_z(change):
    return {"rows": [row | {"z": change(row["z"])} for row in customers(1)]}


def why_not(version):
    assert version["aliases"] == []
    return next(warning["message"] for warning in version["warnings"] if warning["code"] == "not_promoted")


def delays(unit):
    rows = [{"x": i, "eta": "2025-01-01T00:00", "ata": f"2025-01-01T{i // 4:02}:00"} for i in range(80)]
    return {"rows": rows, "durations": {"y": {"start": "eta", "end": "ata", "unit": unit}}}


NOISE = [row | {"y": other["y"]} for row, other in zip(customers(1), customers(2), strict=True)]
RENAMED = [{"x": row["x"], "z": row["z"], "left": row["y"]} for row in customers(1)]
GOOD = {"rows": customers(0)}


@pytest.mark.parametrize(
    ("live", "new", "reason"),
    [
        (GOOD, {"rows": NOISE}, "not measurably better than always predicting the average"),
        (GOOD, {"rows": customers(1, labels=(0, 1))}, "Its labels are 0, 1, where callers get 'No', 'Yes'"),
        (
            {"rows": customers(0, labels=(False, True))},
            {"rows": customers(1, labels=(0, 1))},
            "callers get false, true",
        ),
        (GOOD, {"rows": RENAMED, "target": "left"}, "It predicts 'left' as a label"),
        (GOOD, {"rows": customers(1), "positive": "No"}, "Its score is the chance of 'No'"),
        (
            {"rows": customers(0, labels=(0, 1))},
            {"rows": customers(1, labels=(0, 1)), "positive": 0},
            "Its score is the chance of '0'",
        ),
        (delays("hours"), delays("minutes"), "It answers in minutes"),
        (delays("hours"), delays("hours") | {"quantile": 0.9}, "It predicts the 90% quantile, where"),
        ({"rows": without(customers(0), "z")}, {"rows": customers(1)}, "It needs 'z', which"),
        (GOOD, {"rows": customers(1), "features": ["x"]}, "On 400 rows that"),
        (GOOD, {"rows": customers(1), "params": {"max_depth": 1}, **UNVALIDATED}, "it is clearly worse"),
        (GOOD, {**GOOD, "features": ["x"]}, "own table it is clearly worse"),
        (GOOD, {**GOOD, "features": ["x"], "validation": {"folds": 3}}, "own table it is clearly worse"),
        (GOOD, {**GOOD, "params": {"max_depth": 1}, **UNVALIDATED}, "own table it is clearly worse"),
        (GOOD, {"rows": customers(0) + [row | {"y": "No"} for row in customers(1, 800)]}, "own table it is clearly"),
        (with_z(lambda z: "ab"[z > 0]), with_z(lambda z: int(z > 0)), "reads 'z' as a number, where"),
        ({**GOOD, "protected": ["z"]}, {"rows": customers(1)}, "It uses 'z', which"),
    ],
)
def test_a_promotion_that_would_harm_callers_is_held_back_and_by_hand_it_warns(service, live, new, reason):
    name = fit(service, **live)["name"]
    assert reason in why_not(fit(service, name, promote=True, **new))
    moved = ok(service.client.put(f"/models/{name}/aliases/live", json={"version": 2}))
    assert (moved["ref"], moved["previous"]) == (f"{name}@2", 1)
    assert any(reason in warning["message"] for warning in moved["warnings"])


def test_an_overfitted_live_version_gets_no_credit_for_its_own_rows(each_service):
    memorised = {"params": {"cp": 0, "min_samples_leaf": 1, "min_samples_split": 2}, **UNVALIDATED}
    name = fit(each_service, rows=customers(0), **memorised)["name"]
    assert fit(each_service, name, rows=customers(0) + customers(1, 100), promote=True)["aliases"] == ["live"]


def test_a_new_column_goes_live_only_if_every_caller_sends_it(each_service):
    rows = customers(1)
    name = fit(each_service, rows=without(customers(0), "z"))["name"]
    ok(send_predict(each_service, name, [{"x": 1, "Z": 2}]))
    ok(send_predict(each_service, name, [{"x": 1}], absent_as_missing=True))
    ok(send_predict(each_service, name, [{"x": 1}], monitor=False))
    each_service.client.post("/predict/file", data={"model": name}, files={"file": as_csv(rows)}).raise_for_status()
    assert fit(each_service, name, rows=rows, promote=True)["aliases"] == ["live"]

    name = fit(each_service, rows=customers(0, weight_of_z=0), params={"max_depth": 1})["name"]
    ok(send_predict(each_service, name, rows[:1]))
    ok(send_predict(each_service, name, without(rows * 5, "z")))
    assert "'z', which 1 of 2 requests" in why_not(fit(each_service, name, rows=rows, promote=True))


def test_a_table_in_another_unit_goes_live_only_once_callers_have_changed_too(service):
    name, changed = fit(service, **GOOD)["name"], with_z(lambda z: 60 * z + 100)["rows"]
    ok(send_predict(service, name, customers(2)))
    ok(service.client.get(f"/models/{name}/drift"))
    assert "unlike those that callers send now, in z (" in why_not(
        ok(retrain(service, name, rows=changed, promote=True), 201)
    )
    ok(send_predict(service, name, changed * 3))
    ok(service.client.get(f"/models/{name}/drift"))
    assert ok(retrain(service, name, rows=changed, promote=True), 201)["aliases"] == ["live"]


def amounts(seed, factor=1):
    return [row | {"y": factor * round(20 + 3 * row["x"] + row["z"], 2)} for row in customers(seed)]


@pytest.mark.parametrize(
    ("live", "new", "reason"),
    [
        (customers(0), customers(1, labels=("Yes", "No")), "outcomes run against the answers"),
        (customers(0), customers(0, labels=("Yes", "No")), "outcomes run against the answers"),
        (amounts(0), amounts(1, 100), "times as much. Are they in another unit?"),
        (amounts(0, 60), amounts(1), "times as little"),
        (amounts(0), amounts(1, 2), None),
    ],
)
def test_outcomes_that_are_swapped_or_in_another_unit_stay_out(service, live, new, reason):
    name = fit(service, rows=live)["name"]
    ok(send_predict(service, name, customers(2)))
    ok(service.client.get(f"/models/{name}/drift"))
    version = fit(service, name, rows=new, promote=True)
    assert reason in why_not(version) if reason else version["aliases"] == ["live"]


def test_a_table_whose_labels_callers_do_not_send_stays_out(service):
    rows = with_z(lambda z: ["north", "south"][z > 0])["rows"]
    name = fit(service, rows=rows)["name"]
    ok(send_predict(service, name, rows))
    ok(service.client.get(f"/models/{name}/drift"))
    assert "in z (other labels)" in why_not(fit(service, name, **with_z(lambda z: "NS"[z > 0]), promote=True))


def test_a_move_by_hand_to_a_version_that_validated_much_worse_warns(service):
    name = fit(service, **GOOD)["name"]
    fit(service, name, **GOOD, params={"max_depth": 1})
    moved = ok(service.client.put(f"/models/{name}/aliases/live", json={"version": 2}))
    assert [warning["code"] for warning in moved["warnings"]] == ["lower_skill"]


def test_retraining_keeps_the_spelling_of_the_classes_and_sees_no_new_rows_in_a_copy(service):
    first = fit(service, **GOOD)
    copy = store(service, customers(0, labels=("no", "YES")))
    second = ok(retrain(service, first["ref"], datasets=[copy, store(service, customers(0))], promote=True), 201)
    assert (second["classes"], second["aliases"], second["changes"]["new_rows"]) == (["No", "Yes"], ["live"], None)


def test_rows_that_two_tables_share_count_once_unless_rows_are_alike_anyway(service):
    rows, alike = customers(1), [{"x": x % 4, "z": 0, "y": ["No", "Yes"][x % 4 > 1]} for x in range(100)]
    name = fit(service, **GOOD)["name"]
    second = ok(retrain(service, name, datasets=[store(service, rows[:300]), store(service, rows[200:])]), 201)
    assert second["metrics"]["rows"] == 400
    assert "Left out 100 rows that an earlier table has too." in [warning["message"] for warning in second["warnings"]]
    assert (
        ok(retrain(service, name, datasets=[store(service, alike), store(service, alike)]), 201)["metrics"]["rows"]
        == 200
    )


def test_many_tables_whose_rows_match_by_chance_keep_them_all():
    days = np.random.default_rng(0).integers(16_000, size=(30, 500))
    assert join_tables({str(day): Table({"x": pl.Series(x)}) for day, x in enumerate(days)}).n_rows == days.size


def test_a_column_that_is_respelt_or_unused_and_unreadable_changes_no_verdict(service):
    name = fit(service, rows=[row | {"note": 1 + i % 2} for i, row in enumerate(customers(0))])["name"]
    rows = [{"X": row["x"], "z": row["z"], "note": "ab"[i % 2], "y": row["y"]} for i, row in enumerate(customers(1))]
    assert "clearly worse" in why_not(fit(service, name, rows=rows, features=["X"], promote=True))
    assert fit(service, name, rows=rows, features=["X", "z"], promote=True)["aliases"] == ["live"]


def test_a_history_column_goes_live_only_if_callers_send_earlier_rows(service):
    rows = [{"card": f"c{i % 20}", "at": i / 20, "x": i % 7, "y": "ab"[i % 20 < 10], "sum": i % 20} for i in range(400)]
    spent = {"spent": {"by": "card", "time": "at", "of": "sum", "take": "mean"}}
    for earlier, is_live in ((None, False), (without(rows[:3], "sum"), False), (rows[:3], True), ([], True)):
        name = fit(service, rows=rows, features=["x"])["name"]
        ok(send_predict(service, name, rows[-1:], earlier=earlier))
        second = fit(service, name, rows=rows, history=spent, features=["spent"], promote=True)
        assert second["aliases"] == ["live"] if is_live else "It needs 'spent'" in why_not(second)
    later = [row | {"at": row["at"] + 20} for row in rows]
    third = ok(retrain(service, name, datasets=[second["dataset"]], rows=later, promote=True), 201)
    assert (third["aliases"], third["changes"]["changed_share"]) == (["live"], 0)


def test_an_import_is_held_back_as_a_fit_is(service):
    name, document = fit(service)["name"], service.client.get(f"/models/{fit(service, rows=table(0, 1))['ref']}/export")
    imported = ok(service.client.post(f"/models/{name}/import?promote=true", content=document.content), 201)
    assert "Its labels are 0, 1" in why_not(imported)


def test_each_rollback_goes_further_back_and_a_stale_caller_changes_nothing(each_service):
    client, name = each_service.client, new_name()
    live = f"/models/{name}/aliases/live"
    for _ in range(4):
        fit(each_service, name, promote=True)
    ok(client.delete(f"/models/{name}@2"), 204)
    assert "points at version 4" in problem(client.post(f"{live}/rollback", json={"expected": 3}), 409)["detail"]
    problem(client.put(live, json={"version": 1, "expected": 0}), 409)
    assert ok(client.post(f"{live}/rollback", json={"expected": 4}))["version"] == 3
    assert ok(client.get(f"{live}/history"))["rollback_to"] == 1
    assert ok(client.post(f"{live}/rollback"))["version"] == 1
    problem(client.post(f"{live}/rollback"), 409)
    ok(client.put(live, json={"version": 4, "expected": 1}))
    ok(client.delete(live), 204)
    assert [ok(client.post(f"{live}/rollback"))["version"] for _ in range(2)] == [4, 1]
    causes = [change["cause"] for change in ok(client.get(f"{live}/history"))["history"]]
    assert causes == ["rollback"] * 2 + ["request"] * 2 + ["rollback"] * 2 + ["promote"] * 4


def store(service, rows):
    return ok(service.client.post("/datasets/file", files={"file": as_csv(rows)}), 201)["id"]


def retrain(service, ref, **fields):
    return service.client.post(f"/models/{ref}/retrain", json={"wait": 100} | fields)


def test_retraining_on_several_tables_is_the_same_fit_on_their_rows(each_service):
    settings = {"params": {"max_depth": 3}, "monotone": {"x": "increasing"}, "seed": 7, "validation": {"folds": 3}}
    first, days = fit(each_service, rows=customers(0), **settings), [customers(k, 150, -2) for k in (1, 2, 3)]
    tables = [store(each_service, days[0]), store(each_service, [dict(reversed(row.items())) for row in days[1]])]
    second = ok(retrain(each_service, first["name"], datasets=tables, rows=days[2], promote=True), 201)
    direct = fit(each_service, rows=[row for day in days for row in day], **settings)
    assert (second["parent"], second["aliases"], second["metrics"]) == (first["ref"], ["live"], direct["metrics"])
    rules = [ok(each_service.client.get(f"/models/{version['ref']}/rules")) for version in (first, second, direct)]
    assert rules[0] != rules[1] == rules[2]
    changes = second["changes"]
    assert changes["summary"][0].startswith("On 450 rows that the parent has not seen, it is better than the parent")
    rows = [row for day in days for row in day]
    before, after = (ok(send_predict(each_service, version["ref"], rows))["predictions"] for version in (first, second))
    share = np.mean([a["prediction"] != b["prediction"] for a, b in zip(before, after, strict=True)])
    assert changes["changed_share"] == pytest.approx(share)
    right = np.mean([answer["prediction"] == row["y"] for answer, row in zip(before, rows, strict=True)])
    assert changes["new_rows"]["before"]["accuracy"]["value"] == pytest.approx(right)


def test_retraining_reads_a_short_file_as_the_first_table_was_read(service):
    def days(numbers):
        return [{"day": f"{day:02}/03/2025", "port": 7 + day % 2, "y": "ab"[day % 2]} for day in numbers] * 4

    first = fit(service, rows=days(range(1, 29)), columns={"port": {"type": "category"}})
    form = {"data": {"options": '{"promote": true}'}, "files": {"file": as_csv(days(range(1, 11)))}}
    second = ok(service.client.post(f"/models/{first['ref']}/retrain/file", **form), 201)
    assert second["spec"]["columns"] == {"port": {"type": "category"}, "day": {"date_order": "dmy"}}
    assert second["aliases"] == ["live"]


def test_retraining_refuses_what_it_cannot_do_and_makes_no_version(service):
    name, whole = fit(service, rows=customers(0))["name"], store(service, customers(1))
    partial, comma = store(service, without(customers(2), "z")), b"x;z;y\n1,5;2,25;Yes\n2,5;1,75;No\n"
    comma = ok(service.client.post("/datasets/file", files={"file": comma}), 201)["id"]
    for tables, cause in [
        ([], "nothing to retrain on"),
        ([whole, whole], "twice"),
        ([whole, partial], f"The table {partial} lacks 'z'"),
        ([partial], "lacks 'z', which the model uses"),
        ([whole, comma], "differ in the decimal mark of 'x'"),
        ([whole, store(service, customers(2, labels=("N", "Y")))], "write yes and no differently in 'y'"),
    ]:
        assert cause in problem(retrain(service, name, datasets=tables), 422)["detail"]
    problem(retrain(service, name, datasets=["absent"]), 404)
    assert ok(service.client.get(f"/models?name={name}"))["total"] == 1
    document = service.client.get(f"/models/{name}/export").content
    imported = ok(service.client.post(f"/models/{name}/import", content=document), 201)
    assert "was imported" in problem(retrain(service, imported["ref"], datasets=[whole]), 409)["detail"]


def test_a_retraining_that_is_sent_again_makes_one_version_though_live_has_moved(service):
    name = fit(service)["name"]
    request = {"json": {"rows": table("b", "a"), "promote": True}, "headers": {"Idempotency-Key": name}}
    refs = {ok(service.client.post(f"/models/{name}/retrain", **request), 201)["ref"] for _ in range(2)}
    assert (refs, label(service, name)) == ({f"{name}@2"}, "b")
