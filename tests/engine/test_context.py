import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Strategy, run
from tests.scenes import FREE, UNIT, candles, outcomes, play


def test_no_later_bar_can_be_reached():
    bars, seen = candles(101, 102, 103, 104).assign(extra=[1, 2, 3, 4]), {}

    def look(ctx):
        closes = ctx.bars.close
        seen.update(
            index=ctx.index,
            time=ctx.time,
            close=ctx.close,
            length=len(ctx.bars),
            extra=ctx.bars["extra"].tolist(),
        )
        seen.update(behind=closes.base.max(), frame=ctx.bars.to_frame()["close"].tolist())
        with pytest.raises(IndexError):
            closes[ctx.index + 1]
        with pytest.raises(ValueError, match="read-only"):
            closes[0] = 1

    play(bars, {1: look})
    assert seen == {
        "index": 1,
        "time": bars.index[1],
        "close": 102,
        "length": 2,
        "extra": [1, 2],
        "behind": 102,
        "frame": [101, 102],
    }


def test_a_bar_is_known_when_it_closes():
    bars, newest = candles(*range(100, 190), start="2024-03-04 09:00"), {}

    class Watcher(Strategy):
        def on_bar(self, ctx):
            if len(hours := ctx.other(timeframe="H1")):
                fives = ctx.other(timeframe="M5")
                now = ctx.time + pd.Timedelta(minutes=1)
                newest[f"{now:%H:%M}"] = (
                    str(fives.time[-1])[11:16],
                    str(hours.time[-1])[11:16],
                    hours.close[-1],
                )

    run(Watcher, {"X": bars}, instruments=UNIT)
    assert min(newest) == "10:00"
    assert [newest[now] for now in ("10:04", "10:05", "10:15")] == [
        ("09:55", "09:00", 159),
        ("10:00", "09:00", 159),
        ("10:10", "09:00", 159),
    ]


def test_another_symbol_shows_closed_bars_only():
    bars = {
        "X": candles(100, 100, 100, 100),
        "Y": candles(50, 51, 53, times=[f"2024-03-04 12:0{m}" for m in (1, 2, 9)]),
    }
    bars["Y"] = pd.concat([candles(48, 49, start="2024-03-01"), bars["Y"]])
    seen = []
    script = dict.fromkeys(range(4), lambda ctx: seen.append(ctx.other("Y").close[-1]))
    play(bars, script, instruments=UNIT | {"Y": UNIT["X"]}, data={"context": ["Y"]})
    assert seen == [49, 50, 51, 51]


def test_the_account_is_current_on_every_bar(fortnight):
    seen = []

    class Watcher(Strategy):
        def on_bar(self, ctx):
            seen.append((ctx.balance, ctx.equity, ctx.balance + sum(one.profit for one in ctx.positions)))
            assert ctx.position == sum(one.lots for one in ctx.positions)
            if not ctx.position:
                ctx.buy(0.5, sl_points=300, tp_points=300)

    equity = run(Watcher, {"SYNTH": fortnight}).equity
    assert np.allclose(seen[:-1], equity[["balance", "equity", "equity"]].to_numpy()[:-1], rtol=0, atol=1e-6)


def test_fills_are_heard_before_the_next_bar_and_can_place_orders():
    heard = []

    class Straddle(Strategy):
        def on_bar(self, ctx):
            heard.append(ctx.index)
            if ctx.index == 0:
                ctx.buy(1, stop=101, tp=103)
                ctx.sell(1, stop=99)

        def on_fill(self, ctx, fill):
            heard.append((fill.side, fill.price, fill.exit, fill.reason, fill.profit))
            ctx.cancel_all()

    result = run(
        Straddle,
        {"X": candles(100, (100, 102, 100, 102), (102, 104, 102, 104), 90)},
        costs=FREE,
        instruments=UNIT,
    )
    assert heard == [0, ("long", 101, False, "signal", 0), 1, ("long", 103, True, "tp", 2), 2, 3]
    assert outcomes(result) == [(101, 103, "tp")]


def test_each_symbol_has_its_own_copy_and_the_original_is_untouched():
    class Once(Strategy):
        done: list[str] = []  # noqa: RUF012

        def on_bar(self, ctx):
            if not self.done:
                self.done.append(ctx.symbol)
                ctx.buy(1)

    strategy = Once()
    result = run(
        strategy, {"X": candles(100, 100), "Y": candles(50, 50)}, instruments=UNIT | {"Y": UNIT["X"]}
    )
    assert (result.trades["symbol"].tolist(), strategy.done) == (["X", "Y"], [])


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ({"lots": -1}, "above zero"),
        ({"lots": 1, "sl": np.nan}, "`sl` should be above zero, not nan"),
        ({}, "`lots` or `risk`"),
        ({"lots": 1, "sl_point": 5}, "sl_points"),
        ({"lots": 1, "symbol": "Z"}, "not among"),
        ({"lots": 1, "limit": 99, "expires": 5}, "good_for"),
        ({"lots": 1, "limit": 99, "expires": "2030-01-01", "good_for": 5}, "not both"),
    ],
)
def test_a_senseless_order_is_an_error_with_the_bars_time(order, message):
    with pytest.raises(InputError, match=message) as error:
        play(candles(100, 100), lambda ctx: ctx.buy(**order))
    assert "2024-03-04 12:00" in error.value.__notes__[0]


def seen_of(bars, timeframe, symbol="Y"):
    seen, instruments = [], UNIT | {"Y": UNIT["X"] | {"calendar": "fx"}}
    script = dict.fromkeys(
        range(len(bars["X"])), lambda ctx: seen.append(ctx.other(symbol, timeframe).close[-1:].tolist())
    )
    play(bars, script, instruments=instruments, data={"context": ["Y"]})
    return seen


def test_a_short_bar_closes_when_the_next_opens():
    own = candles(
        100, 100, 100, 100, times=[f"2024-03-04 {time}" for time in ("14:30", "15:00", "16:00", "17:00")]
    )
    assert seen_of({"X": own, "Y": candles(*range(100, 400), start="2024-03-04 14:00")}, "M1")[0] == [159]


def test_a_day_is_not_known_until_its_last_finer_bar_closes():
    fours = candles(
        50, 51, 52, start="2024-01-09 12:00", step="4h"
    )  # the last runs two hours past the FX day
    own = candles(100, 100, 100, start="2024-01-09 21:00", step="1h")
    assert seen_of({"X": own, "Y": fours}, "D1") == [[], [], [52]]


def test_what_prepare_keeps_on_the_strategy_ends_at_the_closed_bar_too():
    seen = []

    class Keeper(Strategy):
        def prepare(self, bars):
            self.closes, self.frame = bars.close.to_numpy(), bars

        def on_bar(self, ctx):
            seen.append((self.closes[-1], self.closes[ctx.index], self.frame.close.iloc[-1]))

    run(Keeper, {"X": candles(100, 101, 102)}, instruments=UNIT)
    assert seen == [(100,) * 3, (101,) * 3, (102,) * 3]


def test_many_positions_read_as_a_list_and_as_they_were(fortnight):
    seen = []

    class Piling(Strategy):
        def on_bar(self, ctx):
            if ctx.index < 30:
                ctx.buy(0.01)
            elif ctx.index == 40:
                seen.extend([ctx.positions, [one.profit for one in ctx.positions], ctx.equity - ctx.balance])
                ctx.positions[-1].close()
            elif ctx.index == 90:
                seen.append(ctx.positions[2:4] + ctx.positions + ctx.orders)

    run(Piling, {"SYNTH": fortnight.iloc[:100]})
    earlier, profits, floating, later = seen
    assert [one.profit for one in earlier] == profits and sum(profits) == pytest.approx(floating, abs=0.2)
    assert len(later) == 31 and later[:2] == earlier[2:4] and earlier[-1] not in later


def test_an_order_may_expire_in_the_far_future():
    result = play(candles(101, 101, 101, 98), {0: lambda ctx: ctx.buy(1, limit=99, expires="9999-12-31")})
    assert len(result.trades) == 1
