"""Finished trials, kept as they end so that a killed sweep resumes."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import pandas as pd

from backtest.api.progress import ShownProgress
from backtest.engine.strategy import params_of
from backtest.learning.storage.fingerprint import as_stored, describe_libraries
from backtest.learning.storage.opened_files import OpenedFiles
from backtest.learning.storage.user_code import UserCode
from backtest.sweeps.trials import Outcome, TrialRunner

_FOLDER = Path("reports", ".sweeps")
_WORTH_WRITING = 0.3  # seconds; a shorter call of `sweep` is spared hashing its bars
_KEPT_FOR = 30 * 86_400  # seconds, if nothing resumes it
_written = ContextVar[set[Path]]("journals")


@contextmanager
def keeping_trials() -> Iterator[None]:
    """Journals are deleted once the outermost such block succeeds: after the last fold, or the saved report."""
    if _written.get(None) is not None:
        yield
        return
    token = _written.set(paths := set[Path]())
    try:
        yield
    finally:
        _written.reset(token)
    for path in _FOLDER.glob("*.jsonl") if paths else ():
        with suppress(OSError):  # on Windows, the same sweep may have it open elsewhere
            if path in paths or time.time() - path.stat().st_mtime > _KEPT_FOR:
                path.unlink()


class Journal:
    """Its name is a hash of all that a trial depends on, apart from the files that trials read, which it lists."""

    def __init__(self, runner: TrialRunner) -> None:
        self._code = code = UserCode(runner.strategy)
        settings = runner.job.model_dump(exclude={"sweep"}) | {"choosing": runner.choosing}
        settings |= {"params": params_of(runner.strategy), "instruments": runner.pinned, "code": code.parts}
        settings |= describe_libraries(runner.strategy, [runner])
        self._name = hashlib.sha256(json.dumps(as_stored(settings), sort_keys=True).encode()).hexdigest()[:16]
        self._bars, self._opened, self._held = runner.dataset.bars, OpenedFiles(code.folder), ExitStack()
        self._earlier: dict[str, int] = {}  # where each trial of an earlier attempt starts in the file
        self._listed: dict[str, str] = {}
        self._unwritten: list[bytes] = []
        self._due, self._writable = time.monotonic() + (0 if runner.choosing else _WORTH_WRITING), True

    def __enter__(self) -> Self:
        self._held.enter_context(keeping_trials())
        with suppress(OSError):
            if any(_FOLDER.glob(f"{self._name}-*")):
                self._read_earlier()
        self._opened.add_named(self._code.texts)
        self._opened.__enter__()
        return self

    def __exit__(self, *fault: Any) -> None:
        self._opened.__exit__()
        self._code.allow_own_changes(self._opened.digests)
        if fault[0]:
            self._write()
        self._held.__exit__(*fault)

    def __len__(self) -> int:
        return len(self._earlier)

    def get(self, combination: dict[str, Any]) -> Outcome | None:
        """From an earlier attempt."""
        if not self._earlier or (start := self._earlier.get(self._key(combination))) is None:
            return None
        self._reader.seek(start)
        return Outcome(*json.loads(self._reader.readline())[1])

    def add(self, combination: dict[str, Any], outcome: Outcome) -> None:
        self._opened.add_named(combination.values())
        files = self._code.cached_files | self._opened.digests
        fresh = {name: digest for name, digest in files.items() if name not in self._listed}
        self._listed |= fresh
        self._unwritten.append(b"\n" + json.dumps([self._key(combination), outcome, fresh]).encode())
        if time.monotonic() >= self._due:
            self._write()

    @cached_property
    def _path(self) -> Path:
        digest = hashlib.sha256()
        for symbol, bars in self._bars.items():
            digest.update(repr([symbol, *bars.columns]).encode())
            digest.update(pd.util.hash_pandas_object(bars).to_numpy().data)
        _written.get().add(path := _FOLDER / f"{self._name}-{digest.hexdigest()[:16]}.jsonl")
        return path

    @cached_property
    def _reader(self) -> IO[bytes]:
        return self._held.enter_context(self._path.open("rb"))

    @cached_property
    def _writer(self) -> IO[bytes]:
        _FOLDER.mkdir(parents=True, exist_ok=True)
        return self._held.enter_context(self._path.open("ab", buffering=0))

    def _read_earlier(self) -> None:
        start = 0
        for line in self._reader:
            with suppress(ValueError, TypeError):  # a line that the kill cut short
                key, _, files = json.loads(line)
                self._earlier[key] = start
                self._listed |= files
            start += len(line)
        if self._opened.changed(self._listed):
            self._earlier, self._listed = {}, {}
            self._reader.close()
            self._path.unlink()

    def _write(self) -> None:
        """A full disk must not end the sweep."""
        try:
            if self._unwritten and self._writable:
                self._writer.write(b"".join(self._unwritten))
        except OSError as error:
            self._writable = False
            ShownProgress().note(
                f"Cannot write in {_FOLDER}: {error.strerror}. The sweep goes on, but cannot resume from here."
            )
        self._unwritten.clear()

    def _key(self, combination: dict[str, Any]) -> str:
        if all(isinstance(value, int | float | str | None) for value in combination.values()):
            return repr(combination)
        return self._code.digest_of(combination)  # the repr of a function or an array says too little
