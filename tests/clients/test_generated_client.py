"""A client generated from the OpenAPI document, as a back-end team would make one."""

import csv
import importlib
import io
import sys

import pytest

from tests.cli.support import run

pytestmark = pytest.mark.system

ROWS = [{"months": months, "plan": "basic", "left": "yes" if months < 12 else "no"} for months in range(1, 25)] * 3
CSV = "months,plan,left\n" + "".join(f"{row['months']},{row['plan']},{row['left']}\n" for row in ROWS)


@pytest.fixture(scope="module")
def generated(service, tmp_path_factory):
    """Imports a module of the generated package."""
    folder = tmp_path_factory.mktemp("client")
    (folder / "openapi.json").write_bytes(service.client.get("/openapi.json").content)
    run("openapi-python-client generate --path openapi.json --meta none --fail-on-warning", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(folder), *sys.path])
        yield lambda name: importlib.import_module(f"plaintree_client.{name}")


@pytest.fixture
def models(generated):
    return generated("models")


@pytest.fixture
def call(generated, service):
    with generated("client").Client(service.url, raise_on_unexpected_status=True) as client:
        yield lambda operation, *path, **more: generated(f"api.{operation}").sync(*path, client=client, **more)


def test_records_are_fitted_with_typed_settings_and_predicted(call, models):
    rows = [models.FitRequestRowsType0Item.from_dict(row) for row in ROWS]
    params = models.Params(max_depth=1)
    body = models.FitRequest(name="client-json", target="left", rows=rows, params=params, wait=300)
    version = call("fits.fit", body=body)
    assert (version.ref, version.status, version.size.leaves) == ("client-json@1", models.Status.READY, 2)
    assert version.metrics.auc > 0.95

    question = [models.PredictRequestRowsItem.from_dict({"months": months}) for months in (3, 20)]
    answer = call("predictions.predict", body=models.PredictRequest(model="client-json", rows=question, explain=True))
    assert [(row.prediction, row.reason) for row in answer.predictions] == [
        ("yes", "months <= 11"),
        ("no", "months > 11"),
    ]
    assert [rule.prediction for rule in call("models.get_rules", "client-json").rules] == ["yes", "no"]
    assert [node.features for node in call("models.get_tree", "client-json").nodes] == [["months"], [], []]
    assert call("models.list_models", name="client-json").models == [version]
    assert "SELECT" in call("models.export_model", "client-json", format_=models.ExportFormat.SQL)
    assert "<svg" in call("pictures.get_picture", "client-json", models.PictureName.TREE)


def test_several_targets_are_read_by_name(call, models):
    rows = [{"x": x, "y": x // 20 + 0.5, "z": x // 20 * 2.5} for x in range(40)]
    fit = {"name": "client-two", "target": ["y", "z"], "task": "regression", "algorithm": "cart", "wait": 300}
    assert call("fits.fit", body=models.FitRequest.from_dict(fit | {"rows": rows})).target == ["y", "z"]
    question = models.PredictRequest.from_dict({"model": "client-two", "rows": [{"x": 30}], "explain": True})
    (answer,) = call("predictions.predict", body=question).predictions
    assert (answer.prediction["z"], answer.baseline["z"], answer.contributions["z"]["x"]) == (2.5, 1.25, 1.25)


def test_a_file_is_fitted_and_predicted(call, models, generated):
    def file():
        return generated("types").File(io.BytesIO(CSV.encode()), "churn.csv", "text/csv")

    form = models.FitForm(file=file(), name="client-file", target="left", options='{"wait": 300}')
    assert call("fits.fit_file", body=form).ref == "client-file@1"
    scored = call("predictions.predict_file", body=models.PredictForm(file=file(), model="client-file"))
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(scored))] == [row["left"] for row in ROWS]


def test_errors_arrive_as_typed_problems(call, models):
    problem = call("fits.fit", body=models.FitRequest.from_dict({"name": "client-bad", "target": "gone", "rows": ROWS}))
    assert (type(problem), problem.status) == (models.Problem, 422)
    assert "gone" in problem.detail
    assert call("models.get_model", "client-bad").status == 404
