"""The Open Inference Protocol, through NVIDIA Triton's own client."""

import json

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.service.support import fit, ok, problem, send_predict, table
from tests.support import UNPRUNED, mixed_rows

FEATURES = {"amount": "FP64", "port": "BYTES", "member": "BOOL"}
ROWS = [row | {"member": bool(row["member"])} for row in mixed_rows(300, seed=1)]


@pytest.fixture
def triton(service):
    with InferenceServerClient(service.url.removeprefix("http://")) as client:
        yield client


@pytest.fixture(scope="module", autouse=True)
def _models(service):
    fit(service, "v2-late", rows=ROWS, target="late", features=list(FEATURES), params=UNPRUNED | {"max_depth": 6})
    fit(service, "v2-step", rows=table(10, 20))
    fit(service, "v2-step", rows=table(False, True))
    fit(service, "v2-step", rows=[{"x": x, "y": y} for x, y in [(0, 1.5), (0.2, 2.5)] * 20], task="regression")


def tensor(name, cells, dtype=None, binary=True):
    array = np.array(cells, dtype)
    return InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)


def test_health_and_metadata(triton):
    assert (triton.is_server_live(), triton.is_server_ready()) == (True, True)
    assert triton.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert [triton.is_model_ready("v2-step", version) for version in ("", "2", "live", "9")] == [True] * 3 + [False]
    assert not triton.is_model_ready("v2-absent")
    metadata = triton.get_model_metadata("v2-late")
    assert {of["name"]: of["datatype"] for of in metadata["inputs"]} == FEATURES
    outputs = ["prediction", "probability_no", "probability_yes", "rule", "reason", "warnings"]
    assert [of["name"] for of in metadata["outputs"]] == outputs


def test_metadata_lists_every_version_that_can_predict(service, triton):
    for _ in range(3):
        fit(service, "v2-several")
    ok(service.client.delete("/models/v2-several@2"), 204)
    assert [triton.get_model_metadata("v2-several", version)["versions"] for version in ("", "3")] == [["1", "3"]] * 2


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("count", [0, 30, 3000])
def test_the_answers_are_those_of_predict(service, triton, binary, count):
    rows = ([ROWS[0] | {"port": "Atlantis"}, *ROWS] * 10)[:count]
    inputs = [
        tensor("amount", [row["amount"] for row in rows], float, binary),
        tensor("port", [row["port"] or "" for row in rows], object, binary),
        tensor("member", [row["member"] for row in rows], bool, binary),
    ]
    served = ok(send_predict(service, "v2-late", rows))["predictions"]
    expected = {name: [answer[name] for answer in served] for name in ("prediction", "rule", "reason")}
    expected["probability_yes"] = [answer["probabilities"]["yes"] for answer in served]
    expected["warnings"] = [" ".join(of["message"] for of in answer["warnings"]) for answer in served]
    outputs = None if binary else [InferRequestedOutput(name, binary_data=False) for name in expected]
    result = triton.infer("v2-late", inputs, outputs=outputs, request_id="42")
    for name, cells in expected.items():
        wanted = [cell.encode() if binary and isinstance(cell, str) else cell for cell in cells]
        assert result.as_numpy(name).tolist() == wanted
    assert result.get_response().items() >= {"id": "42", "model_name": "v2-late", "model_version": "1"}.items()


@pytest.mark.parametrize(("version", "dtype", "labels"), [("1", np.int64, [10, 20]), ("2", bool, [False, True])])
@pytest.mark.parametrize("cells", [np.uint8([1, 30]), np.float16([[1], [30]]), np.array(["1", "30"], object)])
def test_any_type_goes_in_and_labels_keep_theirs(triton, version, dtype, labels, cells):
    predicted = triton.infer("v2-step", [tensor("x", cells)], version).as_numpy("prediction")
    assert (predicted.dtype, predicted.tolist()) == (dtype, labels)


@pytest.mark.parametrize("binary", [True, False])
def test_a_short_float_means_its_decimal(triton, binary):
    result = triton.infer("v2-step", [tensor("x", [0.1, 0.1001], np.float32, binary)], "3")
    assert result.as_numpy("reason").tolist() == [b"x <= 0.1", b"x > 0.1"]


@pytest.mark.parametrize(
    ("name", "inputs", "options", "cause"),
    [
        ("v2-absent", [tensor("x", [1.0])], {}, "no model called"),
        ("v2-step", [tensor("z", [1.0])], {}, "field x"),
        ("v2-step", [tensor("x", [1.0, np.inf])], {}, "Row 1, field x"),
        ("v2-step", [tensor("x", [[1.0, 2.0]])], {}, "each column as an input"),
        ("v2-step", [tensor("x", [1.0]), tensor("z", [1.0, 2.0])], {}, "differ in length"),
        ("v2-step", [tensor("x", [1.0])] * 2, {}, "same name"),
        ("v2-step", [tensor("x", [b"\xff"], object)], {}, "not UTF-8"),
        ("v2-step", [tensor("x", [1.0])], {"outputs": [InferRequestedOutput("odds")]}, "no output 'odds'"),
        ("v2-step", [tensor("x", [1.0])], {"sequence_id": 4}, "sequence_id"),
        ("v2-step", [tensor("x", [1.0])], {"request_compression_algorithm": "deflate"}, "deflate"),
    ],
)
def test_the_client_shows_the_cause_of_an_error(triton, name, inputs, options, cause):
    with pytest.raises(InferenceServerException, match=rf"^\[4\d\d\] (?!an exception).*{cause}"):
        triton.infer(name, inputs, **options)


@pytest.mark.parametrize(
    ("datatype", "size", "raw"),
    [("FP64", 8, b"1234"), ("FP64", 4, b"1234"), ("FP32", 8, bytes(8)), ("BYTES", 5, b"\2\0\0\0a"), ("BYTES", 1, b"a")],
)
def test_binary_data_of_the_wrong_size_is_refused(service, datatype, size, raw):
    wrong = {"name": "x", "shape": [1], "datatype": datatype, "parameters": {"binary_data_size": size}}
    head = json.dumps({"inputs": [wrong]}).encode()
    headers = {"Inference-Header-Content-Length": str(len(head))}
    refusal = problem(service.client.post("/v2/models/v2-step/infer", content=head + raw, headers=headers), 422)
    assert refusal["error"] == refusal["detail"]
