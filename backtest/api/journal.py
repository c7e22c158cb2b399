"""Finished trials, kept as they end so that a killed sweep resumes."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd

from backtest.api.bench import Bench, Outcome
from backtest.errors import InputError
from backtest.learning.fingerprint import as_stored
from backtest.learning.user_code import UserCode
from backtest.version import __version__

_FOLDER = Path("reports", ".sweeps")


class Journal:
    """Its name is a hash of all that a trial depends on. It is deleted when the sweep ends."""

    def __init__(self, bench: Bench) -> None:
        public = {name: value for name, value in vars(bench.strategy).items() if not name.startswith("_")}
        settings = bench.job.model_dump(exclude={"sweep"}) | {"params": public, "instruments": bench.pinned}
        digest = hashlib.sha256(json.dumps([__version__, as_stored(settings)], sort_keys=True).encode())
        files = [
            value.read_bytes() for value in public.values() if isinstance(value, Path) and value.is_file()
        ]
        for part in (*sorted(UserCode([type(bench.strategy)]).parts), *files):
            digest.update(part)
        for bars in bench.dataset.bars.values():
            digest.update(pd.util.hash_pandas_object(bars).to_numpy().data)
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
