import pytest

from tests.scenes import UNIT, candles, outcomes, play, statuses


@pytest.mark.parametrize("fills", ["worst", "best", "mt5"])
def test_a_target_beyond_a_stop_entry_is_certain(fills):
    result = play(candles(100, (100, 101, 96, 98)), lambda ctx: ctx.sell(1, stop=99, tp=97), fills=fills)
    assert outcomes(result) == [(99, 97, "tp")]
    assert result.metrics["ambiguous_trades"] == 0


@pytest.mark.parametrize(("fills", "exit"), [("worst", (100, "end")), ("best", (101, "tp"))])
def test_the_high_may_have_come_before_a_limit_entry(fills, exit):
    result = play(candles(100, (100, 102, 98, 100)), lambda ctx: ctx.buy(1, limit=99, tp=101), fills=fills)
    assert outcomes(result) == [(99, *exit)]
    assert result.metrics["ambiguous_trades"] == 1


def test_but_a_close_beyond_the_target_settles_it():
    result = play(candles(100, (100, 102, 98, 101.5)), lambda ctx: ctx.buy(1, limit=99, tp=101))
    assert outcomes(result) == [(99, 101, "tp")]
    assert result.metrics["ambiguous_trades"] == 0


@pytest.mark.parametrize(("fills", "exit"), [("worst", (99.5, "sl")), ("best", (102, "end"))])
@pytest.mark.parametrize("held", [0, 1])
def test_the_low_may_have_come_after_a_stop_entry(fills, exit, held):
    def orders(ctx):
        ctx.target(held)  # which changes the order in which the bar is walked
        ctx.buy(1, stop=101, sl=99.5)

    assert (101, *exit) in outcomes(play(candles(100, (100, 103, 99, 102)), orders, fills=fills))


def test_an_exact_touch_fills():
    assert outcomes(play(candles(15, (15, 16, 15, 15.5)), lambda ctx: ctx.buy(1, stop=16))) == [
        (16, 15.5, "end")
    ]


@pytest.mark.parametrize("mode", ["hedging", "netting"])
def test_stop_and_reverse(mode):
    def orders(ctx):
        ctx.sell(1, sl=105)
        ctx.buy(1, stop=105)

    result = play(candles(100, (100, 106, 100, 106)), orders, account={"mode": mode})
    assert outcomes(result) == [(100, 105, "sl"), (105, 106, "end")]
    assert result.trades["side"].tolist() == ["short", "long"]


@pytest.mark.parametrize(("low", "trades"), [(98.9, 1), (98.91, 0)])
def test_a_buy_limit_watches_the_ask_and_does_not_slip(low, trades):
    result = play(
        candles(100, (100, 100, low, 100)),
        lambda ctx: ctx.buy(1, limit=99),
        costs={"spread": 10, "slippage": 3},
    )
    assert result.trades["entry_price"].tolist() == [99] * trades


@pytest.mark.parametrize(("fills", "price"), [("worst", 105), ("mt5", 102)])
def test_a_gap_past_a_pending_order(fills, price):
    assert outcomes(play(candles(100, 100, 105), lambda ctx: ctx.buy(1, stop=102), fills=fills)) == [
        (price, 105, "end")
    ]


def test_a_gap_just_after_the_decision_fills_too():
    assert outcomes(play(candles(100, 105, 106), lambda ctx: ctx.buy(1, stop=102))) == [(105, 106, "end")]


def test_a_gap_past_the_order_and_its_stop_closes_at_once():
    assert outcomes(play(candles(100, 100, 95, 99), lambda ctx: ctx.buy(1, limit=99, sl=98))) == [
        (95, 95, "sl")
    ]


def test_a_stop_limit_waits_for_its_stop_and_then_its_limit():
    bars = candles(100, (100, 101, 99, 100), (102.5, 104, 102.5, 104), (104, 104, 100.5, 103))
    result = play(bars, lambda ctx: ctx.buy(1, stop=103, limit=101))
    assert outcomes(result) == [(101, 103, "end")]
    assert result.trades["entry_time"][0] == bars.index[3]


@pytest.mark.parametrize(
    ("life", "status"),
    [
        ({"good_for": 2}, "expired"),
        ({"good_for": 3}, "done"),
        ({"expires": "2024-03-04 12:03"}, "expired"),
        ({"expires": "2024-03-04 12:04"}, "done"),
    ],
)
def test_expiry(life, status):
    assert statuses(play(candles(100, 100, 100, 98, 98), lambda ctx: ctx.buy(1, limit=99, **life))) == [
        status
    ]


def test_cancelling_and_changing():
    def place(ctx):
        ctx.buy(1, limit=99)
        ctx.buy(1, limit=98, tp=110)

    def change(ctx):
        first, second = ctx.orders
        first.cancel()
        first.cancel()
        second.modify(limit=101)
        second.modify(limit=97, tp=99)

    result = play(candles(100, 100, (100, 100, 96, 96), (96, 100, 96, 100)), {0: place, 1: change})
    assert statuses(result) == ["cancelled", "done", "no_order", "invalid_price", "done"]
    assert outcomes(result) == [(97, 99, "tp")]


def test_a_pending_orders_time_exit_counts_from_its_fill():
    assert outcomes(
        play(
            candles(100, 100, (100, 100, 99, 99), 101, 102, 103), lambda ctx: ctx.buy(1, limit=99, max_bars=2)
        )
    ) == [(99, 102, "signal")]


@pytest.mark.parametrize(
    ("order", "status"),
    [
        ({"limit": 101}, "invalid_price"),
        ({"stop": 99}, "invalid_price"),
        ({"limit": 99.9}, "invalid_price"),
        ({"limit": 99, "sl": 98.9}, "invalid_stops"),
        ({"limit": 99.8, "sl": 99.6}, "cancelled"),
    ],
)
def test_prices_must_be_ahead_of_the_market_by_the_stops_level(order, status):
    instruments = {"X": UNIT["X"] | {"stops_level": 20}}
    assert statuses(play(candles(100, 100), lambda ctx: ctx.buy(1, **order), instruments=instruments)) == [
        status
    ]


def test_hundreds_of_orders_fill_in_order_of_price():
    levels = [round(99 - step / 100, 2) for step in range(300)]
    result = play(
        candles(100, (100, 100, 90, 90)), lambda ctx: [ctx.buy(1, limit=level) for level in reversed(levels)]
    )
    assert result.trades["entry_price"].tolist() == levels
