from pathlib import Path

import pandas as pd
import pytest

from backtest import Strategy, run
from benchmarks.loading import write_ticks


class Bracket(Strategy):
    def on_bar(self, ctx):
        if not ctx.positions and ctx.index % 40 == 0:
            (ctx.buy if ctx.index % 80 else ctx.sell)(1, sl=ctx.close + (-25e-5 if ctx.index % 80 else 25e-5))
        elif ctx.index % 40 == 30:
            ctx.close_all()


def test_a_run_on_many_ticks_keeps_its_trades_and_figures_in_fewer_rows(monkeypatch):
    write_ticks(path := Path("EURUSD.csv"), 60_000, last="2025-01-02")
    data = {"symbols": "EURUSD", "path": path, "timezone": "NY+7"}
    whole = run(Bracket, data=data, rules={"daily_loss": "50%"})
    for module in ("engine.thinning", "data.sources"):
        monkeypatch.setattr(f"backtest.{module}.MANY_TICKS", 1000)
    thin = run(Bracket, data=data, rules={"daily_loss": "50%"})
    assert len(thin.equity) < len(whole.equity) / 3
    assert (thin.metrics, set(thin.trades["exit_reason"]) >= {"sl", "signal"}) == (whole.metrics, True)
    for table in ("trades", "orders", "daily"):
        pd.testing.assert_frame_equal(getattr(thin, table), getattr(whole, table))
    assert thin.equity["equity_low"].min() == whole.equity["equity_low"].min()
    assert thin.statistics["growth"]["total_return"] == pytest.approx(
        whole.statistics["growth"]["total_return"]
    )
    assert thin.luck()["replay_error"] == 0
