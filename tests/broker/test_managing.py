"""Partial take-profits, break-even, groups and legs, worked out by hand. A point is 0.01."""

import pytest

from backtest import InputError
from tests.scenes import UNIT, candles, outcomes, play, statuses

FILLS = ["worst", "best", "mt5"]
PAIR = UNIT | {"Y": UNIT["X"]}


def exits(result):
    return list(result.trades[["lots", "exit_price", "exit_reason"]].itertuples(index=False, name=None))


def both_ways(rows, fills, **options):
    """A long's exits, once a short's on the mirrored bars have been shown to mirror them."""
    bars = candles(100, 100, *rows)
    long = play(bars, lambda ctx: ctx.buy(10, **options), fills=fills)
    mirrored = (200 - bars).rename(columns={"high": "low", "low": "high"})
    short = play(mirrored, lambda ctx: ctx.sell(10, **options), fills=fills)
    assert exits(short) == [(lots, 200 - price, reason) for lots, price, reason in exits(long)]
    return exits(long)


@pytest.mark.parametrize("fills", FILLS)
def test_each_share_comes_off_at_its_level(fills):
    take = [(300, 0.25), (100, 0.5)]
    found = both_ways([(100, 104, 99.5, 104), (104, 106, 104, 105)], fills, take=take, tp_points=500)
    assert found == [(5, 101, "tp"), (2.5, 103, "tp"), (2.5, 105, "tp")]


@pytest.mark.parametrize(
    ("fills", "expected"),
    [
        ("worst", [(10, 98, "sl")]),
        ("best", [(5, 101, "tp"), (5, 98, "sl")]),
        ("mt5", [(5, 101, "tp"), (5, 98, "sl")]),
    ],
)
def test_a_bar_that_holds_a_partial_and_the_stop(fills, expected):
    assert both_ways([(100, 102, 97, 99)], fills, take=[(100, 0.5)], sl_points=200) == expected


@pytest.mark.parametrize(("fills", "price"), [("worst", 103), ("best", 103), ("mt5", 101)])
def test_a_gap_past_a_partial(fills, price):
    assert both_ways([103, 104], fills, take=[(100, 0.5)]) == [(5, price, "tp"), (5, 104, "end")]


@pytest.mark.parametrize(
    ("fills", "expected"),
    [("worst", [(10, 103, "tp")]), ("best", [(10, 103, "tp")]), ("mt5", [(5, 101, "tp"), (5, 102, "tp")])],
)
def test_a_gap_past_a_partial_and_the_take_profit(fills, expected):
    assert both_ways([103, 104], fills, take=[(100, 0.5)], tp_points=200) == expected


@pytest.mark.parametrize("fills", FILLS)
def test_the_stop_moves_to_the_entry_inside_the_decision_bar(fills):
    rows = [(100.5, 101, 100.5, 100.8), (100.8, 100.8, 97, 97)]
    assert both_ways(rows, fills, break_even=100, sl_points=200) == [(10, 100, "sl")]
    assert both_ways(rows, fills, break_even=101, sl_points=200) == [(10, 98, "sl")]


@pytest.mark.parametrize(
    ("bar", "worst", "best", "mt5"),
    [
        ((100.5, 102, 99, 101.5), 100, 103, 103),  # the dip may have come before the rise
        ((100.5, 102, 99, 100.2), 100, 103, 100),
        ((100.5, 102, 99, 99.5), 100, 100, 100),
        ((100.5, 102, 97, 101.5), 98, 100, 98),
    ],
)
def test_a_bar_that_holds_the_break_even_and_the_entry(bar, worst, best, mt5):
    found = [both_ways([bar, 103], fills, break_even=100, sl_points=200)[0][1] for fills in FILLS]
    assert found == [worst, best, mt5]


def test_a_break_even_never_loosens_a_trailing_stop():
    rows = [(100, 101.5, 100, 101.5), (101.5, 102, 101.2, 101.6), (101.6, 101.6, 99, 99)]
    assert both_ways(rows, "worst", break_even=200, trail_points=50) == [(10, 101.5, "sl")]


def test_shares_round_down_and_the_rest_goes_with_the_next():
    take = [(100, 1 / 3), (200, 1 / 3), (300, 1 / 3)]
    result = play(candles(100, 100, (100, 105, 100, 105)), lambda ctx: ctx.buy(0.02, take=take))
    assert exits(result) == [(0.01, 102, "tp"), (0.01, 103, "tp")]
    assert statuses(result) == ["done", "invalid_volume"]


def test_a_long_ladder_on_many_positions_has_room():
    take = [(points, 0.02) for points in range(1, 51)]
    result = play(
        candles(100, 100, (100, 105, 100, 105)), lambda ctx: [ctx.buy(1, take=take) for _ in range(30)]
    )
    assert result.positions["exits"].tolist() == [50] * 30


def test_the_moves_of_stops_are_kept():
    bars = candles(100, 100, 101, 101, 104, 104)
    script = {
        0: lambda ctx: ctx.buy(1, trail_points=300, break_even=100),
        2: lambda ctx: ctx.positions[0].modify(tp=110),
    }
    stops = play(bars, script).run.ledger.stops.fillna(0)
    found = list(zip(stops["time"].dt.minute, stops["sl"], stops["tp"], strict=True))
    assert found == [(1, 97, 0), (2, 100, 0), (3, 100, 110), (4, 101, 110)]


def straddle(ctx):
    ctx.buy(1, stop=101, oco="a")
    ctx.sell(1, stop=99, oco="a")


@pytest.mark.parametrize(("close", "worst", "best", "mt5"), [(101.5, 99, 101, 99), (98.5, 101, 99, 101)])
def test_one_order_of_a_group_fills(close, worst, best, mt5):
    for fills, entry in zip(FILLS, (worst, best, mt5), strict=True):
        result = play(candles(100, (100, 102, 98, close), close), straddle, fills=fills)
        assert outcomes(result) == [(entry, close, "end")]
        assert (sorted(statuses(result)), result.metrics["ambiguous_trades"]) == (["cancelled", "done"], 1)


def test_a_market_order_cancels_its_group_and_no_other():
    def script(ctx):
        ctx.buy(1, limit=90, oco="a")
        ctx.buy(1, limit=90, oco="b")
        ctx.buy(1, oco="a")
        ctx.buy(1, limit=90, oco="a")

    assert statuses(play(candles(100, 100, 90), script)) == ["cancelled", "done", "done", "cancelled"]


def legs(lots):
    def script(ctx):
        with ctx.all_or_none():
            ctx.buy(1, take=[(100, 0.5)])
            ctx.sell(lots, symbol="Y")

    return script


@pytest.mark.parametrize("fills", FILLS)
@pytest.mark.parametrize("mode", ["hedging", "netting"])
@pytest.mark.parametrize(("lots", "refusal"), [(0.001, "invalid_volume"), (99, "no_money")])
def test_a_refused_leg_leaves_no_trace_of_the_others(fills, mode, lots, refusal):
    bars = {"X": candles(100, 100, 101, 102, 103), "Y": candles(*[100] * 5)}
    terms = {
        "instruments": PAIR,
        "fills": fills,
        "account": {"leverage": 1, "mode": mode},
        "costs": {"commission": 1},
    }
    before = {0: lambda ctx: ctx.sell(0.5)}
    result, without = play(bars, before | {1: legs(lots)}, **terms), play(bars, before, **terms)
    assert statuses(result) == ["done", "other_leg", refusal]
    assert result.deals.equals(without.deals) and result.equity.equals(without.equity)


@pytest.mark.parametrize("fills", FILLS)
def test_legs_wait_for_each_other(fills):
    bars = {"X": candles(100, 100, 101, 101), "Y": candles(50, 50, 51, 52).drop(candles(1, 1).index[1])}
    result = play(bars, legs(2), instruments=PAIR, fills=fills)
    assert outcomes(result) == [(101, 101, "end"), (51, 52, "end")]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"take": [(100, 0.6), (200, 0.6)]}, "come to 1.2"),
        ({"take": [(100, 50)]}, "at most 1"),
        ({"take": (100, 0.5)}, "list of"),
        ({"take": [(-100, 0.5)]}, "above zero"),
        ({"break_even": -1}, "above zero"),
    ],
)
def test_impossible_requests_get_one_message(order, message):
    with pytest.raises(InputError, match=message):
        play(candles(100, 100), lambda ctx: ctx.buy(1, **order))
