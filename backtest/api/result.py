"""What a run produced."""

import hashlib
import platform
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic_core import to_jsonable_python

from backtest.api.job import Job
from backtest.api.run_folder import FORMAT, write_run_folder
from backtest.broker.ledger import Ledger
from backtest.data.clock import timeframe_name
from backtest.data.sources import Dataset
from backtest.data.synth import SYMBOL
from backtest.engine.metrics import Metrics
from backtest.engine.stage import Stage
from backtest.version import __version__


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    metrics: Metrics
    _ledger: Ledger
    _job: Job
    _dataset: Dataset
    _training: Stage | None
    _testing: Stage
    _models: dict[str, Any]
    _diagnostics: dict[str, Any]
    _folds: list[dict[str, Any]] = field(default_factory=list)

    @property
    def trades(self) -> pd.DataFrame:
        """One row for each exit, whole or partial."""
        return self._ledger.trades

    @property
    def equity(self) -> pd.DataFrame:
        """`balance`, `equity` and `equity_low` at the close of each bar."""
        return self._ledger.equity

    @property
    def orders(self) -> pd.DataFrame:
        """Every order. Its `status` gives the reason for any rejection."""
        return self._ledger.orders

    @property
    def deals(self) -> pd.DataFrame:
        """Every entry and exit, with the costs that it paid."""
        return self._ledger.deals

    @cached_property
    def description(self) -> dict[str, Any]:
        """What was run on which data, as `run.json` holds it."""
        testing, training = self._testing, self._training
        settings = self._job.model_dump()
        settings["data"]["symbols"] = testing.symbols
        settings["data"]["timeframe"] = timeframe_name(testing.timeframe)
        libraries = ["numba", "numpy", "pandas", *(["torch"] if self._models else [])]
        description = {
            "format": FORMAT,
            "synthetic": SYMBOL in testing.symbols,
            "stands_in_for": self._dataset.stands_in_for,
            "settings": settings,
            "train": _extent(training) if training else None,
            "test": _extent(testing),
            "test_precedes_training": training is not None and testing.start < training.start,
            "data": {symbol: self._describe_bars(symbol) for symbol in self._dataset.bars},
            "instruments": testing.instruments,
            "models": self._models,
            "diagnostics": self._diagnostics,
            "folds": self._folds,
            "device": next((model["device"] for model in self._models.values()), "cpu"),
            "versions": {"backtest": __version__, "python": platform.python_version()}
            | {name: version(name) for name in libraries},
        }
        return to_jsonable_python(description, fallback=repr, inf_nan_mode="strings")

    def save(self, folder: str | Path) -> Path:
        """Write the run folder, with its report."""
        tables = {name: getattr(self, name) for name in ("trades", "orders", "deals", "equity")}
        write_run_folder(Path(folder), self.description, self.metrics, tables)
        return Path(folder)

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value}' for name, value in self.metrics.items())})"

    def _describe_bars(self, symbol: str) -> dict[str, Any]:
        bars = self._dataset.bars[symbol]
        digest = hashlib.sha256(pd.util.hash_pandas_object(bars.select_dtypes("number")).to_numpy().data)
        return {"file": self._dataset.files.get(symbol), "rows": len(bars), "sha256": digest.hexdigest()}


def _extent(stage: Stage) -> dict[str, Any]:
    times = [bars.index[stage.first_row(symbol) :] for symbol, bars in stage.bars.items()]
    first, last = pd.to_datetime(stage.market.time[[0, -1]], unit="us", utc=True)
    return {"first_bar": first.isoformat(), "last_bar": last.isoformat(), "bars": sum(map(len, times))}
