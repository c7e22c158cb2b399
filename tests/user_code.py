"""A user's code, for `mypy`. Each `type: ignore` marks a mistake that it must find: an unused one is an error."""

from typing import Any, assert_type

import pandas as pd
from torch import nn

import backtest
from backtest import Context, Labels, NeuralStrategy, Result, Signals, Strategy, load_run, run, walk_forward


class Cross(Strategy):
    fast: int = 20

    def signals(self, bars: pd.DataFrame) -> Signals:
        Signals(lots=0.1, sl_point=100)  # type: ignore[call-arg]
        return Signals(lots=bars.close > 100 * self.point, sl_points=100, tag=self.symbol)

    def on_bar(self, ctx: Context) -> None:
        assert_type(ctx.close, float)
        ctx.buy(0.1, sl_points=100, oco="pair")
        ctx.buy(0.1, stop_points=100)  # type: ignore[call-arg]
        print(ctx.clsoe)  # type: ignore[attr-defined]


class Mine(NeuralStrategy):
    width: int = 8

    def network(self, features: int) -> nn.Module:
        return nn.Linear(features * self.window, self.width)

    def labels(self, bars: pd.DataFrame) -> Labels:
        values, end = super().labels(bars)
        return Labels(values, end, weight=values.abs())


def research(bars: dict[str, Any]) -> None:
    result = run(Mine(width=4, window=8, shared=True, ensemble=5), bars, costs={"spread": 8}, seed=1)
    assert_type(result, Result)
    print(result.models, result.importance(), result.predictions, load_run("reports/mine").positions)
    run("strategies/cross.yaml", params={"fast": 5}, fills="best")
    run(Mine(epochs=0, trained_until="2025-01-01"), bars)
    walk_forward(Cross(fast=5), bars, walk_forward={"train": "6M", "every": "1M"})
    backtest.optimise(Cross, bars, sweep={"grid": {"fast": [5, 10]}}, workers=1)

    run(Cross, bars, cost={"spread": 8})  # type: ignore[call-arg]
    run(Cross, bars, fills="kind")  # type: ignore[arg-type]
    backtest.sweep(Cross, bars, grid={}, sed=1)  # type: ignore[call-arg]
    Cross(fsat=5)  # type: ignore[call-arg]
    Mine(epochs="3")  # type: ignore[arg-type]
    print(backtest.Stratgy, result.trade)  # type: ignore[attr-defined]
