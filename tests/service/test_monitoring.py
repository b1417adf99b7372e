"""Drift, the prediction log, outcomes, live metrics and the shadow, through a running service."""

import json
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import sem
from sklearn.metrics import brier_score_loss, roc_auc_score
from sqlalchemy import func, select, update

import plaintree
from plaintree.assess.live import pair_answers
from plaintree_service.database import tables
from plaintree_service.database.engine import Database
from plaintree_service.monitoring import shadow
from plaintree_service.monitoring.recorder import ShadowRecords
from tests.conftest import eventually
from tests.service.support import as_csv, fit, new_name, ok, problem, send_predict, table
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows


def fit_mixed(service, name, target="late", **fields):
    fields |= {"features": MIXED_FEATURES, "columns": MIXED_COLUMNS, "validation": {"folds": 0}}
    return fit(service, name, rows=mixed_rows(400, seed=0), target=target, **fields)


def start_log(service, name, **settings):
    return ok(service.client.put(f"/models/{name}/log", json={"id_field": "order"} | settings))


def logged(service, ref, count):
    def listing():
        return (page := ok(service.client.get(f"/models/{ref}/predictions?limit=1000")))["total"] == count and page

    return eventually(listing)["rows"]


def post_outcomes(service, name, outcomes):
    body = {"outcomes": [{"id": row_id, "outcome": outcome} for row_id, outcome in outcomes.items()]}
    return service.client.post(f"/models/{name}/outcomes", json=body)


def numbered(rows):
    return [row | {"order": number} for number, row in enumerate(rows)]


def stored_rows(service, name):
    """How many rows each monitoring table has of this model, or of none that exists."""
    others = select(tables.versions.c.id).where(tables.versions.c.name != name)
    filters = {of: of.c.version_id.not_in(others) for of in (tables.traffic, tables.log_blocks)}
    filters |= {of: of.c.name == name for of in (tables.logs, tables.outcomes)}
    with closing(Database(service.database_url)) as database:
        counts = [select(func.count()).select_from(of).where(own) for of, own in filters.items()]
        return database.read_now(lambda connection: [connection.scalar(count) for count in counts])


def test_every_way_of_predicting_is_counted_and_logged_once_the_log_is_on(each_service):
    service, name = each_service, fit(each_service)["name"]
    ok(send_predict(service, name, [{"x": None, "order": "before"}]))
    problem(service.client.get(f"/models/{name}/predictions"), 409)
    start_log(service, name)
    one = ok(send_predict(service, name, [{"x": 1, "order": "A-1", "card": "4111"}]))
    ok(send_predict(service, name, [{"x": 30, "order": "nul\0"}] * 300 + [{"x": "bad"}], on_error="skip"))
    ok(send_predict(service, name, monitor=False))
    problem(send_predict(service, name, [{"x": 1}, {"x": "bad"}]), 422)
    file = {"file": as_csv([{"X": 2, "order": "007"}])}
    assert service.client.post("/predict/file", data={"model": name}, files=file).status_code == 200

    drift = ok(service.client.get(f"/models/{name}/drift"))
    assert (drift["rows"], drift["drifted"], drift["features"][0]["missing"]["rows"]) == (303, True, 1)
    assert [rule["rows"] for rule in drift["rules"]] in ([3, 300], [2, 301])
    from_file, *batch, single = logged(service, name, 302)
    assert (single["prediction_id"], single["answer"]) == (one["id"], one["predictions"][0])
    assert (single["row_id"], single["inputs"], single["outcome"]) == ("A-1", {"x": 1}, None)
    assert (from_file["row_id"], from_file["answer"]["prediction"]) == ("007", "a")
    assert sorted(row["position"] for row in batch) == list(range(300))
    assert ok(service.client.get(f"/models/{name}/predictions?row_id=A-1"))["rows"] == [single]


def test_live_metrics_use_only_rows_with_an_outcome_and_compare_the_shadow(each_service):
    service, name, rows = each_service, new_name(), numbered(mixed_rows(300, seed=1))
    fit_mixed(service, name, params={"max_depth": 1})
    fit_mixed(service, name)
    ok(service.client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    start_log(service, name)
    live = ok(send_predict(service, name, rows))["predictions"]
    shadow = ok(send_predict(service, f"{name}@2", rows, monitor=False))["predictions"]
    assert ok(post_outcomes(service, name, {0: "yes", 1: "no", 250: "yes"}))["unmatched"] == 0
    assert [row["shadow"] for row in logged(service, f"{name}@2", 300)] == [True] * 300
    truth = {str(row["order"]): row["late"].upper() for row in rows[:200]}
    receipt = ok(post_outcomes(service, name, truth | {250: None, "unknown": "no"}))
    assert receipt == {"stored": 201, "withdrawn": 1, "unmatched": 1, "warnings": []}

    found, late = ok(service.client.get(f"/models/{name}/live-metrics")), [row["late"] == "yes" for row in rows[:200]]
    own, other = (np.array([answer["probabilities"]["yes"] for answer in answers]) for answers in (live, shadow))
    assert (found["rows"], found["rows_without_outcome"], found["against"]["model"]) == (200, 100, f"{name}@2")
    assert found["metrics"]["auc"]["value"] == pytest.approx(roc_auc_score(late, own[:200]))
    gain = brier_score_loss(late, other[:200]) - brier_score_loss(late, own[:200])
    assert found["against"]["difference"]["brier"]["value"] == pytest.approx(gain)

    report = eventually(lambda: (found := ok(service.client.get(f"/models/{name}/shadow")))["rows"] and found)
    assert report["agreement"] == np.mean(
        [a["prediction"] == b["prediction"] for a, b in zip(live, shadow, strict=True)]
    )
    assert (report["rows"], report["mean_difference"]) == (300, pytest.approx(np.abs(own - other).mean()))


def test_the_shadow_decides_by_each_requests_policy_and_is_compared_band_by_band(each_service):
    service, name, rows = each_service, new_name(), numbered(mixed_rows(300, seed=1))
    fit_mixed(service, name, params={"max_depth": 1}, positive="yes")
    unused = set(fit_mixed(service, name, positive="yes")["used_columns"]) - set(
        ok(service.client.get(f"/models/{name}"))["used_columns"]
    )
    bands = [{"name": "allow"}, {"name": "review", "min_score": 0.55}, {"name": "block", "min_score": 0.8}]
    policy, strict = (
        ok(service.client.post("/policies", json={"name": name, "bands": bands, "never_cite": banned}), 201)["ref"]
        for banned in ([], [min(unused)])
    )
    ok(service.client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    start_log(service, name)
    decided = [
        [
            answer["decision"]
            for answer in ok(send_predict(service, ref, rows, policy=policy, monitor=False))["predictions"]
        ]
        for ref in (name, f"{name}@2")
    ]
    for part in (rows[:1], rows[1:200]):
        ok(send_predict(service, name, part, policy=policy))
    form = {"model": name, "options": json.dumps({"policy": policy})}
    file = pl.DataFrame(rows[200:]).write_csv().encode()
    service.client.post("/predict/file", data=form, files={"file": file}).raise_for_status()
    ok(send_predict(service, name, rows[:5], policy=strict))

    report = eventually(lambda: (found := ok(service.client.get(f"/models/{name}/shadow")))["rows"] == 305 and found)
    used, unusable, labels = report["decisions"]
    expected = Counter(zip(*decided, strict=True))
    assert {(a, b): n for a, row in used["pairs"].items() for b, n in row.items() if n} == expected
    flagged, differing = 300 - expected["allow", "allow"], sum(n for (a, b), n in expected.items() if a != b)
    assert f"differently on {differing} of the {flagged} rows that either flags" in report["summary"][0]
    assert [band["shadow"] for band in used["bands"]] == [decided[1].count(band["name"]) for band in used["bands"]]
    assert (unusable["policy"], unusable["undecided_rows"], labels["policy"], labels["rows"]) == (strict, 5, None, 305)
    (first,) = ok(service.client.get(f"/models/{name}@2/predictions?row_id=7"))["rows"]
    assert (first["answer"]["decision"], first["answer"]["policy"]) == (decided[1][7], policy)
    assert (
        f"cannot be used with {strict}"
        in ok(service.client.put(f"/models/{name}/aliases/live", json={"version": 2}))["warnings"][-1]["message"]
    )


def test_a_shadow_needs_no_log_and_its_failures_are_its_own(service):
    name = fit(service)["name"]
    fit(service, name, rows=[{"z": row["x"], "y": row["y"]} for row in table()])
    ok(service.client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    assert ok(send_predict(service, name, [{"x": 1}, {"x": 1, "z": 1}, {"x": 1, "z": 39}]))["model"] == f"{name}@1"
    report = eventually(lambda: (found := ok(service.client.get(f"/models/{name}/shadow")))["rows"] and found)
    assert (report["rows"], report["failed_rows"], report["agreement"]) == (2, 1, 0.5)
    assert stored_rows(service, name)[1:] == [0, 0, 0]


def test_a_shadow_of_other_classes_is_not_compared(service):
    name = fit(service)["name"]
    fit(service, name, rows=table("low", "high"))
    ok(service.client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    ok(send_predict(service, name))
    report = eventually(lambda: (found := ok(service.client.get(f"/models/{name}/shadow")))["failed_rows"] and found)
    assert (report["rows"], report["agreement"], report["mean_difference"]) == (0, None, None)


def test_the_shadow_gets_requests_joined_but_a_bounded_number_of_rows_at_once():
    def queued(n_rows):
        request = json.dumps({"model": "m", "rows": [{"x": x} for x in range(n_rows)]}).encode()
        return ShadowRecords(0, str(n_rows), request, None, np.arange(float(n_rows)).tobytes(), [], (1, 2500))

    chunks = list(
        shadow._record_chunks(
            [queued(3), queued(4100)], plaintree.fit(table(), "y", algorithm="cart").predictor, lambda _: None
        )
    )
    assert [len(chunk.source) for chunk in chunks] == [2003, 2000, 100]
    assert [
        (part.first_position + row - start, chunk.source[row]["x"], *part.outputs[row - start])
        for chunk in chunks
        for part, start, rows in shadow._placed(chunk)
        for row in rows
    ] == [(x,) * 3 for x in [*range(3), *range(4100)] if x not in (1, 2500)]


def test_several_numbers_count_for_every_answer_of_an_id_and_inputs_can_stay_out(service):
    name, rows = new_name(), numbered(mixed_rows(40, seed=1))
    fit_mixed(service, name, ["score", "spend"])
    start_log(service, name, keep_inputs=False)
    first = ok(send_predict(service, name, [row | {"amount": 1} for row in rows]))["predictions"]
    last = ok(send_predict(service, name, rows))["predictions"]
    assert {(row["inputs"], row["answer"]["reason"]) for row in logged(service, name, 80)} == {(None, None)}
    problem(post_outcomes(service, name, {0: 1.5}), 422)
    problem(post_outcomes(service, name, {0: {"score": 1e300, "spend": 1}}), 422)
    ok(post_outcomes(service, name, {row["order"]: {"score": row["score"], "spend": row["spend"]} for row in rows}))
    errors = np.abs(
        [[a["prediction"]["spend"] - row["spend"] for a, row in zip(own, rows, strict=True)] for own in (first, last)]
    )
    for query, counted in {"": errors, "?answers=first": errors[:1], "?answers=last": errors[1:]}.items():
        found = ok(service.client.get(f"/models/{name}/live-metrics{query}"))
        mae, by_id = found["targets"]["spend"]["metrics"]["mae"], counted.mean(axis=0)
        assert (found["rows"], found["ids"], mae["value"]) == (counted.size, 40, pytest.approx(by_id.mean()))
        assert np.log(mae["high"] / mae["value"]) == pytest.approx(1.96 * sem(by_id) / by_id.mean(), rel=1e-3)


def test_two_versions_answers_are_paired_by_request_or_else_from_the_last():
    own = [("a", 1), ("b", 2), ("a", 3), ("b", 4), ("c", 5), ("a", 6)]
    other = [("a", 3), ("b", 7), ("a", 8), ("d", 9)]
    assert [side.tolist() for side in pair_answers(own, other)] == [[2, 3], [0, 1]]


def test_the_log_keeps_all_that_was_answered_and_all_that_it_was_read_from(service):
    numbers, classes = fit(service, rows=table(1.5, 9.5), task="regression")["name"], fit(service, positive="b")["name"]
    bands = [{"name": "allow"}, {"name": "review", "cost": 5}]
    ok(service.client.post("/policies", json={"name": classes, "bands": bands, "amount": "sum"}), 201)
    for name, asked, inputs in (
        (numbers, {"interval": 0.8, "quantiles": [0.9], "exceeds": [2]}, {"x": 30}),
        (classes, {"policy": f"{classes}@1"}, {"x": 30, "sum": 80}),
    ):
        start_log(service, name)
        (answer,) = ok(send_predict(service, name, [{"x": 30, "sum": 80, "Order ": "A-1"}], **asked))["predictions"]
        (row,) = logged(service, name, 1)
        assert (row["row_id"], row["inputs"]) == ("A-1", inputs)
        assert {field: row["answer"][field] for field in answer} == answer


def test_outcomes_that_cannot_be_used_are_refused_whole(service):
    name = fit(service)["name"]
    assert "off" in problem(post_outcomes(service, name, {1: "a"}), 409)["detail"]
    start_log(service, name, id_field=None)
    assert "id_field" in problem(post_outcomes(service, name, {1: "a"}), 409)["detail"]
    start_log(service, name)
    for bad in ("c", "", ["a"], {"other": "a"}):
        assert problem(post_outcomes(service, name, {1: "a", 2: bad}), 422)["errors"][0]["row"] == 1
    assert stored_rows(service, name)[3] == 0
    assert ok(service.client.get(f"/models/{name}/live-metrics"))["rows"] == 0
    ok(send_predict(service, name, [{"x": 1, "order": 1}]))
    ok(post_outcomes(service, name, {1: "a"}))
    logged(service, name, 1)
    assert ok(service.client.get(f"/models/{name}/live-metrics"))["warnings"][0]["code"] == "one_outcome"


def test_deleting_a_model_removes_all_that_was_kept_of_its_traffic(each_service):
    service, name = each_service, fit(each_service)["name"]
    start_log(service, name)
    ok(send_predict(service, name, [{"x": 1, "order": "private-order"}]))
    ok(post_outcomes(service, name, {"private-order": "a"}))
    eventually(lambda: stored_rows(service, name) == [1, 1, 1, 1])
    ok(send_predict(service, name, [{"x": 1, "order": "private-order"}]))  # still in memory at the deletion
    ok(service.client.delete(f"/models/{name}@1"), 204)
    time.sleep(1.5)
    assert stored_rows(service, name) == [0, 0, 0, 0]
    assert not any(b"private-order" in file.read_bytes() for file in Path(service.log_path.parent).glob("*.*"))


def test_a_refused_deletion_leaves_the_log_whole(service):
    name = fit(service)["name"]
    fit(service, name)
    start_log(service, name)
    ok(send_predict(service, name))
    rows = logged(service, name, 1)
    problem(service.client.delete(f"/models/{name}@1"), 409)
    ok(service.client.delete(f"/models/{name}@2"), 204)
    assert logged(service, name, 1) == rows


def test_a_stop_saves_what_is_waiting_and_a_start_prunes_what_is_old(start_service, database_url):
    service = start_service(database_url)
    kept, brief = fit(service)["name"], fit(service)["name"]
    for name in (kept, brief):
        start_log(service, name, keep_days=1)
        ok(post_outcomes(service, name, {1: "a"}))
    for name in (kept, brief):
        ok(send_predict(service, name, [{"x": 1, "order": 1}]))
    service.stop()
    assert stored_rows(service, kept) == stored_rows(service, brief) == [1, 1, 1, 1]
    with closing(Database(database_url)) as database:  # Only now, or the first service might prune before it stops.
        shorten = update(tables.logs).filter_by(name=brief).values(keep_days=1e-9)
        database.write_now(lambda connection: connection.execute(shorten).rowcount)
    service = start_service(database_url)
    eventually(lambda: stored_rows(service, brief) == [1, 0, 1, 0])
    assert stored_rows(service, kept) == [1, 1, 1, 1]
    ok(service.client.delete(f"/models/{kept}/log"), 204)
    assert stored_rows(service, kept) == [1, 0, 0, 0]


def test_the_log_and_the_shadow_get_what_tensors_files_and_large_batches_were_answered(service):
    name, rows = new_name(), numbered(mixed_rows(300, seed=1, gaps=0))
    fit_mixed(service, name)
    fit_mixed(service, name, params={"max_depth": 1})
    ok(service.client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    ok(
        service.client.post(
            "/policies", json={"name": name, "bands": [{"name": "a"}, {"name": "b", "min_score": 0.5}]}
        ),
        201,
    )
    start_log(service, name)
    refs = (f"{name}@1", f"{name}@2")

    def answers(ref, **fields):
        given = ok(send_predict(service, ref, rows, monitor=False, **fields))["predictions"]
        return [answer | {"policy": f"{name}@1"} for answer in given] if fields else given

    def tensors(count):
        types = {"amount": "FP64", "age": "INT64", "port": "BYTES", "size": "BYTES", "member": "BOOL"}
        inputs = [
            {"name": column, "datatype": kind, "shape": [count], "data": [row[column] for row in rows[:count]]}
            for column, kind in types.items()
        ]
        return ok(service.client.post(f"/v2/models/{name}/infer", json={"inputs": inputs}))["id"]

    form = {"model": name, "options": f'{{"policy": "{name}"}}'}
    file = service.client.post("/predict/file", data=form, files={"file": json.dumps(rows).encode()})
    decided = ok(send_predict(service, name, rows, policy=name, explain=True))["id"]
    options = {tensors(2): {}, tensors(300): {}, decided: {"policy": name}}
    options[file.headers["Plaintree-Prediction-Id"]] = {"policy": name}
    for ref in refs:
        expected = {answer_id: answers(ref, **fields) for answer_id, fields in options.items()}
        for row in logged(service, ref, 902):
            assert row["answer"] == expected[row["prediction_id"]][row["position"]]
