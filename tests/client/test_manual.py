"""The page on the client runs, gives the output that it shows, and names every method."""

import doctest
import re

from plaintree.client import Client
from tests.cli.support import ROOT, run

PAGE = (ROOT / "docs/client.md").read_text("utf-8")


def test_the_examples_give_their_output(start_service, tmp_path, monkeypatch):
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", PAGE, re.DOTALL))
    code = code.replace("http://127.0.0.1:8000", start_service().url)
    code = re.sub(r"\n\n(?!>>>)", "\n<BLANKLINE>\n", code)
    run("plaintree example > customers.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(code, {}, "client.md", None, 0))
    assert (failed, attempted) == (0, PAGE.count("\n>>> "))


def test_every_method_is_listed():
    listed = re.findall(r"`(\w+)`", PAGE.split("## All methods")[1].split("An answer's")[0])
    assert set(listed) == {name for name in vars(Client) if not name.startswith("_")} - {"close"}
