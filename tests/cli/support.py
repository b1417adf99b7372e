"""Running the real command, for the tests of the command and of its packaging."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.conftest import eventually

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def environment(**variables):
    """That of a user who has activated the virtual environment and set nothing else."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PLAINTREE_", "MAKE"))}
    return kept | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        lack(" and ".join(missing))


def lack(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} must be installed")


def run(command, cwd, status=0, stdin="", **variables):
    """Run a list of arguments or a shell script to its end, and check its exit status."""
    arguments = ["bash", "-euo", "pipefail", "-c", command] if isinstance(command, str) else list(map(str, command))
    env = environment(**variables)
    done = subprocess.run(arguments, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@contextmanager
def serving(command, cwd, **variables):
    """Start a command that serves, and yield what it has printed once its example is ready."""
    log = cwd / "serve.log"
    with log.open("w") as file:
        env = environment(**variables)
        process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=env, stdout=file, stderr=file, process_group=0)

    def printed():
        running, text = process.poll() is None, log.read_text()
        assert running, text
        assert "The example is not available" not in text, text
        return "The API is described at" in text and text

    try:
        yield eventually(printed, seconds=900)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(30)


def curl_line(printed):
    require("curl")
    (line,) = (line for line in printed.splitlines() if line.startswith("  curl "))
    return line


def readme_blocks(heading):
    """The fenced blocks of one section of the README."""
    section = (ROOT / "README.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [block.partition("\n")[2] for block in section.split("```")[1::2]]
