"""The client commands against a real service."""

import csv
import io
import json
import os
import subprocess
import sys

import openpyxl
import pytest

from plaintree.explain.page import list_page
from plaintree.model.document import to_json
from tests.cli.support import environment, readme_blocks, require, run
from tests.explain.test_page import loans

HOSTILE = "[bold]x[/bold] :smile: \x1b[2J\x07\x9b31m"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    run("plaintree example > churn.csv", folder)
    return folder / "churn.csv"


@pytest.fixture(scope="module")
def first_report(service, table):
    command = ["plaintree", "fit", table, "--name", "cli", "--target", "left", "--algorithm", "cart"]
    return run(command, table.parent, PLAINTREE_URL=service.url).stdout


@pytest.fixture
def plaintree(service, tmp_path, first_report):
    return lambda *arguments, **more: run(["plaintree", *arguments], tmp_path, PLAINTREE_URL=service.url, **more)


def test_the_readme_example_runs(service, tmp_path):
    require("curl")
    commands, printed, request, answer = readme_blocks("Fit and predict")
    lines = run(commands, tmp_path, PLAINTREE_URL=service.url).stdout.splitlines()
    assert [line for line in printed.splitlines() if line not in lines] == []
    assert len((tmp_path / "scored.csv").read_text().splitlines()) == 1001
    served = json.loads(run(request.replace("http://127.0.0.1:8000", service.url), tmp_path).stdout)
    (expected,) = (shown := json.loads(answer))["predictions"]
    expected["probabilities"] = pytest.approx(expected["probabilities"], rel=1e-12)  # Another CPU may round `exp` so.
    assert served | {"id": "…"} == shown


def test_a_fit_reports_size_and_metrics_beside_the_baseline(service, first_report):
    version = service.client.get("/models/cli").json()
    metrics, rows = version["metrics"], [line.split() for line in first_report.splitlines()]
    assert f"Size: {version['size']['leaves']} rules" in first_report
    assert ["AUC", f"{metrics['auc']:.3f}", "0.500"] in rows
    assert ["accuracy", f"{metrics['accuracy']:.3f}", f"{metrics['baseline']['accuracy']:.3f}"] in rows


def test_a_fit_without_lines_prints_its_rules_unless_they_are_many(plaintree):
    def fit(step, *flags):
        rows = "x,y\n" + "".join(f"{x},{'ab'[x // step % 2]}\n" for x in range(400))
        return plaintree("fit", "/dev/stdin", "--name", "cli-rules", "--target", "y", *flags, stdin=rows).stdout

    default, rules = fit(200), plaintree("rules", "cli-rules@1").stdout
    assert rules.startswith("1. If x ")
    assert f"\n\n{rules}\nOn 400 held-out rows" in default
    many = fit(10, "--algorithm", "cart", "--folds", "0", "--options", '{"params": {"cp": 0, "max_depth": 60}}')
    assert "`plaintree rules cli-rules@2` prints its rules." in many
    assert "If x " not in many
    assert "rules" not in fit(200, "--algorithm", "boosting", "--folds", "0").replace("cli-rules", "")


def test_options_reach_the_service_and_join_the_json(plaintree, table):
    options = '{"algorithm": "cart", "params": {"min_samples_split": 50}}'
    flags = ["--max-depth", "1", "--ignore", "plan", "--folds", "0", "--seed", "0", "--options", options, "--json"]
    version = json.loads(plaintree("fit", table, "--name", "cli-options", "--target", "left", *flags).stdout)
    assert (version["params"]["max_depth"], version["params"]["min_samples_split"]) == (1, 50)
    assert (version["used_columns"], version["size"]["leaves"], version["metrics"]) == (["months"], 2, {})


def test_several_targets_from_a_pipe_are_scored_one_by_one(plaintree):
    rows = "x,a,b\n" + "".join(f"{x},{x * 1.5},{-x * 2.5}\n" for x in range(100))
    fit = ["fit", "/dev/stdin", "--name", "cli-pipe", "--target", "a", "--target", "b", "--max-terms", "1"]
    printed = plaintree(*fit, stdin=rows).stdout
    assert all(part in printed for part in ("On 100 held-out rows", "a RMSE", "b RMSE"))
    assert "not live" not in printed
    assert "2. Add one amount from each line, for each target." in printed
    assert "not live. Ask for it as cli-pipe@2" in plaintree(*fit, stdin=rows).stdout


def test_a_model_with_lines_is_printed_as_its_page(plaintree, service):
    service.client.post("/models/cli-page/import", content=to_json(loans()))
    assert plaintree("rules", "cli-page").stdout == plaintree("page", "cli-page").stdout == f"{list_page(loans())}\n"
    assert json.loads(plaintree("rules", "cli-page", "--json").stdout)["link"] == "softmax"


def test_predictions_are_the_services_bytes(plaintree, service, table, tmp_path):
    served = service.client.post("/predict/file", data={"model": "cli"}, files={"file": table.read_bytes()})
    kept, link = tmp_path / "kept.csv", tmp_path / "link.csv"
    kept.touch(0o600)
    link.symlink_to(kept)
    assert "cli@1" in plaintree("predict", table, "--model", "cli", "-o", link).stderr
    assert (kept.read_bytes(), kept.stat().st_mode & 0o777) == (served.content, 0o600)
    assert plaintree("predict", table, "--model", "cli").stdout == served.text


def test_a_scored_file_suits_its_spreadsheet_and_failed_rows_are_counted(plaintree, tmp_path):
    (tmp_path / "german.csv").write_text("months;plan\n3,5;basic\nsoon;plus\n")
    command = "predict", "german.csv", "--model", "cli", "--skip-bad-rows"
    result = plaintree(*command)
    assert result.stdout.splitlines()[1].startswith("3,5;basic;yes;0,")
    assert "1 of 2 rows could not be scored" in result.stderr
    plaintree(*command, "-o", "scored.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook(tmp_path / "scored.xlsx").active[2][:3]] == [
        3.5,
        "basic",
        "yes",
    ]


def test_skipped_lines_are_told(plaintree, tmp_path):
    (tmp_path / "spaced.csv").write_text("months,plan\n3,basic\n,\n40,plus\n")
    assert "Warning: Skipped blank rows" in plaintree("predict", "spaced.csv", "--model", "cli").stderr


def test_a_bad_row_leaves_the_output_alone_unless_skipped(plaintree, tmp_path):
    (tmp_path / "new.csv").write_text("months,plan\n3,basic\nsoon,basic\nlate,basic\n")
    (output := tmp_path / "out.csv").write_text("earlier")
    predict = ["predict", "new.csv", "--model", "cli", "-o", "out.csv"]
    assert "row 2, field months: Expected a number, not 'late'" in plaintree(*predict, status=1).stderr
    assert (output.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)
    plaintree(*predict, "--skip-bad-rows")
    good, bad, _ = csv.DictReader(io.StringIO(output.read_text()))
    assert (good["prediction"], good["error"], bad["prediction"], bool(bad["error"])) == ("yes", "", "", True)


def test_rules_and_models_list_what_the_service_holds(plaintree, service):
    printed = plaintree("rules", "cli@live").stdout
    rules = service.client.get("/models/cli/rules").json()["rules"]
    assert len(rules) > 1
    assert all(f"{rule['id']}. {rule['text']}\n" in printed for rule in rules)
    header, row = plaintree("models", "cli").stdout.splitlines()
    assert row.split()[:3] == ["cli@1", "live", "ready"]
    assert row[header.index("leaves") :].split()[0] == str(len(rules))
    assert "no model called absent" in plaintree("models", "absent", status=1).stderr


def test_the_services_detail_is_shown(plaintree, service):
    assert plaintree("rules", "nobody", status=1).stderr == service.client.get("/models/nobody").json()["detail"] + "\n"


def test_users_text_stays_text_on_a_terminal(plaintree, service, tmp_path):
    (tmp_path / "odd.csv").write_text(f"x,{HOSTILE}\n" + "".join(f"{x},{HOSTILE}{x // 50}\n" for x in range(100)))
    printed = [
        plaintree("fit", "odd.csv", "--name", "cli-odd", "--target", HOSTILE, "--algorithm", "cart").stdout,
        plaintree("rules", "cli-odd").stdout,
        plaintree("models", "cli-odd").stdout,
    ]
    screen, terminal = os.openpty()
    env = environment(PLAINTREE_URL=service.url)
    predict = ["plaintree", "predict", "odd.csv", "--model", "cli-odd"]
    with subprocess.Popen(predict, cwd=tmp_path, env=env, stdout=terminal), os.fdopen(screen) as reader:
        printed.append(reader.readline())
        printed += [reader.readline() for _ in range(100)][-1:]
    os.close(terminal)
    for text in printed:
        assert "[bold]x[/bold] :smile:" in text
        assert not set(text) & set("\x1b\x07\x9b")


def test_client_commands_load_nothing_heavy(service, tmp_path):
    command = [sys.executable, "-X", "importtime", "-c", "from plaintree_service.cli import main; main()", "models"]
    log = run(command, tmp_path, PLAINTREE_URL=service.url).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "httpx" in imported
    assert not imported & {"numba", "numpy", "polars", "fastapi", "sqlalchemy", "pydantic"}
