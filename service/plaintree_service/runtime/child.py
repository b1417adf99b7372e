"""The child's side of a `ProcessPool`: the loop that runs tasks, and the messages that it exchanges with its parent."""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from socket import socket
from typing import Any

from starlette.exceptions import HTTPException

from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.errors import database_unavailable, format_traceback, nested_too_deeply, out_of_resources
from plaintree_service.runtime import logs
from plaintree_service.settings import Settings

_OBJECTS_PER_COLLECTION = 50_000
CHANNEL_ERRORS = (EOFError, OSError, pickle.UnpicklingError)
"""What a channel raises once its other end is gone, which may happen in the middle of a message."""


class Channel:
    """Pickles messages straight to and from a socket, so that large bytes are never copied under the GIL.

    A `multiprocessing` pipe would copy them, and hold up the event loop for as long.
    """

    def __init__(self, connection: socket) -> None:
        with connection:  # The files keep it open.
            self._incoming, self._outgoing = connection.makefile("rb"), connection.makefile("wb")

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
    NOTIFICATION = auto()
    QUESTION = auto()
    RETURNED = auto()
    RAISED = auto()  # an expected error, which the parent raises again
    OUT_OF_MEMORY = auto()
    FAILED = auto()  # an unexpected one, whose traceback the parent logs


class Parent:
    """Every task's first argument. It sends messages to the `listener` that was given to `ProcessPool.run`."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._lock = channel, threading.Lock()

    def notify(self, notification: object) -> None:
        with self._lock:
            self._channel.send((MessageKind.NOTIFICATION, notification))

    def ask(self, question: object) -> Any:
        with self._lock:
            answer = self._channel.exchange((MessageKind.QUESTION, question))
        if isinstance(answer, ListenerFailed):
            raise answer
        return answer


class ListenerFailed(Exception):
    """The listener raised. The task unwinds, and the parent raises the listener's error."""


class RemoteTaskFailed(Exception):
    """A task raised an unexpected error on a Dask worker. The message is its traceback."""


def exit_with_parent() -> None:
    """End this process as soon as the one that spawned it is gone, however that ended."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


def serve_tasks(warm_up: Callable[[], None], connection: socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # for Windows, where the parent cannot block it
    exit_with_parent()
    logs.configure(Settings())
    # Rows and answers are many small objects without cycles, so frequent collections would only waste time.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    warm_up()
    gc.freeze()
    parent = Parent(channel := Channel(connection))
    with suppress(*CHANNEL_ERRORS):
        channel.send((MessageKind.READY, None))
        while True:
            channel.send(run_task(parent, *channel.receive()))


def run_task(parent: Parent, task: Callable[..., object], *args: object) -> tuple[MessageKind, object]:
    try:
        return MessageKind.RETURNED, task(parent, *args)
    except (InputError, HTTPException, ListenerFailed) as error:
        return MessageKind.RAISED, error
    except CONNECTION_ERRORS:
        return MessageKind.RAISED, database_unavailable()
    except OSError as error:
        return MessageKind.RAISED, out_of_resources(error)
    except RecursionError:
        return MessageKind.RAISED, nested_too_deeply()
    except MemoryError:
        return MessageKind.OUT_OF_MEMORY, None
    except RemoteTaskFailed as error:
        return MessageKind.FAILED, str(error)
    except BaseException as error:  # a panic in a Rust library is no `Exception`
        return MessageKind.FAILED, format_traceback(error)
