"""What a run produced."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from backtest.api.job import Job
from backtest.api.run_folder import FORMAT, check_page, write_page, write_run_folder
from backtest.api.statistics import further_figures
from backtest.api.variants import strategy_key, variants_tried
from backtest.broker.ledger import Ledger
from backtest.broker.market import SPREAD, live_bars
from backtest.broker.records import Reason
from backtest.data.clock import micros, timeframe_name
from backtest.data.sources import Dataset
from backtest.data.synth import SYMBOL
from backtest.engine.metrics import Metrics, daily_table, day_closes
from backtest.engine.stage import Stage
from backtest.reports import wording
from backtest.reports.figures import figures
from backtest.reports.html import render
from backtest.reports.record import Candles, RunRecord
from backtest.research.luck import assess_luck
from backtest.research.planted import planted_edge
from backtest.research.ruin import is_ruined
from backtest.research.verdict import judge
from backtest.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    _sweep: dict[str, Any] | None = None
    trials: pd.DataFrame | None = None  # of the sweep that chose it
    _predictions: pd.DataFrame | None = None
    _checked_rerun: Callable[[], Metrics] | None = None  # of a run that skipped the look-ahead check

    @property
    def trades(self) -> pd.DataFrame:
        """One row for each exit, whole or partial."""
        return self._ledger.trades

    @property
    def positions(self) -> pd.DataFrame:
        """One row for each position, whatever its number of `exits`. Prices are averages, and money is summed."""
        return self._ledger.positions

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

    @property
    def predictions(self) -> pd.DataFrame:
        """A model's `score` at each bar, the `move` that followed, the `baseline`'s score, and the raw outputs."""
        nothing = ["time", "symbol", "score", "move", "baseline"]
        return pd.DataFrame(columns=nothing) if self._predictions is None else self._predictions

    @cached_property
    def daily(self) -> pd.DataFrame:
        """`equity` at the end of each trading day, and the day's `return`."""
        dates, rows = day_closes(micros(self.equity.index), self._testing.calendar)
        return daily_table(self.equity["equity"].iloc[rows].set_axis(dates), self._job.account.deposit)

    @cached_property
    def statistics(self) -> dict[str, Any]:
        """Further figures: those of `growth`, and all of the `metatrader` tester's, by its conventions."""
        return further_figures(self._ledger, self._testing, self.daily)

    def luck(self) -> dict[str, Any]:
        """The `verdict` and its evidence, given the variants that the workspace has tried so far."""
        variants = variants_tried(self._testing, self.metrics, bool(self._folds), strategy_key(self._job))
        luck = assess_luck(self._ledger, self._testing, self.metrics, variants, self._job.trust_data)
        if luck["verdict"]["favourable"] and (cause := self._look_ahead_cause):
            luck["verdict"] = judge(self.metrics, luck, [cause])
        return luck

    @cached_property
    def _look_ahead_cause(self) -> str | None:
        """The check may be skipped while exploring, but no verdict is favourable without it."""
        if self._training and self._testing.start < self._training.start:
            return "It was trained on later bars than it was tested on."
        if self._job.check:
            return None
        if self._checked_rerun is None:
            return "The look-ahead check was off, so it may have seen later bars. Run it with `check: true`."
        try:
            same = self._checked_rerun()["net_profit"] == self.metrics["net_profit"]
        except Exception as error:  # the user's code, on bars that the check has changed
            return f"The look-ahead check was off, and it does not pass: {error}"
        return None if same else "The look-ahead check was off, and a run with it gives another result."

    @cached_property
    def description(self) -> dict[str, Any]:
        """What was run on which data, as `run.json` holds it."""
        testing, training = self._testing, self._training
        synth = self._dataset.synth if SYMBOL in testing.symbols else None
        settings = self._job.model_dump()
        settings["data"]["symbols"] = testing.symbols
        settings["data"]["timeframe"] = timeframe_name(testing.timeframe)
        models = self._models or (self._folds[-1].get("models", {}) if self._folds else {})
        libraries = ["numba", "numpy", "pandas", *(["torch"] if models else [])]
        description = {
            "format": FORMAT,
            "synthetic": SYMBOL in testing.symbols,
            "planted": planted_edge(synth, self._ledger, testing) if synth and synth.edge else None,
            "stands_in_for": self._dataset.stands_in_for,
            "settings": settings,
            **self._as_fold(),
            "test_sha256": _digest(self._candles()),
            "rejections": self.orders["status"][self.orders["rejected"]].value_counts().to_dict(),
            "stop_outs": int(np.count_nonzero(self._ledger.logs.deals["reason"] == Reason.STOP_OUT)),
            "ruined": is_ruined(self._ledger, testing),
            "test_precedes_training": training is not None and testing.start < training.start,
            "data": {symbol: self._describe_bars(symbol) for symbol in self._dataset.bars},
            "instruments": testing.instruments,
            "folds": self._folds,
            "device": next((model["device"] for model in models.values()), "cpu"),
            "versions": {"backtest": __version__, "python": platform.python_version()}
            | {name: version(name) for name in libraries},
        }
        return to_jsonable_python(description, fallback=repr, inf_nan_mode="strings")

    def save(self, folder: str | Path, arguments: Sequence[str] = ()) -> Path:
        """Write the run folder, with its report. `arguments` are those of the command that made the run."""
        names = ("trades", "positions", "orders", "deals", "equity", "daily")
        tables = {name: getattr(self, name) for name in names}
        tables |= {} if self.trials is None else {"trials": self.trials}
        tables |= {} if self._predictions is None else {"predictions": self._predictions}
        description = self.description | ({"command": _command(arguments)} if arguments else {})
        run = RunRecord(description, self.metrics, self.statistics, self.luck(), tables, self._candles())
        write_run_folder(Path(folder), run)
        return Path(folder)

    def plot(self) -> "Figure":
        """Equity, balance and drawdown, as a matplotlib figure."""
        from backtest.reports.charts import titled_equity_chart  # matplotlib is slow to import

        return titled_equity_chart(self.equity, self.description)

    def tear_sheet(self, file: str | Path) -> Path:
        """Write the quantstats tear sheet of the daily returns."""
        from backtest.reports.tear_sheet import render_tear_sheet

        check_page(Path(file))
        returns, year = self.daily["return"].dropna(), self._testing.days_a_year
        return write_page(Path(file), render_tear_sheet(returns, wording.heading(self.description), year))

    def _repr_html_(self) -> str:
        heading, periods = wording.heading(self.description), wording.periods(self.description)
        rows = figures(self.metrics, self._job.account.currency)
        return render("notebook", heading=heading, periods=periods, figures=rows)

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value}' for name, value in self.metrics.items())})"

    def _as_fold(self) -> dict[str, Any]:
        """The part of `description` in which the folds of a walk-forward differ."""
        return {
            "train": extent(self._training) if self._training else None,
            "test": extent(self._testing),
            "models": self._models,
            "diagnostics": self._diagnostics,
            "sweep": self._sweep,
        }

    def _describe_bars(self, symbol: str) -> dict[str, Any]:
        bars = self._dataset.bars[symbol]
        clocks = [stage.market.time for stage in (self._training, self._testing) if stage]
        used = min(int(clock[0]) for clock in clocks), max(int(clock[-1]) for clock in clocks) + 1
        digest = hashlib.sha256(pd.util.hash_pandas_object(bars.select_dtypes("number")).to_numpy().data)
        return {
            "file": self._dataset.files.get(symbol),
            "rows": len(bars),
            "sha256": digest.hexdigest(),
            "findings": self._dataset.findings(symbol, self._testing.instruments[symbol].calendar, *used),
        }

    def _candles(self) -> dict[str, Candles]:
        market, candles = self._testing.market, {}
        for number, symbol in enumerate(self._testing.symbols):
            rows, point = live_bars(market, number), self._testing.instruments[symbol].point
            candles[symbol] = Candles(
                market.time[rows], market.bars[number, :SPREAD].take(rows, axis=1), point
            )
        return candles


def _digest(candles: dict[str, Candles]) -> str:
    """Of the prices tested on, whichever file they came from and whatever else it holds."""
    digest = hashlib.sha256()
    for symbol in sorted(candles):
        digest.update(candles[symbol].times.data)
        digest.update(candles[symbol].prices.data)
    return digest.hexdigest()


def _command(arguments: Sequence[str]) -> str:
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["python", "-m", "backtest", *arguments])


def extent(stage: Stage) -> dict[str, Any]:
    times = [bars.index[stage.first_row(symbol) :] for symbol, bars in stage.bars.items()]
    first, last = pd.to_datetime(stage.market.time[[0, -1]], unit="us", utc=True)
    return {"first_bar": first.isoformat(), "last_bar": last.isoformat(), "bars": sum(map(len, times))}
