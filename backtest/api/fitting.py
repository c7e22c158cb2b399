"""A strategy made ready to trade: the one loop that trains each symbol, and what its traders then do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import pandas as pd

from backtest.api.hooks import is_allocation, refuse_unused_hooks
from backtest.api.portfolio import Portfolio
from backtest.broker.ledger import Ledger
from backtest.engine.drive import Decisions, Trader, drive
from backtest.engine.rule_trader import RuleTrader
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, enter, has_own
from backtest.engine.weight_trader import WeightTrader
from backtest.errors import InputError
from backtest.learning.forecaster import Forecaster, TrainedModel
from backtest.learning.labels import TooShort
from backtest.learning.panel import PanelStrategy, pipelines_of
from backtest.learning.signal_rule import comes_trained
from backtest.learning.storage.identity import WantedModel
from backtest.learning.storage.reopen import open_version
from backtest.learning.storage.reuse import as_given, train_or_reuse
from backtest.learning.trader import ModelTrader, traders_of
from backtest.learning.training_set import is_short
from backtest.metrics.forecasts import headlines
from backtest.metrics.trading import Metrics, mean_metrics, measure


def learns(strategy: Strategy) -> bool:
    if isinstance(strategy, Portfolio):
        return any(map(learns, strategy.members.values()))
    return isinstance(strategy, Forecaster) or has_own(strategy, "fit")


def is_panel(strategy: Strategy) -> bool:
    return isinstance(strategy, PanelStrategy) or is_allocation(strategy)


def wanted_models(strategy: Strategy, symbols: list[str], runtime: Runtime) -> list[WantedModel]:
    if not isinstance(strategy, Forecaster):
        raise InputError(f"{'version: ' * bool(runtime.version)}{type(strategy).__name__} stores no model.")
    return [
        WantedModel(pipeline, replace(runtime, version=runtime.versions.get(pipeline.name, runtime.version)))
        for pipeline in pipelines_of(strategy, symbols)
    ]


class Traded(NamedTuple):
    ledger: Ledger
    metrics: Metrics  # of the trades
    decisions: list[Decisions]  # each trader's


class Assessment(NamedTuple):
    """Of a run's models. Each is empty if it has none."""

    metrics: Metrics
    diagnostics: dict[str, Any]
    predictions: pd.DataFrame | None


@dataclass(frozen=True)
class Fitted:
    traders: list[Trader]  # one for each model, or one for a strategy that has none
    untrained: tuple[str, ...] = ()  # symbols with too few training bars to learn from, which are not traded

    @property
    def models(self) -> dict[str, ModelTrader]:
        return {one.pipeline.name: one for one in self.traders if isinstance(one, ModelTrader)}

    def fresh(self) -> Self:
        """Ready to start again, since `on_bar` leaves its state in a strategy."""
        return replace(
            self, traders=[one.fresh() if isinstance(one, RuleTrader) else one for one in self.traders]
        )

    def describe(self) -> dict[str, Any]:
        return {name: trader.describe() for name, trader in self.models.items()}

    def decide(self, stage: Stage, runtime: Runtime) -> list[Decisions]:
        own = stage.without(self.untrained) if not self.models else stage
        traders = self._trading(stage, runtime)
        if not traders and not runtime.may_rest:
            names = ", ".join(stage.symbols)
            raise InputError(f"train: every symbol of the test ({names}) has too few bars to learn from.")
        return [trader.decisions(own, runtime) for trader in traders]

    def trade(self, stage: Stage, runtime: Runtime) -> Traded:
        ledger = drive(decisions := self.decide(stage, runtime), stage, runtime.whole_curve)
        return Traded(ledger, measure(ledger, stage), decisions)

    def assess(self, traded: list[Decisions], stage: Stage, runtime: Runtime) -> Assessment:
        diagnostics, tables = {}, []
        for trader, decisions in zip(self._trading(stage, runtime), traded, strict=True):
            if isinstance(trader, ModelTrader):
                predictions = trader.predictions(stage, runtime)
                diagnostics[trader.pipeline.name] = trader.diagnostics(predictions, decisions)
                tables.append(trader.table(predictions))
        return _assessment(diagnostics, tables)

    def _trading(self, stage: Stage, runtime: Runtime) -> list[Trader]:
        """A model rests while its symbol has no bars, and in a part of a test that gives it no forecast."""

        def rests(model: ModelTrader) -> bool:
            return not model.pipeline.traded(stage) or (
                runtime.may_rest and not model.has_forecasts(stage, runtime)
            )

        if not self.models and not stage.without(self.untrained).symbols:
            return []
        return [one for one in self.traders if not (isinstance(one, ModelTrader) and rests(one))]


@dataclass(frozen=True)
class FittedPortfolio(Fitted):
    members: Mapping[str, Fitted] = field(default_factory=dict)
    seeds: Mapping[str, int] = field(default_factory=dict)

    @property
    def models(self) -> dict[str, ModelTrader]:
        return {f"{name} {key}": one for name, own in self.members.items() for key, one in own.models.items()}

    def fresh(self) -> Self:
        return replace(self, members={name: own.fresh() for name, own in self.members.items()})

    def decide(self, stage: Stage, runtime: Runtime) -> list[Decisions]:
        return [
            one._replace(notes=[partial(_signed, note, name) for note in one.notes])
            for name, own in stage.members.items()
            for one in self.members[name].decide(own, replace(runtime, seed=self.seeds[name]))
        ]

    def assess(self, traded: list[Decisions], stage: Stage, runtime: Runtime) -> Assessment:
        diagnostics, tables, left = dict[str, Any](), [], iter(traded)
        for name, own in stage.members.items():
            member, seeded = self.members[name], replace(runtime, seed=self.seeds[name])
            _, found, table = member.assess([next(left) for _ in member._trading(own, seeded)], own, seeded)
            diagnostics |= {f"{name} {key}": one for key, one in found.items()}
            tables += [] if table is None else [table.assign(strategy=name)]
        return _assessment(diagnostics, tables)


def _signed(note: Callable[[], pd.DataFrame], strategy: str) -> pd.DataFrame:
    return note().assign(strategy=strategy)


def _assessment(diagnostics: dict[str, Any], tables: list[pd.DataFrame]) -> Assessment:
    table = pd.concat(tables).sort_values("time", kind="stable", ignore_index=True) if tables else None
    return Assessment(mean_metrics(map(headlines, diagnostics.values())), diagnostics, table)


def fit(
    strategy: Strategy, symbols: list[str], training: Stage | None, stage: Stage, runtime: Runtime
) -> Fitted:
    """Trains what is not stored yet, unless `runtime.version` names a model. `stage` is any with all the `symbols`."""
    refuse_unused_hooks(strategy)
    taught = training.symbols if training and not is_panel(strategy) else symbols
    if not isinstance(strategy, Forecaster):
        if is_allocation(strategy):
            return Fitted([WeightTrader(strategy, training)])
        untrained = tuple(symbol for symbol in symbols if symbol not in taught)
        return Fitted([RuleTrader(strategy, taught, training)], untrained)
    traders: list[ModelTrader] = []
    for wanted in wanted_models(strategy, taught, runtime):
        with_bars = next((one for one in (stage, training) if one and wanted.pipeline.traded(one)), None)
        if not (with_bars or wanted.runtime.version):
            continue
        try:
            traders += traders_of(wanted.pipeline, _model(wanted, training, with_bars or stage))
        except InputError:
            if wanted.runtime.version or not (training and is_short(wanted.pipeline.name, training)):
                raise
    traders.sort(key=lambda trader: trader.pipeline.symbols[0])  # symbols are served in order of name
    served = {symbol for trader in traders for symbol in trader.pipeline.symbols}
    return Fitted([*traders], tuple(symbol for symbol in symbols if symbol not in served))


def _model(wanted: WantedModel, training: Stage | None, stage: Stage) -> TrainedModel:
    if wanted.runtime.version:
        for part in wanted.pipeline.parts():
            if training:
                part.prepare(training)
            elif part.name in stage.symbols:
                enter(part.strategy, stage, part.name)
        return open_version(wanted, training or stage)
    try:
        return train_or_reuse(wanted, training) if training else as_given(wanted, stage)
    except TooShort:
        if not comes_trained(wanted.pipeline.strategy):
            raise
        return as_given(wanted, stage)
