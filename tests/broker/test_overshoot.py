"""With `slippage: null`, stops fill past their level. The bars before each scene have a range of 1.00."""

import numpy as np
import pytest

from backtest import Strategy, run
from benchmarks.fills import FAMILIES, MOVES, kindness, stages
from tests.scenes import candles, outcomes, play, statuses

CALM = [(100, 100.5, 99.5, 100)] * 4
CRASH, SPIKE = (100, 100, 80, 81), (100, 120, 100, 119)


def scene(rows, action, slippage=None, **sections):
    return play(candles(*CALM, *rows), {3: action}, costs={"slippage": slippage}, **sections)


@pytest.mark.parametrize(
    ("low", "fill"),
    [(99, 99), (98.95, 98.95), (98.7, 98.9), (80, 80.01)],
    ids=["a touch", "less than a tick", "one tick, a tenth of the usual range", "a jump"],
)
def test_a_stop_loss_fills_past_its_level(low, fill):
    result = scene([(100, 100, low, low)], lambda ctx: ctx.buy(1, sl=99))
    assert outcomes(result) == [(100, fill, "sl")]
    assert result.trades["slippage"].item() == pytest.approx(99 - fill)


@pytest.mark.parametrize(
    ("sections", "entry", "fill"),
    [
        ({"slippage": 0}, 100, 99),
        ({"slippage": 5}, 100.05, 98.95),
        ({"fills": "mt5"}, 100, 99),
        ({"fills": "best"}, 100, 80.01),
    ],
)
def test_a_number_is_flat_and_metatrader_fills_at_the_level(sections, entry, fill):
    assert outcomes(scene([CRASH], lambda ctx: ctx.buy(1, sl=99), **sections)) == [(entry, fill, "sl")]


def test_limits_and_take_profits_gain_nothing_from_a_jump():
    def orders(ctx):
        ctx.sell(1, sl=101)
        ctx.buy(1, tp=105)
        ctx.sell(1, limit=110)

    assert outcomes(scene([SPIKE], orders)) == [(100, 119.99, "sl"), (100, 105, "tp"), (110, 119, "end")]


def test_every_stop_inside_a_jump_fills_where_it_lands():
    result = scene([SPIKE], lambda ctx: [ctx.buy(1, stop=stop, tp_points=100) for stop in (101, 110)])
    assert outcomes(result) == [(119.99, 119, "end")] * 2


def test_a_stop_limit_that_a_jump_passes_waits_for_the_price_to_come_back():
    def order(ctx):
        ctx.buy(1, stop=101, limit=102)

    assert statuses(scene([SPIKE, 119], order)) == ["cancelled"]
    assert outcomes(scene([SPIKE, (119, 119, 101, 103)], order)) == [(102, 103, "end")]
    assert outcomes(scene([(100, 101.3, 100, 101)], order)) == [(101.1, 101, "end")]


@pytest.mark.parametrize(
    ("sections", "reason"),
    [({"rules": {"total_loss": 200}}, "rule"), ({"account": {"deposit": 250}}, "stop_out")],
)
def test_loss_limits_and_stop_outs_overshoot_too(sections, reason):
    assert outcomes(scene([CRASH], lambda ctx: ctx.buy(100), **sections)) == [(100, 80.01, reason)]
    assert outcomes(scene([CRASH], lambda ctx: ctx.buy(100), 0, **sections)) == [(100, 98, reason)]


def test_another_symbols_bars_do_not_change_the_overshoot():
    bars = candles(*CALM, (100, 100, 97, 98), step="5min")
    both = {"X": bars, "EURUSD": candles(*[1.1] * 25)}
    alone, together = (
        play(market, {3: lambda ctx: ctx.buy(1, sl=99)}, costs={"slippage": None}) for market in (bars, both)
    )
    assert outcomes(alone) == outcomes(together) != [(100, 99, "sl")]


@pytest.mark.parametrize(("step", "fill"), [("1min", 80.01), ("1h", 88.72)])
def test_the_longer_the_bar_the_nearer_its_close_a_jump_lands(step, fill):
    bars = candles(*CALM, (100, 100, 80, 90), step=step)
    result = play(bars, {3: lambda ctx: ctx.buy(1, sl=99)}, costs={"slippage": None})
    assert outcomes(result) == [(100, pytest.approx(fill, abs=0.011), "sl")]


@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize(
    ("market", "ticks", "minutes", "bars"),
    [("eurusd", 30, 1, 20_000), ("gold", 30, 1, 10_000), ("gold", 3, 1, 10_000), ("gold", 2, 60, 2_000)],
)
def test_bars_are_never_kinder_than_their_ticks(market, moves, ticks, minutes, bars):
    pair = stages(market, moves, ticks, minutes, bars, seed=0)
    for name, family in FAMILIES.items():
        gap, error = kindness(family, *pair)
        assert gap <= 3 * error, name
        if (market, name) == (
            "eurusd",
            "wide bracket",
        ) and moves != "jumps":  # on ticks, take-profits gain by jumps
            assert gap > -1


def test_without_the_model_they_are():
    gap, error = kindness(
        FAMILIES["far stop entry"], *stages("eurusd", "jumps", 30, 1, 20_000, 0, slippage=0)
    )
    assert gap > 5 * error


@pytest.mark.parametrize("symbol", ["EURUSD", "GBPUSD", "USDJPY"])
def test_a_straddle_of_the_news_earns_nothing(real_bars, symbol):
    bars = real_bars(symbol).loc["2024"]
    local = bars.index.tz_convert("America/New_York")
    before_news = set(np.flatnonzero((local.hour == 8) & (local.minute == 29)).tolist())

    class Straddle(Strategy):
        def on_bar(self, ctx):
            if ctx.index in before_news:
                ctx.buy(0.1, stop=ctx.close + 30 * ctx.point, good_for=1, max_bars=1)
                ctx.sell(0.1, stop=ctx.close - 30 * ctx.point, good_for=1, max_bars=1)

    flat, modelled = (
        run(Straddle, {symbol: bars}, costs={"slippage": points}, check=False) for points in (0, None)
    )
    assert flat.metrics["net_profit"] > 0 > modelled.metrics["net_profit"]
