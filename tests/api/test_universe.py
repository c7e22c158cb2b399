"""Symbols that list late, end early or cost cents; and one holding on bars of every size."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from backtest import EstimatorStrategy, Signals, Strategy, run, walk_forward
from backtest.reports.wording import cautions
from tests.learning.small import STOCKFORMER, stocks
from tests.scenes import FREE, candles


def universe():
    """Beside `stocks`: one under a dollar, one with only a Friday and a Monday, and one that lasts a week."""
    bars = stocks()
    friday = int(np.flatnonzero(bars["A"].index.day_of_week[:-1] == 4)[-3])
    more = {
        "CENT": (bars["B"] / 300).round(4),
        "NEW": bars["C"].iloc[friday : friday + 2],
        "GONE": bars["D"][:5],
    }
    return bars | more


class Hold(Strategy):
    lots: float = 1

    def signals(self, bars):
        return Signals(lots=self.lots)


class Regular(Strategy):
    every: int = 5

    def on_bar(self, ctx):
        if not ctx.positions and ctx.index % self.every == 0:
            ctx.buy(1, max_bars=3)


class Fitting(Strategy):
    def fit(self, bars):
        self.side = np.sign(bars["close"].iloc[-1] - bars["close"].iloc[0])

    def signals(self, bars):
        return Signals(lots=self.side)


class Linear(EstimatorStrategy):
    lots: float = 1
    horizon: int = 1

    def features(self, bars):
        return bars["close"].pct_change().to_frame()

    def estimator(self):
        return Ridge(1e-6)


def check(result, bars):
    trades = result.trades
    for symbol, own in trades.groupby("symbol"):
        assert own["entry_time"].isin(bars[symbol].index).all()
        assert own["exit_time"].isin(bars[symbol].index).all()
    assert trades["profit"].sum() == pytest.approx(result.metrics["net_profit"])
    assert result.equity["equity"].iloc[-1] == pytest.approx(10_000 + result.metrics["net_profit"])
    return set(trades["symbol"]), " ".join(cautions(result.record()))


def test_each_stock_trades_while_it_has_bars(tmp_path):
    result = run(Hold, bars := universe(), costs=FREE, test={"start": "2020-03-01"})
    traded, said = check(result, bars)
    assert traded == bars.keys() - {"GONE"}
    trades = result.trades.set_index("symbol")
    assert trades["exit_price"].to_dict() == {symbol: bars[symbol]["close"].iloc[-1] for symbol in traded}
    assert trades["entry_time"]["I"] == bars["I"].index[1]
    assert f"J on {bars['J'].index[-1]:%Y-%m-%d}" in said
    assert "no bars in the test: GONE" in said
    assert (result.save(tmp_path / "run") / "report.html").exists()


@pytest.mark.parametrize("go", [run, walk_forward])
@pytest.mark.parametrize("strategy", [Hold, Regular])
def test_a_rule_trades_a_universe(go, strategy):
    traded, _ = check(go(strategy, bars := universe()), bars)
    assert {"A", "I", "J", "CENT"} <= traded


@pytest.mark.parametrize("strategy", [Fitting, Linear])
def test_a_learner_trades_each_stock_that_it_could_learn_from(strategy):
    traded, said = check(run(strategy, bars := universe()), bars)
    assert {"A", "CENT"} <= traded <= bars.keys() - {"I", "J", "NEW", "GONE"}
    assert "too few bars to learn from: I, NEW" in said
    traded, said = check(walk_forward(strategy, bars), bars)
    assert {"A", "I", "J", "CENT"} <= traded
    assert "in some folds" in said


@pytest.mark.parametrize(("strategy", "grid"), [(Regular, {"every": [3, 9]}), (Linear, {"horizon": [1, 2]})])
def test_each_fold_of_a_universe_can_choose_its_settings(strategy, grid):
    bars = {symbol: own for symbol, own in universe().items() if symbol not in "CDEFGH"}
    plan = {"sweep": {"grid": grid, "min_trades": 1}, "walk_forward": {"folds": 2}}
    assert {"A", "J"} <= check(walk_forward(strategy, bars, workers=1, **plan), bars)[0]


def test_the_panel_walks_a_universe_forward():
    params = STOCKFORMER | {"top_k": 3, "drop": 1, "epochs": 1, "epoch_size": 300}
    result = walk_forward("stockformer-panel", bars := universe(), params=params, walk_forward={"folds": 2})
    assert len(check(result, bars)[0]) > 3
    assert {"I", "J", "CENT"} <= set(result.predictions["symbol"])


def test_folds_cover_a_universe_that_no_symbol_spans():
    bars = stocks()
    bars = {"A": bars["A"][:500], "B": bars["B"][300:700], "C": bars["C"][600:]}
    result = walk_forward(Hold, bars, walk_forward={"folds": 3})
    assert [fold["test"]["first_bar"][:7] for fold in result.description["folds"]] == [
        "2021-09",
        "2022-04",
        "2022-11",
    ]
    assert check(result, bars)[0] == {"A", "B", "C"}


@pytest.mark.parametrize("symbol", ["EURUSD", "AAPL", "BTCUSD", "NEW1"])
@pytest.mark.parametrize("step", ["ticks", "15min", "1h", "4h", "1D", "W-MON", "MS"])
def test_a_year_of_any_bar_size_gives_the_same_annual_return(symbol, step):
    times = pd.date_range("2023-01-01", "2023-12-31 23:59", freq=step.replace("ticks", "421s"))
    if symbol in ("EURUSD", "AAPL") and step != "MS":
        times = times[times.day_of_week < 5]
    if symbol == "AAPL" and step in ("ticks", "15min", "1h", "4h"):
        times = times[(times.hour >= 14) & (times.hour < 21)]
    prices = np.append(100, np.linspace(100, 120, len(times) - 1).round(2))
    bars = candles(*prices.tolist(), times=list(times))
    if step == "ticks":
        bars = pd.DataFrame({"bid": bars["close"], "ask": bars["close"] + 0.01})
    terms = {"currency": "USD", "contract": 1, "spread": 1, "point": 0.01}
    result = run(Hold(lots=100), {symbol: bars}, costs=FREE, instruments={symbol: terms}, check=False)
    assert result.statistics["growth"]["cagr"] == pytest.approx(0.20, abs=0.003)
