"""A strategy with `weights`, ready to trade. One copy of it sees every symbol."""

from copy import copy
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from backtest.engine.drive import Decisions
from backtest.engine.lookahead.check import Outputs, call_to_check
from backtest.engine.panel import Universe
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, enter, own_copy, scope_of
from backtest.engine.weights import first_needed_row, weight_decisions, weight_table

_TRIALS = 9  # as for one symbol that goes long, short and flat, since each trial tries every symbol


class WeightTrader:
    def __init__(self, strategy: Strategy, training: Stage | None) -> None:
        self.strategy = own_copy(strategy)
        if training:
            enter(self.strategy, training, training.symbols[0]).fit(cast(Any, Universe(training).panel()))

    def fresh(self) -> Self:
        """With a copy of its own, since `weights` may leave something in it."""
        trader = copy(self)
        trader.strategy = own_copy(self.strategy)
        return trader

    def decisions(self, stage: Stage, runtime: Runtime) -> Decisions:
        own = enter(self.strategy, stage, stage.symbols[0], None, runtime.indicators)
        universe, what = Universe(stage), f"{type(own).__name__}.weights"
        rebalance = getattr(own, "rebalance", None)
        since = first_needed_row(universe, rebalance, stage.warm_up) if stage.warm_up else 0

        def table(strategy: Any) -> Any:
            panel = universe.panel(scope_of(strategy).probe, since)
            return weight_table(strategy.weights(panel), panel, what)

        def columns(strategy: Strategy, _: pd.DataFrame) -> Outputs:
            return dict(zip(universe.symbols, table(strategy).T, strict=True))

        if runtime.check:
            bars, first = universe.average().iloc[since:], universe.first - since
            whole, verify = call_to_check(own, columns, bars, "weights", first, _TRIALS)
            weights, checks = np.array([*whole.values()]).T, [verify]
        else:
            weights, checks = table(own), []
        weights = np.pad(weights, ((since, 0), (0, 0)), constant_values=np.nan) if since else weights
        return weight_decisions(weights, universe, rebalance)._replace(checks=checks)
