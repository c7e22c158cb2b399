"""On ticks, the broker agrees with one that is written as plainly as can be. All prices here are in points."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from backtest import Strategy, run
from tests.scenes import FREE, UNIT

SPREAD, TICKS_A_BAR = 3, 20


def ticks_and_orders(seed):
    random = np.random.default_rng(seed)
    bids = 10_000 + np.rint(3 * random.standard_t(3, 120 * TICKS_A_BAR)).astype(int).cumsum()
    orders = {}
    for bar in range(0, 110, 4):
        plan = {
            "sl_points": int(random.integers(10, 60)),
            "tp_points": int(random.integers(30, 90)),
            "break_even": int(random.integers(0, 30)),
            "take": [
                (int(random.integers(1, 50)), share) for share in (0.5, 0.25, 0.125)[: random.integers(4)]
            ],
        }
        close, away = bids[(bar + 1) * TICKS_A_BAR - 1], int(random.integers(8, 25))
        straddle = [(side, close + side * away, plan) for side in (1, -1)]
        orders[bar] = straddle if random.random() < 0.6 else [(random.choice([1, -1]), None, plan)]
    return bids, orders


def reference(bids, orders, fills):
    exits, held, waiting = [], [], []

    def leave(one, volume, price):
        exits.append((one.side, one.entry, price, volume))
        one.volume -= volume

    for tick, bid in enumerate(bids):
        if tick % TICKS_A_BAR == 0:
            waiting += [(tick, *order) for order in orders.get(tick // TICKS_A_BAR - 1, [])]
        for group, side, stop, plan in list(waiting):
            price = bid + SPREAD * (side > 0)
            if fills == "mt5" and group == tick and stop and side * (price - stop) > 0:
                waiting.remove((group, side, stop, plan))  # MetaTrader refuses a price that is already passed
            elif (stop is None or side * (price - stop) >= 0) and any(one[0] == group for one in waiting):
                waiting = [one for one in waiting if one[0] != group]
                state = {"floor": -plan["sl_points"], "takes": sorted(plan["take"]), "volume": 80}
                held.append(SimpleNamespace(side=side, entry=price, **state, **plan))
        for one in held:
            price = bid + SPREAD * (one.side < 0)
            gain = one.side * (price - one.entry)
            while one.takes and one.takes[0][0] <= gain < one.tp_points:
                leave(one, 80 * one.takes.pop(0)[1], price)
            if 0 < one.break_even <= gain:
                one.floor = 0
            if gain <= one.floor or gain >= one.tp_points or tick == len(bids) - 1:
                leave(one, one.volume, price)
        held = [one for one in held if one.volume]
    return sorted(exits)


@pytest.mark.parametrize("fills", ["worst", "best", "mt5"])
@pytest.mark.parametrize("seed", range(8))
def test_managed_orders_on_ticks_are_those_of_a_naive_broker(seed, fills):
    bids, orders = ticks_and_orders(seed)
    times = pd.date_range("2024-03-04 12:00", periods=len(bids), freq="3s", tz="UTC")
    ticks = pd.DataFrame({"bid": bids / 100, "ask": (bids + SPREAD) / 100}, times)

    class Scripted(Strategy):
        def on_bar(self, ctx):
            for side, stop, plan in orders.get(ctx.index, []):
                (ctx.buy if side > 0 else ctx.sell)(0.8, stop=stop and stop / 100, oco=ctx.index, **plan)

    trades = run(Scripted, {"X": ticks}, instruments=UNIT, fills=fills).trades
    numbers = (100 * trades[["entry_price", "exit_price", "lots"]]).round().to_numpy().tolist()
    found = [(1 if side == "long" else -1, *row) for side, row in zip(trades["side"], numbers, strict=True)]
    assert len(found) > 25
    assert sorted(found) == reference(bids, orders, fills)


@pytest.mark.parametrize("seed", range(4))
def test_worst_fills_on_bars_are_no_kinder_than_the_ticks_beneath(seed):
    """The ticks move a point at a time, so none overshoots. Each position lasts one bar."""
    random = np.random.default_rng(seed)
    times = pd.date_range("2024-03-04", periods=60 * 1500, freq="1s", tz="UTC")
    bids = pd.Series(100 + random.choice([-0.01, 0.01], len(times)).cumsum(), times).round(2)

    class Managed(Strategy):
        def on_bar(self, ctx):
            plan = {"sl_points": 3 + ctx.index % 7, "take": [(2 + ctx.index % 5, 0.5)], "max_bars": 1}
            (ctx.buy if ctx.index % 2 else ctx.sell)(100, break_even=2 + ctx.index % 3, **plan)

    on_bars, on_ticks = (
        run(Managed, {"X": data}, instruments=UNIT, costs=FREE)
        .positions.set_index("ticket")["profit"]
        .sort_index()
        for data in (bids.resample("1min").ohlc(), pd.DataFrame({"bid": bids, "ask": bids}))
    )
    assert on_bars.sum() < on_ticks.sum()
    assert (on_bars <= on_ticks + 1e-6).mean() > 0.9
