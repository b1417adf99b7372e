"""Reporting how far a long computation has come, and drawing that as a bar."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")

Progress: TypeAlias = Callable[[float, str], None]
"""Called with the fraction done and the name of the stage."""

_Frames: TypeAlias = Iterator[tuple[float | None, str]]
_REDRAW_SECONDS = 0.2
_NOTEBOOK_BAR_WIDTH = 30


def silent(fraction: float, stage: str) -> None:
    """The default `Progress`, which does nothing."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """A `Progress` for one step, whose 0 to 1 is reported as `start` to `end` of the whole."""
    return lambda fraction, stage: progress(start + fraction * (end - start), stage)


def tracked(items: Iterable[Item], total: int, progress: Progress, stage: str) -> Iterator[Item]:
    progress(0, stage)
    for done, item in enumerate(items, 1):
        progress(done / total, stage)
        yield item


@contextmanager
def terminal_progress(first_stage: str = "", delay: float = 1.0) -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar on standard error, if that is a terminal or a notebook.

    The bar appears after `delay` seconds and is removed at the end. A thread draws it, so reporting costs the
    computation nothing, and a long stage without reports still shows. `first_stage` is shown until the first report.
    """
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    if not (in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield silent
        return
    latest: tuple[float | None, str] = None, first_stage
    started, finished = time.monotonic(), threading.Event()

    def report(fraction: float, stage: str) -> None:
        nonlocal latest
        latest = fraction, stage

    def frames() -> _Frames:
        yield latest
        while not finished.wait(_REDRAW_SECONDS):
            yield latest

    def draw() -> None:
        if not finished.wait(delay):
            _draw_in_notebook(frames()) if in_notebook else _draw_on_terminal(frames(), started)

    thread = threading.Thread(target=draw, name="progress bar", daemon=True)
    thread.start()
    try:
        yield report
    finally:
        finished.set()
        thread.join()


def _draw_on_terminal(frames: _Frames, started: float) -> None:
    from rich import console, progress

    terminal = console.Console(stderr=True, get_time=time.monotonic)
    if not terminal.is_interactive:
        return
    stage_column = progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn(), stage_column
    with progress.Progress(
        *columns, console=terminal, transient=True, auto_refresh=False, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        bar.tasks[0].start_time = started
        for fraction, stage in frames:
            bar.update(task, total=None if fraction is None else 1, completed=fraction, description=stage, refresh=True)


def _draw_in_notebook(frames: _Frames) -> None:
    """Rich needs ipywidgets there, whereas every notebook understands a carriage return."""
    shown = ""
    for fraction, stage in frames:
        bar = ("█" * int((fraction or 0) * _NOTEBOOK_BAR_WIDTH)).ljust(_NOTEBOOK_BAR_WIDTH, "░")
        if (line := f"{bar} {fraction or 0:4.0%} {stage}".ljust(len(shown))) != shown:
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
            shown = line
    print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)


def report_progress(progress: bool | Progress, first_stage: str = "") -> AbstractContextManager[Progress]:
    """What a user's `progress` argument asks for: True is a bar, False is nothing, and a function is called."""
    return terminal_progress(first_stage) if progress is True else nullcontext(progress or silent)
