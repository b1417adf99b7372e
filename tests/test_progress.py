"""The progress bar: where it is drawn, when, and that it is removed."""

import io
import sys

import pytest

from plaintree.progress import silent, terminal_progress
from tests.conftest import eventually


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def use_as_stderr(monkeypatch, stream):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    return stream


@pytest.mark.parametrize("stream", [io.StringIO(), None], ids=["a file", "none"])
def test_nothing_is_drawn_without_a_terminal(monkeypatch, stream):
    use_as_stderr(monkeypatch, stream)
    with terminal_progress(delay=0) as progress:
        assert progress is silent


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_short_work_draws_nothing(monkeypatch, kind):
    stream = use_as_stderr(monkeypatch, kind())
    with terminal_progress(delay=600) as progress:
        progress(0.5, "growing")
    assert stream.getvalue() == ""


@pytest.mark.parametrize(("kind", "erasure"), [(Terminal, "\x1b[2K"), (Notebook, " \r")])
def test_long_work_draws_a_bar_that_an_interruption_removes(monkeypatch, kind, erasure):
    stream, stdout = use_as_stderr(monkeypatch, kind()), sys.stdout

    def work():
        with terminal_progress("reading", delay=0) as progress:
            eventually(lambda: "reading" in stream.getvalue())
            progress(0.42, "[bold]growing")
            eventually(lambda: "42%" in stream.getvalue() and "[bold]growing" in stream.getvalue())
            assert sys.stdout is stdout
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert stream.getvalue().endswith(erasure)
    assert sys.stderr is stream
