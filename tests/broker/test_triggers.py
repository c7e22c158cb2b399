import pytest

from tests.scenes import candles, outcomes, play, statuses


@pytest.mark.parametrize(
    ("fills", "exit"), [("worst", (98, "sl")), ("best", (103, "tp")), ("mt5", (103, "tp"))]
)
def test_stop_and_target_in_one_bar(fills, exit):
    result = play(candles(100, (100, 104, 97, 99)), lambda ctx: ctx.buy(1, sl=98, tp=103), fills=fills)
    assert outcomes(result) == [(100, *exit)]
    assert result.metrics["ambiguous_trades"] == 1


@pytest.mark.parametrize(
    ("fills", "exit"), [("worst", (102, "sl")), ("best", (97, "tp")), ("mt5", (97, "tp"))]
)
def test_a_short_mirrors_it(fills, exit):
    result = play(candles(100, (100, 103, 96, 101)), lambda ctx: ctx.sell(1, sl=102, tp=97), fills=fills)
    assert outcomes(result) == [(100, *exit)]


def test_each_hedged_position_gets_its_own_worst():
    def both(ctx):
        ctx.buy(1, sl=98, tp=101)
        ctx.sell(1, sl=102, tp=99)

    assert outcomes(play(candles(100, (100, 104, 96, 100)), both)) == [(100, 98, "sl"), (100, 102, "sl")]


@pytest.mark.parametrize(("fills", "price"), [("worst", 14), ("best", 14), ("mt5", 15)])
def test_the_open_decides_first(fills, price):
    result = play(candles(17, 17, (14, 21, 14, 20)), lambda ctx: ctx.buy(1, sl=15, tp=20), fills=fills)
    assert outcomes(result) == [(17, price, "sl")]
    assert result.metrics["ambiguous_trades"] == 0


@pytest.mark.parametrize(("fills", "price"), [("worst", 200), ("mt5", 105)])
def test_gap_through_a_stop(fills, price):
    assert outcomes(play(candles(100, 100, 200), lambda ctx: ctx.sell(1, sl=105), fills=fills)) == [
        (100, price, "sl")
    ]


def test_stop_on_the_entry_bar():
    result = play(candles(100, (100, 100, 98.5, 99.5), 100), lambda ctx: ctx.buy(1, sl=99))
    assert outcomes(result) == [(100, 99, "sl")]
    assert result.trades["exit_time"][0] == result.trades["entry_time"][0]


def test_a_distance_is_measured_from_the_fill():
    assert outcomes(play(candles(100, 102, (102, 102, 90, 90)), lambda ctx: ctx.buy(1, sl_points=100))) == [
        (102, 101, "sl")
    ]


@pytest.mark.parametrize(("high", "reason"), [(1.10090, "sl"), (1.10089, "end")])
def test_a_shorts_stop_watches_the_ask(high, reason):
    result = play(
        candles(1.1, (1.1, high, 1.1, 1.1)), lambda ctx: ctx.sell(1, sl=1.101), "EURUSD", {"spread": 10}
    )
    assert result.trades["exit_reason"].tolist() == [reason]


def test_stops_slip_and_targets_do_not():
    def both(ctx):
        ctx.buy(1, tp=101)
        ctx.sell(1, sl=101)

    result = play(candles(100, (100, 102, 100, 102)), both, costs={"slippage": 5})
    assert outcomes(result) == [(100.05, 101, "tp"), (99.95, 101.05, "sl")]
    assert result.trades["slippage"].tolist() == [0.05, 0.10]


def test_a_trailing_stop_follows_each_bars_best_and_never_retreats():
    bars = candles(
        100, (100, 103, 100, 102), (102, 105, 102, 104), (104, 104.5, 103.5, 104), (104, 104, 90, 90)
    )
    assert outcomes(play(bars, lambda ctx: ctx.buy(1, trail_points=200))) == [(100, 103, "sl")]
    mirrored = (200 - bars).rename(columns={"high": "low", "low": "high"})
    assert outcomes(play(mirrored, lambda ctx: ctx.sell(1, trail_points=200))) == [(100, 97, "sl")]


@pytest.mark.parametrize("fills", ["worst", "best", "mt5"])
def test_a_tight_trailing_stop_cannot_sell_the_high(fills):
    bars = candles(100, (100, 110, 100, 101), (101, 101, 99, 99))
    assert outcomes(play(bars, lambda ctx: ctx.buy(1, trail_points=50), fills=fills)) == [(100, 100.99, "sl")]


def test_a_trailing_stop_can_be_added_and_removed():
    bars = candles(100, 100, 105, (105, 105, 103, 103), 90)
    add = {0: lambda ctx: ctx.buy(1), 1: lambda ctx: ctx.positions[0].modify(trail_points=100)}
    assert outcomes(play(bars, add)) == [(100, 104, "sl")]
    assert outcomes(play(bars, add | {2: lambda ctx: ctx.positions[0].modify(sl=0)})) == [(100, 90, "end")]


def test_time_exit():
    result = play(candles(100, 101, 102, 103, 104), lambda ctx: ctx.buy(1, max_bars=2))
    assert outcomes(result) == [(101, 103, "signal")]
    assert statuses(result) == ["done", "done"]


def test_excursions_stop_at_the_exit():
    result = play(candles(100, (100, 102, 99, 101), (101, 110, 101, 109)), lambda ctx: ctx.buy(1, tp=104))
    assert result.trades[["mfe", "mae"]].to_numpy().tolist() == [[4, -1]]
    assert result.equity["equity_low"].tolist() == [10_000, 9_999, 10_001]
