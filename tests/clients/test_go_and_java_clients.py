"""Go and Java clients, generated from the OpenAPI document by openapi-generator with its default options."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.cli.support import lack, require, run
from tests.service.support import as_csv, table

pytestmark = pytest.mark.system

HERE = Path(__file__).parent
JARS = [
    Path(f"/usr/share/java/{name}.jar") for name in ("gson", "okhttp", "okio", "jsr305", "geronimo-annotation-1.3-spec")
]
# Debian lacks these libraries. The client names them, but needs nothing of them unless it logs its requests.
STAND_INS = {
    "io.gsonfire.TypeSelector": "",
    "io.gsonfire.GsonFireBuilder": """
        public com.google.gson.GsonBuilder createGsonBuilder() { return new com.google.gson.GsonBuilder(); }""",
    "org.openapitools.jackson.nullable.JsonNullable<T>": "public native boolean isPresent(); public native T get();",
    "okhttp3.logging.HttpLoggingInterceptor implements okhttp3.Interceptor": """
        public enum Level { BODY }
        public native void setLevel(Level level);
        public native okhttp3.Response intercept(Chain chain);""",
}


@pytest.fixture
def generate(service, tmp_path):
    require("java")
    (tmp_path / "openapi.json").write_bytes(service.client.get("/openapi.json").content)
    (tmp_path / "steps.csv").write_bytes(as_csv(table()))
    command = "openapi-generator-cli generate --input-spec openapi.json --generator-name {} --output {}"
    return lambda language, folder: run(command.format(language, folder), tmp_path, JAVA_OPTS="-XX:TieredStopAtLevel=1")


def assert_read_rightly(printed, service, language):
    read = json.loads(printed)
    scored = csv.DictReader(io.StringIO(read.pop("scored")))
    assert [row["prediction"] for row in scored] == [row["y"] for row in table()]
    assert read == {
        "text": {"prediction": "yes", "probability": 1, "baseline": 0.5, "contribution": 0.5, "reason": "x > 20.5"},
        "boolean": False,
        "number": {"prediction": 5_000_000_001, "positive": 7},
        "regression": 123456789.25,
        "several": {"prediction": 5, "contribution": 2},
        "constant": 2,
        "sql": service.client.get(f"/models/{language}-file/export?format=sql").text,
        "missing": "unseen_missing",
        "refusal": [422, "x"],
        "takes_new_fields": True,
    }


def test_go_compiles_fits_and_predicts(service, generate, tmp_path):
    require("go")
    generate("go", "src/plaintree")
    without_modules = {"GO111MODULE": "off", "GOPATH": str(tmp_path), "CGO_ENABLED": "0"}
    printed = run(["go", "run", HERE / "go/main.go", service.url], tmp_path, **without_modules).stdout
    assert_read_rightly(printed, service, "go")


def test_java_compiles_fits_and_predicts(service, generate, tmp_path):
    require("javac")
    if missing := [str(jar) for jar in JARS if not jar.exists()]:
        lack(" and ".join(missing))
    generate("java", "client")
    sources = tmp_path / "client/src/main/java"
    shutil.copy(HERE / "java/Main.java", sources)
    for declaration, body in STAND_INS.items():
        package, name, rest = re.fullmatch(r"([\w.]+)\.(\w+)(.*)", declaration).groups()
        (sources / f"{name}.java").write_text(f"package {package}; public class {name}{rest} {{ {body} }}")
    # Debian has OkHttp 3, which takes a body's media type first.
    transport = sources / "org/openapitools/client/ApiClient.java"
    body_and_type = r"(?<=RequestBody\.create\()([^,]+), ([^()]*(?:\([^()]*\))?)"
    transport.write_text(re.sub(body_and_type, r"\2, \1", transport.read_text()))

    classes = ":".join(map(str, ["classes", *JARS]))
    javac = ["javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-d", "classes", "-cp", classes]
    run([*javac, *sources.rglob("*.java")], tmp_path)
    assert_read_rightly(run(["java", "-cp", classes, "Main", service.url], tmp_path).stdout, service, "java")
