import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from backtest import (
    EstimatorStrategy,
    InputError,
    Signals,
    Strategy,
    challenge,
    load_run,
    run,
    simulate_bars,
    sweep,
    walk_forward,
)

RICH = {"deposit": 1e7}
TEST = {"start": "2024-01-15"}


class Cross(Strategy):
    slow: int = 60
    lots: float = 0.1

    def signals(self, bars):
        average = bars.close.rolling(self.slow).mean()
        return Signals(lots=(bars.close > average) * self.lots, sl_points=100, plot={"average": average})


class Fade(Strategy):
    def on_bar(self, ctx):
        if not ctx.positions and not ctx.orders and ctx.close > ctx.open:
            ctx.sell(0.2, limit=ctx.close + 10 * self.point, sl_points=80, tp_points=80, good_for=3)
            ctx.log(why="rose")


class Linear(EstimatorStrategy):
    horizon: int = 3

    def estimator(self):
        return Ridge()


class Peek(Strategy):
    def signals(self, bars):
        return Signals(lots=np.sign(bars["tip"]) * 0.1)


@pytest.fixture(scope="module")
def bars():
    euro, pound = (simulate_bars(end="2024-01-27", seed=seed, edge=0.1) for seed in (1, 2))
    return {"EURUSD": euro, "GBPUSD": pound.drop(pound.index[5:-5:7])}


def member(strategy, symbols, timeframe):
    return {"strategy": strategy, "data": {"symbols": symbols, "timeframe": timeframe}}


MEMBERS = [
    member(Cross(), ["EURUSD"], "M1"),
    member(Fade(), ["EURUSD", "GBPUSD"], "M15"),
    member(Linear(), ["GBPUSD"], "M5"),
    member(Cross(slow=20), ["EURUSD"], "H1"),
]
NAMES = ["Cross", "Fade", "Linear", "Cross 2"]


def of_member(result, name):
    trades = result.trades
    return trades[trades["strategy"] == name].drop(columns=["strategy", "ticket"]).reset_index(drop=True)


@pytest.mark.parametrize("mode", ["hedging", "netting"])
def test_with_ample_margin_members_trade_as_they_do_alone(bars, mode):
    sections = {"account": RICH | {"mode": mode}, "test": TEST}
    together = run(MEMBERS, bars, **sections)
    assert list(together.by_strategy.index) == NAMES
    for name, one in zip(NAMES, MEMBERS, strict=True):
        alone = run(one["strategy"], bars, data=one["data"], **sections)
        assert len(alone.trades) > 5
        pd.testing.assert_frame_equal(of_member(together, name), alone.trades.drop(columns="ticket"))
        assert together.by_strategy.loc[name, "net_profit"] == alone.metrics["net_profit"]
        assert together.strategy_daily[name].sum() == pytest.approx(alone.metrics["net_profit"])
    changes = together.daily["equity"].diff().iloc[1:]
    np.testing.assert_allclose(together.strategy_daily.sum(axis=1).iloc[1:], changes, atol=5)  # open swap
    assert list(together.models) == ["Linear GBPUSD"]
    assert set(together.predictions["strategy"]) == {"Linear"}


def test_with_little_margin_they_compete_and_the_first_is_served_first(bars):
    big, euro = Cross(lots=6), {"EURUSD": bars["EURUSD"].iloc[:300]}
    assert run(big, euro).metrics["rejected_orders"] == 0
    orders = run([big, big], euro).orders
    assert set(orders["strategy"][orders["status"] == "no_money"]) == {"Cross 2"}


def test_they_share_the_loss_limit(bars):
    result = run([Cross(lots=1), Fade()], bars, rules={"total_loss": 300})
    (breach,) = result.breaches.itertuples()
    assert (breach.rule, breach.limit) == ("total_loss", 300)
    assert result.trades["exit_time"].max() <= breach.time + pd.Timedelta(minutes=1)


def test_a_saved_portfolio_opens_whole(bars, tmp_path):
    result = run(MEMBERS, bars, test=TEST)
    saved = load_run(result.save(tmp_path / "run"))
    for name in ("by_strategy", "strategy_daily", "log", "trades"):
        pd.testing.assert_frame_equal(getattr(saved, name), getattr(result, name), check_dtype=False)
    assert saved.plot().axes
    page = (tmp_path / "run" / "report.html").read_text("utf-8")
    assert "Correlation of daily profits" in page
    assert "Cross + Fade + Linear + Cross 2 on EURUSD, GBPUSD M1, M15, M5, H1" in page


@pytest.mark.parametrize("folds", [{"folds": 2}, {"train": "8D", "every": "1W"}])
def test_a_portfolio_walks_forward(bars, folds):
    together = walk_forward(MEMBERS[:3], bars, account=RICH, walk_forward=folds)
    assert together.by_strategy["net_profit"].sum() == pytest.approx(together.metrics["net_profit"])
    assert (together.by_strategy["trades"] > 5).all()
    assert set(of_member(together, "Linear")["symbol"]) == {"GBPUSD"}
    assert abs(together.luck()["replay_error"]) < 0.01


def test_a_member_whose_bars_end_early_sits_out_a_walk_forward(bars, tmp_path):
    members = [member(Cross(), [symbol], "M5") for symbol in bars]
    result = walk_forward(members, bars | {"GBPUSD": bars["GBPUSD"].iloc[:3000]})
    assert list(load_run(result.save(tmp_path / "run")).by_strategy.index) == ["Cross"]


def test_a_portfolio_tries_a_challenge(bars):
    found = challenge([Cross(lots=1), Fade()], bars, rules={"profit_target": 300, "total_loss": 300})
    assert len(found.table) == len(found.random.table) == 4


def test_honest_members_do_not_hide_a_leak(bars):
    coarse = (
        bars["EURUSD"].resample("5min").agg({"open": "first", "high": "max", "low": "min", "close": "last"})
    )
    leaky = coarse.dropna().assign(tip=lambda own: own.close.diff(12).shift(-12).fillna(0))
    verdict = run([Cross(), Peek()], {"EURUSD": leaky}).luck()["verdict"]
    assert not verdict["favourable"]
    assert "leak" in verdict["causes"][0]


@pytest.fixture
def files(tmp_path, bars):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "rules.py").write_text(
        "from backtest import Signals, Strategy\n"
        "class Up(Strategy):\n"
        "    back: int = 5\n"
        "    def signals(self, bars):\n"
        "        return Signals(lots=(bars.close.diff(self.back) > 0) * 0.1)\n"
    )
    for name, symbol, timeframe in (("a", "EURUSD", "M5"), ("b", "GBPUSD", "H1")):
        bars[symbol].to_parquet(tmp_path / "own" / f"{name}.parquet")
        data = {"symbols": [symbol], "timeframe": timeframe, "path": f"{name}.parquet"}
        settings = {"strategy": "rules.py:Up", "params": {"back": 9}, "data": data, "test": TEST}
        (tmp_path / "own" / f"{name}.yaml").write_text(json.dumps(settings))
    (tmp_path / "both.yaml").write_text("strategies: [own/a.yaml, own/b.yaml]\n")
    return tmp_path


def test_run_files_bring_their_bars_and_periods_and_the_folder_runs_again(files):
    together = run(files / "both.yaml")
    for name in "ab":
        alone = run(files / "own" / f"{name}.yaml").trades.drop(columns="ticket")
        pd.testing.assert_frame_equal(of_member(together, name), alone)
    pd.testing.assert_frame_equal(run(together.save(files / "run")).trades, together.trades)
    assert run([files / "own" / "a.yaml", files / "own" / "b.yaml"]).metrics == together.metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"account": {"deposit": 500}}, "b has its own `account`, and the members .* share one account"),
        ({"rules": {"daily_loss": "5%"}}, "b has its own `rules`"),
        ({"test": {"start": "2024-01-20"}}, "a and b differ in `test`"),
        ({"params": {"bak": 1}}, "b: params.*Did you mean 'back'"),
        ({"strategies": ["../both.yaml"]}, "b is a portfolio itself"),
        ({"data": {"timeframe": "H1"}}, "b has no `data.symbols`"),
    ],
)
def test_a_member_that_cannot_share_is_named(files, change, message):
    file = files / "own" / "b.yaml"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=message):
        run(files / "both.yaml")


def test_what_a_portfolio_cannot_do_is_said(bars):
    with pytest.raises(InputError, match="should list the members"):
        run([], bars)
    with pytest.raises(InputError, match="sweeping it alone"):
        sweep([Cross(), Fade()], bars, grid={"costs.spread": [1, 2]})
    with pytest.raises(InputError, match="is of a portfolio"):
        _ = run(Cross(), bars).by_strategy
