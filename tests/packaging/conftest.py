import shutil

import pytest

from tests.cli.support import ROOT, require, run


@pytest.fixture
def clone(tmp_path):
    """A repository that holds what a commit of the working tree would."""
    require("git")
    folder = tmp_path / "clone"
    for name in run("git ls-files -z --cached --others --exclude-standard", ROOT).stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false"
    run(f"git init -q && git add . && git {identity} commit -qm Test --no-verify", folder)
    return folder
