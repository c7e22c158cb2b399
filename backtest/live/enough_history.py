"""Refuse to trade on less history than the strategy's decisions rest on."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from backtest.api.fitting import Fitted
from backtest.api.portfolio import naming
from backtest.api.warm_up import members_of, readers_of
from backtest.data.check import PRICES
from backtest.data.clock import WEEK, micros, stamp, stamps, timeframe_name
from backtest.engine.drive import drive
from backtest.engine.rule_trader import RuleTrader
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import has_own
from backtest.engine.view import View
from backtest.engine.warm_up import Comparison, Reader, Values, refuse_short_warm_up
from backtest.errors import InputError
from backtest.live.older_bars import OlderBars

_MORE = "Raise 'Max bars in chart' in the terminal's options, and restart it"
_TRIED = 5000  # of the newest bars
_FEWEST_MADE_UP, _MOST_MADE_UP = 20_000, 300_000
_STEEP, _FAR = (
    10,
    0.7,
)  # a made-up past moves this many deviations a bar, until the log of its price is so far off


def check_history(
    fitted: Fitted, stage: Stage, runtime: Runtime, older: OlderBars, warm_up: int | None
) -> None:
    """`stage` has the bars that a terminal gave. Where they are cut short, a made-up past is put before them."""
    runtime = replace(runtime, check=False)
    for name, member, part in members_of(fitted, stage):
        with naming(name) if name else nullcontext():
            if warm_up:
                _check_warm_up(member, _newer_part(part), runtime, older, warm_up)
            elif older.whole_from:
                _check_start(member, _newer_part(part), runtime, older)


def require_bars(stage: Stage, count: int, source: str, way_on: str) -> None:
    for symbol, bars in stage.bars.items():
        if len(bars) < count:
            raise InputError(
                f"warm_up: a decision needs {count:,} {timeframe_name(stage.timeframe)} bars, and {source} has "
                f"{len(bars):,} of {symbol}. {way_on}."
            )


def _check_warm_up(fitted: Fitted, stage: Stage, runtime: Runtime, older: OlderBars, count: int) -> None:
    require_bars(stage, count, "the terminal", f"{_MORE}, or lower `warm_up`")
    for reader in readers_of(fitted, stage, runtime):
        longer = _with_a_past(older, 1, stage, reader.symbols)
        refuse_short_warm_up(reader, longer, count)
        needed = max(stage.bars[symbol].index[-count] for symbol in reader.symbols)
        for symbol, length in longer.shown:
            if (
                older.is_cut_short(symbol, length)
                and (first := stage.bars_of(symbol, length).index[0]) > needed
            ):
                raise InputError(
                    f"warm_up: a decision needs the bars from {needed:%Y-%m-%d %H:%M}, and the terminal's "
                    f"{timeframe_name(length)} bars of {symbol} start at {first:%Y-%m-%d %H:%M}. {_MORE}."
                )


def _check_start(fitted: Fitted, stage: Stage, runtime: Runtime, older: OlderBars) -> None:
    """A condition on a mean that is still NaN is false, so prices both fall and rise into the first bar."""
    for reader in _readers(fitted, stage, runtime):
        comparison = Comparison(reader, real := View(stage, lambda _, __, bars: bars, reader.symbols))
        times = comparison.whole.times
        cut = {key: micros(bars.index) for key, bars in real.shown.items() if older.is_cut_short(*key)}
        if not cut:
            continue
        symbol, length = max(cut, key=lambda key: cut[key][0])
        since = max(stage.start, *(int(own[len(own) * 3 // 4]) for own in cut.values()))
        for sign in (1, -1):
            change = partial(_with_a_past, older, sign)
            if found := comparison.difference(change, min(since, int(times[-1])), int(times[-1]) + 1):
                raise InputError(
                    f"{reader.what} needs more history than the terminal keeps: {len(cut[symbol, length]):,} "
                    f"{timeframe_name(length)} bars of {symbol}, from {stamp(cut[symbol, length][0]):%Y-%m-%d}. Its "
                    f"{found}, and {found.changed:.8g} with more bars before those. {_MORE}. If it counts or adds up "
                    "from the first bar, go by the clock or a rolling window instead. If it needs no more bars than "
                    "these, say how many with `warm_up`."
                )


def _readers(fitted: Fitted, stage: Stage, runtime: Runtime) -> Iterator[Reader]:
    yield from readers_of(fitted, stage, runtime)
    if isinstance(trader := fitted.traders[0], RuleTrader) and has_own(trader.strategy, "on_bar"):
        what = f"{type(trader.strategy).__name__}.on_bar"
        yield Reader(what, stage.symbols, partial(_orders, fitted, runtime))


def _orders(fitted: Fitted, runtime: Runtime, stage: Stage) -> Values:
    """Summed for each bar of the market."""
    orders, times = drive(fitted.fresh().decide(stage, runtime), stage).logs.orders, stage.market.time
    sums = {name: np.bincount(orders["bar"], orders[name], len(times)) for name in ("lots", "sl", "tp")}
    return Values(times, {f"order {name}": values[: len(times)] for name, values in sums.items()})


def _newer_part(stage: Stage) -> Stage:
    """Its period starts earlier, though not before every symbol has some finest bars."""
    own = min(int(micros(bars.index)[-_TRIED:][0]) for bars in stage.bars.values())
    quoted = max(int(micros(bars.index)[len(bars) // 2]) for bars in stage.finest.values())
    return View(stage, lambda _, __, bars: bars, start=min(max(own, quoted), stage.start))


def _with_a_past(older: OlderBars, sign: int, stage: Stage, symbols: list[str] | None = None) -> View:
    def longer(symbol: str, length: int, bars: pd.DataFrame) -> pd.DataFrame:
        return pd.concat([_made_up(bars, length, sign), bars]) if older.is_cut_short(symbol, length) else bars

    return View(stage, longer, symbols)


def _made_up(bars: pd.DataFrame, length: int, sign: int) -> pd.DataFrame:
    """The same bars again and again, whole weeks earlier. Their prices lie above the first real one's, or below."""
    times, closes = micros(bars.index), bars["close"].to_numpy()
    weeks = (int(times[-1] - times[0]) + length) // WEEK + 1
    back = np.arange(np.clip(3 * len(bars), _FEWEST_MADE_UP, _MOST_MADE_UP), 0, -1)
    copies, rows = np.divmod(-back, len(bars))
    kept = (earlier := times[rows] + copies * weeks * WEEK) > 0
    kept[kept.argmax()] = sign > 0  # two counts, for what goes by the number of a bar
    logs = np.log(closes / closes[0])
    level = logs - logs[-1] * np.linspace(0, 1, len(bars))  # so that one copy ends where the next begins
    drift = np.minimum(_STEEP * np.diff(logs, prepend=0).std() * back, _FAR)
    factors = np.exp(level[rows] - logs[rows] + sign * drift)[kept]
    made = bars.iloc[rows[kept]].set_axis(stamps(earlier[kept]))
    return made.assign(**{name: made[name] * factors for name in PRICES})
