"""Messages between a pool and its child. A line joins two processes of this service only."""

import pickle
from contextlib import suppress
from socket import socket
from typing import Any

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
