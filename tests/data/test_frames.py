"""A DataFrame gives the bars that the same table gives from a file."""

import numpy as np
import pandas as pd
import pytest

from backtest import InputError, Signals, Strategy, load_bars, run
from backtest.data.check import PRICES
from backtest.data.frames import clean_bars, read_frame
from backtest.data.parse.options import ReadOptions
from tests.data.holder import Hold


def gold(bars):
    return bars.assign(**{name: (bars[name] * 2000).round(2) for name in PRICES})


def metatraders(bars):
    """As `pd.DataFrame(mt5.copy_rates_from(...))` has them, on a server two hours ahead."""
    table = gold(bars).rename(columns={"volume": "tick_volume"}).assign(spread=7).reset_index(drop=True)
    return table.assign(time=bars.index.as_unit("s").asi8 + 7200)


SHAPES = {
    "plain": (lambda bars: bars.assign(rsi=0.5), {}),
    "adjusted": (lambda bars: bars.rename(columns=str.title).assign(**{"Adj Close": bars["close"] / 2}), {}),
    "metatrader": (metatraders, {"timezone": "UTC+2"}),
    "points": (lambda bars: gold(bars).assign(spread=7.0), {"spread_unit": "points"}),
    "price": (lambda bars: gold(bars).assign(spread=1), {"spread_unit": "price"}),
    "naive": (lambda bars: bars.tz_localize(None), {"timezone": "Europe/Berlin"}),
    "closes": (lambda bars: bars, {"stamp": "close"}),
    "named": (lambda bars: bars.rename(columns={"close": "final"}), {"columns": "close=final"}),
    "text": (lambda bars: bars.reset_index().astype(str), {}),
    "no volume": (lambda bars: bars.assign(volume=bars["volume"].shift()), {}),
    "two sides": (lambda bars: bars.add_prefix("bid_").join((bars + 2e-4).add_prefix("ask_")), {}),
    "quotes": (lambda bars: pd.DataFrame({"Bid": bars["low"], "Ask": bars["high"]}), {}),
    "trades": (lambda bars: pd.DataFrame({"price": bars["low"], "size": 2.5}), {}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_frame_a_file_and_a_feed_agree(shape, bars):
    change, settings = SHAPES[shape]
    frame, reading = change(bars), ReadOptions(**settings)
    frame.to_csv("a.csv", index=isinstance(frame.index, pd.DatetimeIndex))
    kept, from_file = frame.copy(), load_bars("a.csv", **settings)
    pd.testing.assert_frame_equal(read_frame(frame, "XAUUSD", reading).bars, from_file, check_like=True)
    fed = clean_bars(frame.iloc[-1:], "XAUUSD", reading, from_file.iloc[:-1])
    pd.testing.assert_frame_equal(fed, from_file.iloc[-1:], check_like=True)
    assert frame.equals(kept)
    # With the run file's settings, bars that were loaded with them are not converted again.
    pd.testing.assert_frame_equal(read_frame(from_file, "XAUUSD", reading).bars, from_file, check_like=True)


def test_metatraders_frame_keeps_its_volume_and_pays_its_spread_in_points(bars):
    found = read_frame(metatraders(bars), "XAUUSD", ReadOptions(timezone="UTC+2")).bars
    pd.testing.assert_frame_equal(found, gold(bars).assign(spread=0.07))
    result = run(Hold, {"XAUUSD": metatraders(bars[180:])}, data={"timezone": "UTC+2"})
    assert result.trades["spread"].item() == pytest.approx(7)


def test_a_spread_of_seven_is_asked_about(bars):
    with pytest.raises(InputError, match=r"XAUUSD: its spreads are whole numbers.*spread_unit"):
        run(Hold, {"XAUUSD": gold(bars).assign(spread=7)})


def test_a_fed_bar_of_round_prices_has_the_digits_of_those_before(bars):
    history, bar = (
        gold(bars[:-1]).assign(spread=0.07),
        bars[-1:].assign(**dict.fromkeys(PRICES, 2200.0), spread=8),
    )
    assert clean_bars(bar, "XAUUSD", ReadOptions(), history)["spread"].item() == 0.08
    with pytest.raises(InputError, match="price steps from"):
        clean_bars(bar / 4, "XAUUSD", ReadOptions(), history)


class Momentum(Strategy):
    def signals(self, bars):
        return Signals(lots=0.1 * np.sign(bars["close"].diff(5)).fillna(0))


def test_the_form_of_the_bars_does_not_change_the_result(bars):
    market = {"EURUSD": bars, "GBPUSD": (2.4 - bars[["open", "low", "high", "close"]]).round(5).iloc[7:]}
    market["GBPUSD"].columns = ["open", "high", "low", "close"]

    def trades(given=None, **data):
        found = run(Momentum, given, data=data).trades.sort_values(["symbol", "entry_time"])
        return found[["symbol", "entry_time", "exit_time", "entry_price", "profit"]].to_numpy().tolist()

    expected = trades(market)
    assert len(expected) > 20 and trades(dict(reversed(market.items()))) == expected
    for unit, zone, is_naive in (
        ("ns", "UTC", True),
        ("s", "Asia/Kolkata", False),
        ("ms", "Europe/Prague", True),
    ):
        times = {name: own.index.as_unit(unit).tz_convert(zone) for name, own in market.items()}
        forms = {
            name: market[name].set_axis(own.tz_localize(None) if is_naive else own)
            for name, own in times.items()
        }
        table, data = pd.concat(forms, names=["symbol"]), {"timezone": zone} if is_naive else {}
        assert trades(forms, **data) == expected
        for path, save in (("bars.csv", table.to_csv), ("bars.parquet", table.to_parquet)):
            save(path)
            assert trades(path=path, symbols=list(market), **data) == expected
