"""The form of the input does not matter."""

from dataclasses import replace
from datetime import timedelta
from random import Random

from backtest import run
from tests.laws.compare import same_figures, same_trades
from tests.laws.drivers import assume, baseline, call, run_file
from tests.laws.markets import SYMBOLS

_ZONES = ["America/New_York", "Asia/Tokyo", "Europe/London", "Asia/Kolkata", "Australia/Sydney"]


def _same(expected, got):
    same_trades(expected, got)
    same_figures(expected.metrics, got.metrics)


def symbols_in_another_order(case):
    assume(len(case.market.listings) > 1, "one symbol")
    other = replace(case, market=replace(case.market, listings=case.market.listings[::-1]))
    _same(baseline(case), call(run, other))


def dates_written_another_way(case):
    bars, random = case.market.bars(), Random(case.seed)
    written = {symbol: _rewritten(case.market, symbol, own, random) for symbol, own in bars.items()}
    strategy, sections = case.arguments(bars)
    _same(baseline(case, bars), run(strategy, written, **sections))


def files_in_place_of_frames(case):
    bars, random = case.market.bars(), Random(case.seed)

    def write(own, stem):
        own = _rewritten(case.market, stem.name, own, random).rename(columns=random.choice([str, str.title]))
        if random.random() < 0.3:
            own.to_parquet(path := f"{stem}.parquet")
        else:
            own.iloc[:: random.choice([1, -1])].to_csv(path := f"{stem}.csv", sep=random.choice(",;\t"))
        return path

    _same(baseline(case, bars), run(run_file(case, bars, write)))


def _rewritten(market, symbol, bars, random):
    """The same moments in another zone and unit. A stock's day may also be a date, or its own midnight or open."""
    times, terms = bars.index, SYMBOLS[symbol]
    ways = [times.tz_convert(random.choice(_ZONES)), times.as_unit(random.choice(["s", "ns"]))]
    if terms.kind == "stock" and market.finest(symbol) == "D1":
        dates = times.tz_localize(None)
        opens = dates + timedelta(hours=9, minutes=30)
        ways += [
            dates,
            dates.tz_localize(terms.zone),
            dates.tz_localize(terms.zone),
            opens.tz_localize(terms.zone),
        ]
    return bars.set_axis(random.choice(ways))
