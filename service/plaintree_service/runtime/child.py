"""The child's side of a pool: run one task after another."""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from multiprocessing import resource_tracker
from socket import socket
from typing import Any

from starlette.exceptions import HTTPException

from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.errors import database_unavailable, format_traceback, nested_too_deeply
from plaintree_service.runtime import logs
from plaintree_service.settings import Settings

_OBJECTS_PER_COLLECTION = 50_000


BROKEN = (EOFError, OSError, pickle.UnpicklingError)
"""What a line raises once its other end is gone, which may be in the middle of a message."""


class Channel:
    """Pickles to and from the socket itself, so that large bytes are never copied under the GIL.

    A `multiprocessing` pipe would copy them, and hold up the event loop for as long.
    """

    def __init__(self, end: socket) -> None:
        with end:  # The files keep it open.
            self._incoming, self._outgoing = end.makefile("rb"), end.makefile("wb")

    def send(self, message: object) -> None:
        pickle.dump(message, self._outgoing, pickle.HIGHEST_PROTOCOL)
        self._outgoing.flush()

    def receive(self) -> Any:
        return pickle.load(self._incoming)

    def exchange(self, message: object) -> Any:
        self.send(message)
        return self.receive()

    def close(self) -> None:
        self._incoming.close()
        with suppress(OSError):  # from what is left of a message that could not be sent
            self._outgoing.close()


class MessageKind(Enum):
    READY = auto()
    NEWS = auto()
    QUESTION = auto()
    RETURNED = auto()
    REFUSED = auto()
    OUT_OF_MEMORY = auto()
    BROKE = auto()


class Parent:
    """A task's line to the `listener` of the call that started it."""

    def __init__(self, line: Channel) -> None:
        self._line, self._lock = line, threading.Lock()

    def tell(self, news: object) -> None:
        with self._lock:
            self._line.send((MessageKind.NEWS, news))

    def ask(self, question: object) -> Any:
        with self._lock:
            answer = self._line.exchange((MessageKind.QUESTION, question))
        if isinstance(answer, ListenerFailed):
            raise answer
        return answer


class ListenerFailed(Exception):
    """The listener raised. The task unwinds, and the parent raises the listener's error."""


class RemoteTaskFailed(Exception):
    """A task that was sent on to another machine broke there. The message is its traceback."""


def exit_with_parent() -> None:
    """End this process as soon as the one that spawned it is gone, however that ended."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def deaf_to_stops() -> Iterator[None]:
    """A process that is started here hears neither Ctrl-C nor SIGTERM, even while it still imports.

    Terminals and systemd signal all of a service's processes, but the parent decides when its children stop.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def serve_tasks(end: socket, warm_up: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # for Windows, where `deaf_to_stops` can do nothing
    exit_with_parent()
    logs.configure(Settings())
    warm_up()
    # Rows and answers are many small objects without cycles, and would keep the collector searching in vain.
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    parent = Parent(line := Channel(end))
    with suppress(*BROKEN):
        line.send((MessageKind.READY, None))
        while True:
            line.send(outcome_of(parent, *line.receive()))


def outcome_of(parent: Parent, task: Callable[..., object], args: tuple[object, ...]) -> tuple[MessageKind, object]:
    try:
        return MessageKind.RETURNED, task(parent, *args)
    except (InputError, HTTPException, ListenerFailed) as error:
        return MessageKind.REFUSED, error
    except CONNECTION_ERRORS:
        return MessageKind.REFUSED, database_unavailable()
    except RecursionError:
        return MessageKind.REFUSED, nested_too_deeply()
    except MemoryError:
        return MessageKind.OUT_OF_MEMORY, None
    except RemoteTaskFailed as error:
        return MessageKind.BROKE, str(error)
    except BaseException as error:  # a panic in a Rust library is no `Exception`
        return MessageKind.BROKE, format_traceback(error)
