"""Who compiles what at a start. The processes are real, and the long compilations have stand-ins."""

import asyncio
import multiprocessing
import os
import signal
import time
from functools import partial
from types import SimpleNamespace

import pytest
from numba.core import event

from plaintree_service.runtime import kernels
from plaintree_service.runtime.pool import ProcessPool, TaskLimits


def note(journal, step, _=None):
    with journal.open("a") as file:
        print(step, file=file)


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def never_end(journal, _):
    note(journal, "began")
    time.sleep(120)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A new install, whose `journal` gets a line for each step."""
    (journal := tmp_path / "journal").touch()
    state, others = SimpleNamespace(journal=journal, is_cached=False), set(multiprocessing.active_children())
    state.steps = lambda: journal.read_text().splitlines()
    state.children = lambda: set(multiprocessing.active_children()) - others
    state.stats = SimpleNamespace(cache_path=str(tmp_path))

    def warm_up_pages():
        for _ in range(0 if state.is_cached else 2):
            with event.trigger_event("numba:compile"):
                pass

    monkeypatch.setattr(kernels, "find_leaves", state)
    monkeypatch.setattr(kernels.predictor, "warm_up_pages", warm_up_pages)
    monkeypatch.setattr(kernels.predictor, "warm_up", partial(note, journal, "loaded"))
    monkeypatch.setattr(kernels.warming, "warm_up_cart", os.getpid)
    monkeypatch.setattr(kernels, "_compile_predictions", partial(note, journal, "predictions"))
    monkeypatch.setattr(kernels, "_compile_learners", partial(note, journal, "learners"))
    yield state
    for child in state.children():
        child.kill()


def starting():
    return kernels.loading_kernels(ProcessPool(1, os.getpid, TaskLimits("fit", 60, 1000)))


async def until(look):
    async with asyncio.timeout(60):
        while not look():
            await asyncio.sleep(0.02)


def test_a_first_start_serves_before_the_rest_is_compiled_and_the_compiler_then_ends(install):
    async def scenario():
        async with starting():
            assert (install.steps(), len(install.children())) == ([], 2)
            await until(lambda: len(install.children()) == 1)
            assert install.steps() == ["predictions", "loaded", "learners"]

    asyncio.run(scenario())


@pytest.mark.parametrize(("is_cached", "n_children"), [(True, 0), (False, 1)], ids=["a later start", "read-only"])
def test_no_compiler_starts_if_it_is_not_needed_or_its_work_would_be_lost(install, is_cached, n_children):
    install.is_cached = is_cached
    if not is_cached:
        install.stats.cache_path = None

    async def scenario():
        async with starting():
            assert (install.steps(), len(install.children())) == (["loaded"], n_children)

    asyncio.run(scenario())


def test_one_of_several_workers_compiles_and_a_stop_ends_that(install, monkeypatch, caplog):
    monkeypatch.setattr(kernels, "_compile_predictions", partial(never_end, install.journal))

    async def scenario():
        async with starting():
            await until(install.steps)
            children = install.children()
            async with starting():
                assert (install.steps(), install.children()) == (["began", "loaded"], children)
        assert not install.children()
        async with starting():
            assert len(install.children()) == 2  # It is the next one's turn.

    asyncio.run(scenario())
    assert "WARNING" not in caplog.text


def test_a_compiler_that_dies_is_logged_and_the_other_steps_go_on(install, monkeypatch, caplog):
    monkeypatch.setattr(kernels, "_compile_predictions", die)

    async def scenario():
        async with starting():
            await until(lambda: "learners" in install.steps())

    asyncio.run(scenario())
    assert install.steps() == ["loaded", "learners"]
    assert "ProcessDied" in caplog.text


def test_a_start_that_fails_leaves_no_child(install):
    """A child ignores SIGTERM, so Python would wait for it at the exit for ever."""

    async def scenario():
        with pytest.raises(ConnectionError):
            async with starting():
                raise ConnectionError
        assert not install.children()

    asyncio.run(scenario())
