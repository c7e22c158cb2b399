import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Strategy, run
from backtest.research.replays import RecordedOrders
from tests.scenes import FREE, UNIT, candles

WHOLE = dict.fromkeys(
    "ABCD", UNIT["X"] | {"min_lots": 1, "lot_step": 1, "max_lots": 1e6, "calendar": "stocks"}
)
NAN = np.nan


def hold(prices, table, rebalance=None, costs=None, **sections):
    class Given(Strategy):
        def weights(self, panel):
            return pd.DataFrame(table, panel.index)

    Given.rebalance = rebalance
    bars = {name: candles(*row, step="1D").dropna() for name, row in prices.items()}
    return run(Given, bars, instruments=WHOLE, costs=FREE | (costs or {}), check=False, **sections)


def deals(result):
    table = result.deals[result.deals["reason"] == "signal"]
    return list(zip(table["time"].dt.day - 4, table["symbol"], table["action"], table["lots"], strict=True))


def walks(count=400):
    random, days = (
        np.random.default_rng(0),
        pd.bdate_range("2022-01-03", periods=count, tz="UTC"),
    )
    closes = pd.DataFrame(
        100 * np.exp(random.normal(0, 0.02, (count, 4)).cumsum(0)), days, list("ABCD")
    ).round(2)
    bars = {
        name: pd.DataFrame(dict.fromkeys(["open", "high", "low", "close"], closes[name])) for name in closes
    }
    return bars | {"C": bars["C"].iloc[150:], "D": bars["D"].iloc[:250]}


class Strongest(Strategy):
    rebalance: str | float = "1M"
    ahead: int = 0

    def weights(self, panel):
        ranks = (panel.close / panel.close.shift(20)).shift(-self.ahead).rank(axis=1, ascending=False)
        return (ranks <= 2) * 0.4 - (ranks == 3) * 0.2


def test_shares_are_sized_at_the_fill_and_sales_pay_for_purchases():
    prices = {"A": [50, 50, 55, 55], "B": [90, 100, 110, 110]}
    result = hold(prices, {"A": [0, 1, NAN, NAN], "B": [1, 0, NAN, NAN]}, account={"leverage": 1})
    assert deals(result) == [(1, "B", "buy", 100), (2, "B", "sell", 100), (2, "A", "buy", 200)]


def test_a_holding_is_one_position_and_may_turn_short():
    result = hold({"A": [100] * 6}, {"A": [0.2, 0.5, NAN, -0.1, NAN, NAN]})
    assert [deal[2:] for deal in deals(result)] == [("buy", 20), ("buy", 30), ("sell", 50), ("sell", 10)]
    assert len(result.positions) == 2


def test_a_purchase_is_cut_to_what_costs_have_left():
    prices = {"A": [100] * 3, "B": [100] * 3}
    result = hold(prices, {"A": [0.5] * 3, "B": [0.5] * 3}, 5, {"commission": 1}, account={"leverage": 1})
    assert [deal[3] for deal in deals(result)] == [50, 49]


@pytest.mark.parametrize("band", ["5%", 0.05])
def test_a_band_lets_a_share_drift(band):
    result = hold({"A": [100, 100, 110, 150, 150]}, {"A": [0.5] * 5}, band)
    assert deals(result) == [(1, "A", "buy", 50), (3, "A", "sell", 9)]


@pytest.mark.parametrize("mode", ["hedging", "netting"])
def test_a_month_is_traded_as_it_opens_by_the_symbols_that_have_bars(mode):
    bars = walks()
    result = run(Strongest, bars, instruments=WHOLE, account={"mode": mode}, test={"start": "2022-03-01"})
    traded = result.deals[result.deals["reason"] == "signal"]
    days = bars["A"].index.to_series()
    firsts = days.groupby([days.dt.year, days.dt.month]).min()
    assert set(traded["time"]) == {pd.Timestamp("2022-03-02 00:00Z"), *firsts.iloc[3:]}
    assert set(traded["symbol"]) == set("ABCD") and not result.metrics["rejected_orders"]
    assert RecordedOrders(result.run.ledger, result.run.testing).error == 0


def test_a_symbol_may_have_no_bars_in_the_test():
    assert "D" not in set(
        run(Strongest, walks(), instruments=WHOLE, test={"start": "2023-03-01"}).trades["symbol"]
    )


def test_weights_that_read_later_bars_are_refused():
    with pytest.raises(InputError, match=r"Look-ahead in Strongest\.weights"):
        run(Strongest(ahead=1), walks(), instruments=WHOLE)


@pytest.mark.parametrize(
    ("table", "rebalance", "message"),
    [
        ({"A": [1.5, NAN, NAN], "B": [NAN, -1.5, NAN]}, None, "3 times equity, and the leverage allows 2"),
        ({"A": [np.inf] * 3}, None, "infinite"),
        ({"Z": [1] * 3}, None, "not traded"),
        ({"A": [1] * 3}, "often", "rebalance: should be"),
    ],
)
def test_impossible_weights_get_one_message(table, rebalance, message):
    with pytest.raises(InputError, match=message):
        hold({"A": [100] * 3, "B": [100] * 3}, table, rebalance, account={"leverage": 2})


def test_rounded_weights_may_come_to_a_little_over_the_cash():
    prices, table = dict.fromkeys("ABC", (100,) * 3), dict.fromkeys("ABC", (0.334, NAN, NAN))
    result = hold(prices, table, account={"leverage": 1, "deposit": 100_000})
    assert [deal[-1] for deal in deals(result)] == [334, 334, 332]


def test_a_halted_symbols_holding_does_not_refuse_the_others_weights():
    prices = {"A": [100] * 4, "B": [100, NAN, 100, 100]}
    result = hold(prices, {"A": [0.5, 1, 0.5, 0.5], "B": [0.5, NAN, 0.5, 0.5]}, account={"leverage": 1})
    assert result.trades.groupby("symbol")["lots"].last().tolist() == [50, 50]
