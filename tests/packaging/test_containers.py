"""The container files, as far as they can be checked without a container engine."""

import json
import os
import re
import shutil
import subprocess

import pytest
import sqlalchemy as sa
import yaml

from tests.cli.support import ROOT, lack, run, serving
from tests.conftest import free_port, fresh_database

pytestmark = pytest.mark.system
PASSWORD = "p@ss:/w#rd?%41&="


@pytest.fixture
def compose_config(tmp_path):
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        lack("Docker Compose")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)  # away from any .env
    return lambda *options, **variables: run([*command, *options, "config"], tmp_path, **variables)


def test_compose_publishes_only_the_service_and_passes_any_password_whole(compose_config):
    services = yaml.safe_load(compose_config(PLAINTREE_API_KEY="key", POSTGRES_PASSWORD=PASSWORD).stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["plaintree"]
    assert "127.0.0.1" in str(services["plaintree"]["ports"])
    assert services["database"]["environment"]["POSTGRES_PASSWORD"] == PASSWORD
    assert services["plaintree"]["environment"] == {
        "PLAINTREE_API_KEY": "key",
        "PLAINTREE_DATABASE_URL": "postgresql://plaintree@database/plaintree",
        "PGPASSWORD": PASSWORD,
        "PLAINTREE_DASK_SCHEDULER": "",
    }


def test_only_the_service_shares_a_network_with_the_dask_cluster(compose_config):
    printed = compose_config("--profile", "dask", PLAINTREE_API_KEY="key", POSTGRES_PASSWORD=PASSWORD).stdout
    config = yaml.safe_load(printed)
    networks = {name: set(service.get("networks", ["default"])) for name, service in config["services"].items()}
    cluster = {"dask-scheduler": {"cluster"}, "dask-worker": {"cluster"}}
    assert networks == {"plaintree": {"default", "cluster"}, "database": {"default"}, **cluster}
    assert config["networks"]["cluster"]["internal"]
    assert not any(config["services"][name].keys() & {"ports", "environment"} for name in cluster)


@pytest.mark.parametrize("secret", ["PLAINTREE_API_KEY", "POSTGRES_PASSWORD"])
def test_compose_has_no_default_secret(compose_config, secret):
    variables = {"PLAINTREE_API_KEY": "key", "POSTGRES_PASSWORD": PASSWORD, secret: ""}
    assert secret in compose_config(status=1, **variables).stderr


def test_the_commands_of_the_dockerfile_give_a_healthy_service(clone, tmp_path):
    """The image's folders move into a temporary one and its port to loopback. No user is made."""
    port, text = free_port(), (clone / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"/usr/src/plaintree|/opt/plaintree|/var/cache/plaintree|/data\b", rf"{tmp_path}\g<0>", text)
    text = text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(port))
    steps = [line.split(maxsplit=1) for line in text.splitlines() if line and not line.startswith("#")]
    last, variables = dict(steps), {}
    for instruction, argument in steps:
        if instruction == "COPY":
            copy_context(clone, argument.split()[1])
        elif instruction == "ENV":
            variables |= dict(pair.split("=") for pair in os.path.expandvars(argument).split())
        elif instruction == "RUN" and "useradd" not in argument:
            run(argument, tmp_path, **variables)
    assert last["USER"].split(":")[0] not in ("0", "root")

    compiled = set((tmp_path / "var/cache/plaintree").rglob("*.nbc"))
    command, health = json.loads(last["CMD"]), json.loads(last["HEALTHCHECK"].partition("CMD")[2])
    variables |= {"PLAINTREE_API_KEY": "key", "PLAINTREE_URL": f"http://127.0.0.1:{port}"}
    with serving([*command, "--example"], tmp_path, **variables):
        run(health, tmp_path, **variables)
        assert "example@1" in run("plaintree models", tmp_path, **variables).stdout
    assert compiled
    assert set((tmp_path / "var/cache/plaintree").rglob("*.nbc")) == compiled, "the first fit had to compile"
    assert (tmp_path / last["VOLUME"] / "plaintree.db").is_file()
    assert subprocess.run(health, env=variables, capture_output=True).returncode == 1


def test_a_password_outside_the_url_opens_the_database(tmp_path):
    with fresh_database("postgresql", tmp_path) as database_url:
        url = sa.make_url(database_url)
        role, server = url.database, sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
        with server.connect() as connection:
            execute = connection.connection.driver_connection.execute
            execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA public TO {role}")
            try:
                variables = {"PLAINTREE_DATABASE_URL": f"postgresql://{role}@{url.host}:{url.port or 5432}/{role}"}
                command = ["plaintree", "serve", "--example", "--port", free_port()]
                with serving(command, tmp_path, PGPASSWORD=PASSWORD, **variables):
                    assert execute("SELECT name, status FROM versions").fetchall() == [("example", "ready")]
            finally:
                execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def copy_context(clone, target):
    """Copy what .dockerignore lets through."""
    kept = {line[1:] for line in (clone / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    shutil.copytree(clone, target, ignore=lambda folder, names: set(names) - kept if folder == str(clone) else ())
