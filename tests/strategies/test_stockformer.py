import numpy as np
import pytest

from backtest import InputError, run, walk_forward
from tests.laws.cases import Case, Member
from tests.laws.drivers import calendar_folds, call
from tests.laws.markets import Listing, Market
from tests.learning.small import STOCKFORMER, market, stocks

PANEL = STOCKFORMER | {"top_k": 3, "drop": 2, "epochs": 4}
ACCOUNT = {"deposit": 100_000}


@pytest.mark.parametrize("blocks", [{}, {"wavelet": "legendre", "fast_block": "s3", "filters": 4}])
def test_it_learns_a_planted_edge_on_one_symbol(blocks):
    metrics = run("stockformer", market(), params=STOCKFORMER | blocks).metrics
    assert metrics["direction_accuracy"] > 0.7
    assert metrics["profit_factor"] > 2


def test_a_panel_ranks_stocks_and_holds_the_top_few():
    result = run("stockformer-panel", stocks(), params=PANEL, account=ACCOUNT)
    assert min(result.metrics["ic"], result.metrics["rank_ic"]) > 0.3
    assert result.metrics["profit_factor"] > 1.5
    assert result.metrics["rejected_orders"] == 0
    trades, deals = result.trades, result.deals
    assert set(trades["side"]) == {"long"}
    assert "I" in set(trades["symbol"])
    assert trades["commission"].min() > 0
    equity = result.equity["equity"].shift()[trades["entry_time"]].to_numpy()
    assert np.allclose(trades["lots"] * trades["entry_price"], equity / 3, rtol=0.01)
    assert deals["direction"].map({"in": 1, "out": -1}).cumsum().max() == 3
    assert trades[trades["exit_reason"] == "signal"].groupby("exit_time").size().max() == 2


def test_a_panel_finds_nothing_in_random_walks():
    result = run("stockformer-panel", stocks(persistence=0), params=PANEL, account=ACCOUNT)
    assert abs(result.metrics["rank_ic"]) < 3.29 / np.sqrt(
        7 * len(result.equity)
    )  # 99.9%, with 8 or 9 stocks a day


def test_a_panel_walks_forward():
    result = walk_forward(
        "stockformer-panel", stocks(), params=PANEL, account=ACCOUNT, walk_forward={"folds": 2}
    )
    assert result.metrics["rank_ic"] > 0.2
    assert result.metrics["net_profit"] == pytest.approx(result.trades["profit"].sum())


def test_a_panel_sells_what_an_earlier_fold_chose():
    params, plan = PANEL | {"epochs": 1, "epoch_size": 100}, {"every": "6M", "first_train": 0.7}
    result = walk_forward("stockformer-panel", stocks(), params=params, account=ACCOUNT, walk_forward=plan)
    assert len(result.description["folds"]) > 1
    positions = result.positions
    held = [
        (positions["entry_time"] <= time) & (positions["exit_time"] > time) for time in result.equity.index
    ]
    assert max(map(sum, held)) == 3


def test_a_panel_needs_more_symbols_than_it_holds():
    with pytest.raises(InputError, match="top_k"):
        run("stockformer-panel", market())


def test_a_panel_walks_forward_on_markets_whose_days_overlap():
    listings = Listing("0005.HK", "H1"), Listing("SAP.DE", "H1")
    params = PANEL | {"window": 8, "epochs": 1, "epoch_size": 100, "top_k": 1, "drop": 1}
    case = Case(
        Market(listings, "D1", "2024-03-28", 56, 9, seed=0), (Member("stockformer-panel", params),), (), 5204
    )
    result = call(walk_forward, case, **calendar_folds(case))
    assert len(result.description["folds"]) > 1
    assert len(result.trades)
