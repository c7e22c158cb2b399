"""Check a run file's `warm_up` on what each kind of strategy computes from its bars."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from backtest.api.fitting import Fitted, FittedPortfolio
from backtest.api.portfolio import naming
from backtest.data.clock import micros
from backtest.engine.bar_handler import prepare
from backtest.engine.columns import kept_columns
from backtest.engine.panel import Universe
from backtest.engine.rule_trader import RuleTrader
from backtest.engine.runtime import Runtime
from backtest.engine.signals import signal_columns
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, enter, has_own, own_attributes, own_copy
from backtest.engine.warm_up import Reader, Values, refuse_short_warm_up
from backtest.engine.weight_trader import WeightTrader
from backtest.engine.weights import weight_table
from backtest.jit import Array
from backtest.learning.forecaster import Predictions
from backtest.learning.signal_rule import SignalRule
from backtest.learning.trader import ModelTrader


def check_warm_up(fitted: Fitted, stage: Stage, runtime: Runtime, count: int) -> None:
    """Raises if the last `count` bars give other decisions than all of them. `fitted` has not traded yet."""
    for name, member, part in members_of(fitted, stage):
        with naming(name) if name else nullcontext():
            for reader in readers_of(member, part, runtime):
                refuse_short_warm_up(reader, part, count)


def members_of(fitted: Fitted, stage: Stage) -> list[tuple[str, Fitted, Stage]]:
    """A strategy that trades alone has no name."""
    if isinstance(fitted, FittedPortfolio):
        return [(name, fitted.members[name], part) for name, part in stage.members.items()]
    return [("", fitted, stage)]


def readers_of(fitted: Fitted, stage: Stage, runtime: Runtime) -> Iterator[Reader]:
    for trader in fitted.traders:
        if isinstance(trader, WeightTrader):
            yield Reader(
                _named(trader.strategy, "weights"), stage.symbols, partial(_weights, trader.strategy)
            )
        elif isinstance(trader, RuleTrader):
            for hook, read in (("signals", _signals), ("prepare", _prepared)):
                for symbol in (
                    stage.without(fitted.untrained).symbols if has_own(trader.strategy, hook) else ()
                ):
                    yield Reader(_named(trader.strategy, hook), [symbol], partial(read, trader, symbol))
        elif isinstance(trader, ModelTrader) and (symbols := trader.pipeline.traded(stage)):
            own = trader.with_rule_params({})  # `features` may keep something in its strategy
            strategy = own.pipeline.strategy
            yield Reader(_named(strategy, "features"), symbols, partial(_features, own))
            if isinstance(own.rule, SignalRule) and has_own(strategy, "decide"):
                made = own.predictions(stage, replace(runtime, check=False))
                times = micros(made.features.index)[made.rows]
                yield Reader(_named(strategy, "decide"), symbols, partial(_decided, own, times, made.outputs))


def _named(strategy: Strategy, hook: str) -> str:
    return f"{type(strategy).__name__}.{hook}"


def _signals(trader: RuleTrader, symbol: str, stage: Stage) -> Values:
    own, bars = enter(own_copy(trader.copies[symbol]), stage, symbol), stage.bars[symbol]
    return Values(micros(bars.index), signal_columns(own.signals(bars.copy(deep=False)), bars))


def _prepared(trader: RuleTrader, symbol: str, stage: Stage) -> Values:
    own, bars = enter(own_copy(trader.copies[symbol]), stage, symbol), stage.bars[symbol]
    prepared, attributes = prepare(own, bars), own_attributes(own)
    numbers = {
        f"self.{name}": np.broadcast_to(float(value), len(bars))
        for name, value in attributes.items()
        if isinstance(value, Real)
    }
    kept = kept_columns({name: attributes[name] for name in prepared.kept}, bars)
    return Values(micros(bars.index), prepared.indicators | kept | numbers)


def _weights(strategy: Strategy, stage: Stage) -> Values:
    own: Any = enter(own_copy(strategy), stage, stage.symbols[0])
    panel = Universe(stage).panel()
    table = weight_table(own.weights(panel), panel, _named(own, "weights"))
    return Values(micros(panel.index), dict(zip(panel.symbols, table.T, strict=True)))


def _features(trader: ModelTrader, stage: Stage) -> Values:
    """A model reads a window of them, so each bar also rests on those of the window's first."""
    features, back = trader.features(stage, check=False), trader.pipeline.strategy.window - 1
    names = features.names
    if features.values.ndim > 2:
        names = [f"{name} of {symbol}" for symbol in trader.pipeline.symbols for name in names]
    columns = dict(zip(names, features.values.reshape(len(features.index), -1).T, strict=True))
    oldest = {
        f"{name}, {back} bars before": np.append(np.full(back, np.nan), values)[: len(values)]
        for name, values in columns.items()
        if back and features.values.ndim == 2  # a panel's last feature says whether it has a whole window
    }
    return Values(micros(features.index), columns | oldest)


def _decided(trader: ModelTrader, times: Array, outputs: Array, stage: Stage) -> Values:
    """`outputs` are those of the bars at `times`, from all the history."""
    assert isinstance(trader.rule, SignalRule)
    features = trader.features(stage, check=False)
    own = micros(features.index)
    rows = np.flatnonzero(np.isin(own, times) & features.usable)
    made = Predictions(stage, features, rows, outputs[times.searchsorted(own[rows])], (features.values, rows))
    return Values(own, trader.rule.columns(made, check=False))
