"""Worker processes that never outlive us, even after `kill -9`.

Those of `multiprocessing` do outlive their parent, cannot be started by a dask worker, and run an unguarded
script again.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import cloudpickle

from backtest.errors import InputError


class WorkerProcess:
    """It answers one call at a time, and ends when its input closes."""

    def __init__(self) -> None:
        # In a group of its own, so that Ctrl-C reaches us alone.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        request = cloudpickle.dumps((function, arguments))
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            answer, failure = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise InputError(
                f"A worker process died with status {self._process.wait()}. It may have run out of memory."
            ) from None
        if failure:
            raise answer from RuntimeError(f"In a worker process:\n{failure}")
        return answer

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # which closes the pipes, and waits
            pass


def _serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the user's code reads or prints must not touch those.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    waiting = SimpleQueue[bytes]()

    def listen() -> None:
        try:
            while True:
                waiting.put(pickle.load(requests))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(OSError):
        while True:
            answers.write(_answer(waiting.get()))
            answers.flush()
    os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(request)
        return cloudpickle.dumps((function(*arguments), None))
    except Exception as error:
        failure = traceback.format_exc()
        with suppress(Exception):  # not every error survives pickling
            pickle.loads(answer := cloudpickle.dumps((error, failure)))
            return answer
        return pickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), failure))


if __name__ == "__main__":
    _serve()
