"""Ctrl-C and `kill` end a command within two seconds."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

_GRACE = 1.2  # seconds to tidy up


@contextmanager
def stoppable() -> Iterator[None]:
    """Either signal raises KeyboardInterrupt. Compiled code cannot hear that, so a thread then ends the process."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        if not received:  # a second Ctrl-C would spoil the tidying
            received.append(number)
            raise KeyboardInterrupt

    with ExitStack() as held:
        listener, bell = socket.socketpair()
        held.enter_context(bell).setblocking(False)
        held.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(bell.fileno()))
        threading.Thread(target=_watch, args=[listener], daemon=True).start()
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not signal.SIG_IGN:
                held.callback(signal.signal, number, signal.signal(number, interrupt))
        try:
            yield
        finally:
            if received:
                _end(received[0])


@contextmanager
def asked_to_stop() -> Iterator[Callable[[], bool]]:
    """Whether either signal has come, for work that must end in its own time. A second one ends it as usual."""
    asked = threading.Event()
    with ExitStack() as held:

        def ask(*_: object) -> None:
            asked.set()
            held.close()

        if threading.current_thread() is threading.main_thread():
            held.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(-1))
            for number in (signal.SIGINT, signal.SIGTERM):
                held.callback(signal.signal, number, signal.signal(number, ask))
        yield asked.is_set


def _watch(listener: socket.socket) -> None:
    with listener:
        while rung := listener.recv(1):
            if rung[0] in (signal.SIGINT, signal.SIGTERM):
                time.sleep(_GRACE)
                _end(rung[0])


def _end(number: int) -> NoReturn:
    """At once: Python's own exit would wait for threads and libraries."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        print("Stopped. Finished trials, models and epochs are kept for the same command.", file=sys.stderr)
    os._exit(128 + number)
