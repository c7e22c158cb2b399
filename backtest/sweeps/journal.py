"""Finished trials, kept as they end so that a killed sweep resumes."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd

from backtest.engine.strategy import params_of
from backtest.errors import InputError
from backtest.learning.storage.fingerprint import as_stored, describe_libraries
from backtest.learning.storage.opened_files import OpenedFiles
from backtest.learning.storage.user_code import UserCode
from backtest.sweeps.trials import Outcome, TrialRunner

_FOLDER = Path("reports", ".sweeps")


class Journal:
    """Its name is a hash of all that a trial depends on, apart from the files that trials read, which it lists.

    It is deleted when the sweep ends.
    """

    def __init__(self, runner: TrialRunner) -> None:
        self._code = code = UserCode(runner.strategy)
        settings = runner.job.model_dump(exclude={"sweep"})
        settings |= {"params": params_of(runner.strategy), "instruments": runner.pinned, "code": code.parts}
        settings |= describe_libraries(runner.strategy, [runner])
        digest = hashlib.sha256(json.dumps(as_stored(settings), sort_keys=True).encode())
        for symbol, bars in runner.dataset.bars.items():
            digest.update(repr([symbol, *bars.columns]).encode())
            digest.update(pd.util.hash_pandas_object(bars).to_numpy().data)
        self._path, self._opened = _FOLDER / f"{digest.hexdigest()[:16]}.jsonl", OpenedFiles(code.folder)
        self._outcomes: dict[str, Outcome] = {}
        self._listed: dict[str, str] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError, TypeError):  # a line that the kill cut short
                key, outcome, files = json.loads(line)
                self._outcomes[key] = Outcome(*outcome)
                self._listed |= files
        if self._opened.changed(self._listed):
            self._outcomes, self._listed = {}, {}
        self._opened.add_named(code.texts)

    def __enter__(self) -> Self:
        try:
            _FOLDER.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("ab" if self._outcomes else "wb", buffering=0)
        except OSError as error:
            raise InputError(f"Cannot write in {_FOLDER}: {error.strerror}.") from None
        self._opened.__enter__()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._opened.__exit__()
        self._code.allow_own_changes(self._opened.digests)
        self._file.close()
        if kind is None:
            with suppress(OSError):  # on Windows, the same sweep may have it open elsewhere
                self._path.unlink()

    def __len__(self) -> int:
        return len(self._outcomes)

    def get(self, combination: dict[str, Any]) -> Outcome | None:
        return self._outcomes.get(self._key(combination))

    def add(self, combination: dict[str, Any], outcome: Outcome) -> None:
        self._outcomes[key := self._key(combination)] = outcome
        self._opened.add_named(combination.values())
        files = self._code.cached_files | self._opened.digests
        fresh = {name: digest for name, digest in files.items() if name not in self._listed}
        self._listed |= fresh
        self._file.write(b"\n" + json.dumps([key, outcome, fresh]).encode())

    def _key(self, combination: dict[str, Any]) -> str:
        if all(isinstance(value, int | float | str | None) for value in combination.values()):
            return repr(combination)
        return self._code.digest_of(combination)  # the repr of a function or an array says too little
