"""What a run produced."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from backtest.api.fitting import Fitted
from backtest.api.job import Job
from backtest.api.loading import sources_of
from backtest.api.run_folder import FORMAT, TEAR_SHEET_PAGE, write_run_folder, write_tear_sheet
from backtest.broker.ledger import Ledger
from backtest.broker.market import SPREAD, live_bars, openings_of, whole_bars
from backtest.broker.records import Reason
from backtest.data.clock import micros, stamp, timeframe_name
from backtest.data.identify import Identified
from backtest.data.instruments import with_alternatives
from backtest.data.sources import Dataset
from backtest.data.synth import SYMBOL
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.learning.importance import importance
from backtest.learning.model import Model
from backtest.metrics.members import daily_profits, member_figures
from backtest.metrics.record import (
    Candles,
    Description,
    Extent,
    Fold,
    RunRecord,
    Split,
    SweepSummary,
    SymbolTerms,
)
from backtest.metrics.statistics import further_figures
from backtest.metrics.trading import Metrics, daily_table, day_closes
from backtest.reports import wording
from backtest.reports.html import render
from backtest.reports.labels import labelled_metrics
from backtest.research.baselines import planted_edge
from backtest.research.luck import assess_luck
from backtest.research.ruin import is_ruined
from backtest.research.variants import strategy_key, variants_tried
from backtest.research.verdict import judge
from backtest.version import __version__

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_MEMBERS = ("by_strategy", "strategy_daily")
_TABLES = ("trades", "positions", "orders", "deals", "equity", "log", "stops", "predictions", *_OF_MEMBERS)


@dataclass(frozen=True)
class Run:
    """A finished run as the engine left it. `Result` shows it to users."""

    job: Job
    dataset: Dataset
    identified: Mapping[str, Identified]
    training: Stage | None
    testing: Stage
    ledger: Ledger
    models: dict[str, Any] = field(default_factory=dict)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    predictions: pd.DataFrame | None = None
    untrained: tuple[str, ...] = ()  # symbols that sat out the test, or a fold, for want of training bars
    checked_rerun: Callable[[], Metrics] | None = None  # of a run that skipped the look-ahead check
    folds: list[Fold] = field(default_factory=list)
    sweep: SweepSummary | None = None
    fitted: Fitted | None = None  # in a walk-forward, the last fold's
    validated_on: Stage | None = None  # in a walk-forward, the last fold's training
    sources: dict[str, str] = field(default_factory=dict)  # digests of the user's files, as they ran

    def __post_init__(self) -> None:
        for name in (
            () if self.sources else (self.job.strategy, *(one.strategy for one in self.job.strategies))
        ):
            self.sources.update(sources_of(name))

    def as_fold(self) -> Split:
        """The part of `description` in which the folds of a walk-forward differ."""
        return {
            "train": extent(self.training) if self.training else None,
            "test": extent(self.testing),
            "models": self.models,
            "diagnostics": self.diagnostics,
            "sweep": self.sweep,
        }


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    metrics: Metrics
    run: Run
    trials: pd.DataFrame | None = None  # of the sweep that chose it

    @property
    def trades(self) -> pd.DataFrame:
        """One row for each exit, whole or partial."""
        return self._table("trades")

    @property
    def positions(self) -> pd.DataFrame:
        """One row for each position, whatever its number of `exits`. Prices are averages, and money is summed."""
        return self._table("positions")

    @property
    def equity(self) -> pd.DataFrame:
        """`balance`, `equity` and `equity_low` at the close of each bar."""
        return self._table("equity")

    @property
    def orders(self) -> pd.DataFrame:
        """Every order. Its `status` gives the reason for any rejection."""
        return self._table("orders")

    @property
    def deals(self) -> pd.DataFrame:
        """Every entry and exit, with the costs that it paid."""
        return self._table("deals")

    @property
    def log(self) -> pd.DataFrame:
        """What was logged, plotted or prepared, by the opening of the bar that had just closed."""
        return self._table("log")

    @property
    def breaches(self) -> pd.DataFrame:
        """Each `time` that `equity` fell to the `level` at which a `rule` with this `limit` stood."""
        table = pd.DataFrame(
            self.description["breaches"], columns=["time", "rule", "limit", "level", "equity"]
        )
        return table.assign(time=pd.to_datetime(table["time"], utc=True, format="ISO8601"))

    @property
    def by_strategy(self) -> pd.DataFrame:
        """A row for each member of a portfolio, with the figures of its own trades."""
        return self._of_portfolio("by_strategy")

    @property
    def strategy_daily(self) -> pd.DataFrame:
        """Each member's profit on each day. `.corr()` shows how alike they are."""
        return self._of_portfolio("strategy_daily")

    @property
    def predictions(self) -> pd.DataFrame:
        """A model's `score` at each bar, the `move` that followed, the `baseline`'s score, and the raw outputs."""
        if (table := self._table("predictions")) is not None:
            return table
        kinds = {
            "time": "datetime64[us, UTC]",
            "symbol": "str",
            "score": float,
            "move": float,
            "baseline": float,
        }
        return pd.DataFrame(columns=list(kinds)).astype(kinds)

    @property
    def models(self) -> dict[str, Model]:
        """The trained model of each symbol. After a walk-forward, the last fold's."""
        traders = self.run.fitted.models if self.run.fitted else {}
        return {
            name.removesuffix(trader.pipeline.name) + symbol: trader.trained.model  # after a member's name
            for name, trader in traders.items()
            for symbol in trader.pipeline.symbols
        }

    def importance(self) -> pd.Series:
        """For each feature, largest first, the rank IC that is lost on held-out bars when it is taken from others."""
        if self.run.job.strategies:
            raise InputError("`importance` is of one strategy. Run the member alone, which reuses its model.")
        traders = self.run.fitted.models if self.run.fitted else {}
        training = self.run.validated_on or self.run.training
        if not (traders and training):
            raise InputError("`importance` needs a model, and the training bars on which it was validated.")
        each = [importance(trader, training) for trader in traders.values() if trader.validated]
        return pd.concat(each, axis=1).mean(axis=1).rename("importance").sort_values(ascending=False)

    def _table(self, name: str) -> Any:
        """None if this run has no such table."""
        if name in _OF_MEMBERS:
            return self._members.get(name)
        return self.run.predictions if name == "predictions" else getattr(self.run.ledger, name)

    def _of_portfolio(self, name: str) -> pd.DataFrame:
        if (table := self._table(name)) is None:
            raise InputError(
                f"`{name}` is of a portfolio, such as `run([A(), B()])`, and this is one strategy."
            )
        return table

    @cached_property
    def _members(self) -> dict[str, pd.DataFrame]:
        ledger, stage = self.run.ledger, self.run.testing
        if not stage.members:
            return {}
        daily = daily_profits(ledger, stage)
        return {"strategy_daily": daily, "by_strategy": member_figures(ledger, stage, daily)}

    @cached_property
    def daily(self) -> pd.DataFrame:
        """`equity` at the end of each trading day, and the day's `return`."""
        dates, rows = day_closes(micros(self.equity.index), self.run.testing.calendar)
        return daily_table(self.equity["equity"].iloc[rows].set_axis(dates), self.run.job.account.deposit)

    @cached_property
    def statistics(self) -> dict[str, Any]:
        """Further figures: those of `growth`, and all of the `metatrader` tester's, by its conventions."""
        return further_figures(self.run.ledger, self.run.testing, self.daily)

    def luck(self) -> dict[str, Any]:
        """The `verdict` and its evidence, given the variants that the workspace has tried so far."""
        key = strategy_key(self.run.job.strategy, self.run.job.params)
        variants = variants_tried(self.run.testing, self.metrics, bool(self.run.folds), key)
        luck = assess_luck(self.run.ledger, self.run.testing, self.metrics, variants, self.run.job.trust_data)
        if luck["verdict"]["favourable"] and (cause := self._look_ahead_cause):
            luck["verdict"] = judge(self.metrics, luck, [cause])
        return luck

    @cached_property
    def _look_ahead_cause(self) -> str | None:
        """The check may be skipped while exploring, but no verdict is favourable without it."""
        if self.run.training and self.run.testing.start < self.run.training.start:
            return "It was trained on later bars than it was tested on."
        for split in (self.run.as_fold(), *self.run.folds):
            for until in filter(None, (model.get("seen_until") for model in split["models"].values())):
                if until == "unknown":
                    return "Nothing says what the pretrained model has seen. State its `trained_until`."
                if split["test"]["first_bar"] < until:
                    return f"The pretrained model was released on {until}, so it may have seen these bars."
        if self.run.job.check:
            return None
        if self.run.checked_rerun is None:
            return "The look-ahead check was off, so it may have seen later bars. Run it with `check: true`."
        try:
            same = self.run.checked_rerun()["net_profit"] == self.metrics["net_profit"]
        except Exception as error:  # the user's code, on bars that the check has changed
            return f"The look-ahead check was off, and it does not pass: {error}"
        return None if same else "The look-ahead check was off, and a run with it gives another result."

    @cached_property
    def description(self) -> Description:
        """What was run on which data, as `run.json` holds it."""
        testing, training = self.run.testing, self.run.training
        synth = self.run.dataset.synth if SYMBOL in testing.symbols else None
        settings = self.run.job.model_dump()
        settings["data"]["symbols"] = (
            self.run.dataset.traded
        )  # a panel has columns for those without bars too
        settings["data"]["timeframe"] = timeframe_name(testing.timeframe)
        for member in settings["strategies"]:
            own = testing.members.get(member["name"])  # its bars may end before a walk-forward's tests
            member["data"]["timeframe"] = timeframe_name((own or testing).timeframe)
            member["data"]["symbols"] = own.named if own else member["data"]["symbols"]
        models = self.run.models or (self.run.folds[-1].get("models", {}) if self.run.folds else {})
        libraries = ["numba", "numpy", "pandas", *(["torch"] if models else [])]
        description = {
            "format": FORMAT,
            "synthetic": SYMBOL in testing.symbols,
            "planted": planted_edge(synth, self.run.ledger, testing) if synth and synth.edge else None,
            "stands_in_for": self.run.dataset.stands_in_for,
            "settings": settings,
            "sources": self.run.sources,
            **self.run.as_fold(),
            "test_sha256": _digest(self._candles()),
            "rejections": self.orders["status"][self.orders["rejected"]].value_counts().to_dict(),
            "stop_outs": int(np.count_nonzero(self.run.ledger.logs.deals["reason"] == Reason.STOP_OUT)),
            "breaches": self.run.ledger.breaches.to_dict("records"),
            "target_reached": self.run.ledger.target_reached,
            "ruined": is_ruined(self.run.ledger, testing),
            "test_precedes_training": training is not None and testing.start < training.start,
            "data": {symbol: self._describe_bars(symbol) for symbol in self.run.dataset.bars},
            "instruments": testing.instruments,
            "terms": {symbol: self._describe_terms(symbol) for symbol in testing.symbols},
            "ended_early": self._ended_early(),
            "without_bars": [symbol for symbol in self.run.dataset.traded if symbol not in testing.symbols],
            "untrained": self.run.untrained,
            "folds": self.run.folds,
            "days_a_year": testing.days_a_year,
            "device": next((model["device"] for model in models.values()), "cpu"),
            "versions": {"backtest": __version__, "python": platform.python_version()}
            | {name: version(name) for name in libraries},
        }
        return to_jsonable_python(description, fallback=repr, inf_nan_mode="strings")

    def record(self) -> RunRecord:
        """All but the long tables."""
        luck = self.luck()
        return RunRecord(
            self.description, self.metrics, self.statistics, luck.pop("verdict"), luck, self.daily
        )

    def save(self, folder: str | Path, arguments: Sequence[str] = ()) -> Path:
        """Write the run folder, with its report. `arguments` are those of the command that made the run."""
        description = self.description.copy()
        if arguments:
            join = subprocess.list2cmdline if os.name == "nt" else shlex.join
            description["command"] = join(["python", "-m", "backtest", *arguments])
        record = replace(
            self.record(), description=description, tables=self._tables(), candles=self._candles()
        )
        write_run_folder(Path(folder), record)
        return Path(folder)

    def plot(self) -> "Figure":
        """Equity and drawdown as a matplotlib figure, which a notebook shows as the report's interactive chart."""
        from backtest.reports.notebook import figure_of  # matplotlib is slow to import

        return figure_of(self.description, self._tables(), self._candles())

    def tear_sheet(self, file: str | Path) -> Path:
        """Write the quantstats tear sheet of the daily returns."""
        from backtest.reports.tear_sheet import render_tear_sheet

        TEAR_SHEET_PAGE.check(Path(file))
        returns, year = self.daily["return"].dropna(), self.description["days_a_year"]
        return write_tear_sheet(
            Path(file), render_tear_sheet(returns, wording.heading(self.description), year)
        )

    def _repr_html_(self) -> str:
        heading, periods = wording.heading(self.description), wording.periods(self.description)
        rows = labelled_metrics(self.metrics, self.description["settings"]["account"]["currency"])
        return render("notebook", heading=heading, periods=periods, figures=rows)

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value}' for name, value in self.metrics.items())})"

    def _describe_bars(self, symbol: str) -> dict[str, Any]:
        dataset, bars = self.run.dataset, self.run.dataset.bars[symbol]
        clocks = [stage.market.time for stage in (self.run.training, self.run.testing) if stage]
        used = min(int(clock[0]) for clock in clocks), max(int(clock[-1]) for clock in clocks) + 1
        digest = hashlib.sha256(
            pd.util.hash_pandas_object(bars.select_dtypes(["number", "category"])).to_numpy().data
        )
        calendar = self.run.testing.instruments[symbol].calendar
        return {
            "file": dataset.files.get(symbol),
            "rows": len(bars),
            "sha256": digest.hexdigest(),
            "findings": dataset.findings(symbol, calendar, *used),
            "absences": dataset.absences(symbol, calendar, *used),
        }

    def _describe_terms(self, symbol: str) -> SymbolTerms:
        terms, (_, taken_for, sources) = self.run.testing.terms, self.run.identified[symbol]
        given = terms.costs.given_for(symbol)
        sources = sources | dict.fromkeys(with_alternatives(given), "costs")
        if "spread" in self.run.dataset.bars[symbol] and "spread" not in given:
            sources["quoted_spread"] = "bars"
        return SymbolTerms(taken_for=taken_for, values=dict(terms.priced(symbol)), sources=sources)

    def _ended_early(self) -> dict[str, str]:
        """The last bar of each symbol whose positions were closed because it had no more."""
        testing, deals = self.run.testing, self.run.ledger.logs.deals
        at_last_bar = deals["bar"] == testing.market.contracts["last_bar"][deals["symbol"]]
        closed = deals[at_last_bar & (deals["reason"] == Reason.END)][["symbol", "bar"]].tolist()
        return {testing.listed[number]: stamp(testing.market.time[bar]).isoformat() for number, bar in closed}

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: self._table(name) for name in _TABLES} | {"trials": self.trials}
        return {name: table for name, table in tables.items() if table is not None}

    def _candles(self) -> dict[str, Candles]:
        market, candles = self.run.testing.market, {}
        for symbol in self.run.testing.symbols:
            number = self.run.testing.numbers[symbol]
            rows, point = live_bars(market, number), self.run.testing.instruments[symbol].point
            prices = market.bars[number, :SPREAD].take(whole_bars(market, number), axis=1)
            spreads = market.bars[number, SPREAD, rows]
            decisions = rows.searchsorted(openings_of(market, number)[:-1])
            candles[symbol] = Candles(market.time[rows], prices, point, spreads, decisions)
        return candles


def _digest(candles: dict[str, Candles]) -> str:
    """Of the prices tested on, whichever file they came from and whatever else it holds."""
    digest = hashlib.sha256()
    for symbol in sorted(candles):
        digest.update(candles[symbol].times.data)
        digest.update(candles[symbol].prices.data)
    return digest.hexdigest()


def extent(stage: Stage) -> Extent:
    ends = stage.first_and_last()
    count = sum(len(bars) - stage.first_row(symbol) for symbol, bars in stage.bars.items())
    return Extent(first_bar=ends["first_bar"], last_bar=ends["last_bar"], bars=count)
