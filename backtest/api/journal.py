"""Finished trials, kept as they end so that a killed sweep resumes."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd

from backtest.api.bench import Bench, Outcome
from backtest.engine.strategy import params_of
from backtest.errors import InputError
from backtest.learning.fingerprint import as_stored, source_of

_FOLDER = Path("reports", ".sweeps")


class Journal:
    """Its name is a hash of all that a trial depends on. It is deleted when the sweep ends."""

    def __init__(self, bench: Bench) -> None:
        settings = bench.job.model_dump(exclude={"sweep"}) | {
            "params": params_of(bench.strategy),
            "instruments": bench.pinned,
        }
        digest = hashlib.sha256(json.dumps(as_stored(settings), sort_keys=True).encode())
        for part in (
            *map(source_of, type(bench.strategy).__mro__),
            *(pd.util.hash_pandas_object(bars).to_numpy().data for bars in bench.dataset.bars.values()),
        ):
            digest.update(part)
        self._path, self._outcomes = _FOLDER / f"{digest.hexdigest()[:16]}.jsonl", {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError, TypeError):  # a line that the kill cut short
                key, outcome = json.loads(line)
                self._outcomes[key] = Outcome(*outcome)

    def __enter__(self) -> Self:
        try:
            _FOLDER.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"Cannot write in {_FOLDER}: {error.strerror}.") from None
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._file.close()
        if kind is None:
            with suppress(OSError):  # on Windows, the same sweep may have it open elsewhere
                self._path.unlink()

    def __len__(self) -> int:
        return len(self._outcomes)

    def get(self, combination: dict[str, Any]) -> Outcome | None:
        return self._outcomes.get(repr(combination))

    def add(self, combination: dict[str, Any], outcome: Outcome) -> None:
        self._outcomes[repr(combination)] = outcome
        self._file.write(b"\n" + json.dumps([repr(combination), outcome]).encode())
