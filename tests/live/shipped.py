"""Each shipped run file at a tiny size, replayed or on the fake terminal, beside its backtest."""

import pandas as pd

from backtest import simulate_bars
from backtest.api.run import make_job, run
from backtest.live.dealer import Guards
from tests.golden.runs import _SMALLER, SHIPPED
from tests.learning import small
from tests.live.fake_terminal import FakeTerminal
from tests.live.sessions import MAGIC, at_one_price, replay, trade

NAMES = sorted(file.stem for file in SHIPPED.glob("*.yaml"))
_END = "2025-01-07 17:00"  # by when `replay` has traded


def tiny(name, count, one_price=False, netting=False):
    """Its run file, bars and sections, to be tested on the last `count` bars of the data."""
    job = make_job(file := SHIPPED / f"{name}.yaml", {})[1]
    if job.data.timeframe == "D1":
        bars = small.stocks()
        start = bars["A"].index[-count]
    else:
        first = "2024-12-30" if job.data.timeframe == "M1" else "2024-12-09"
        own = simulate_bars(start=first, end="2025-01-08", edge=0.4, edge_bars=20).loc[:_END]
        start = own.index[-count].floor("15min")
        bars = {
            "EURUSD": pd.concat([own[own.index < start], at_one_price(own[start:])]) if one_price else own
        }
    sections = {"train": {"start": None, "end": None}, "test": {"start": start, "end": None}}
    sections |= {"data": {"symbols": list(bars), "path": None}} | (
        {"account": {"mode": "netting"}} if netting else {}
    )
    return file, bars, sections | ({"params": _SMALLER[name]} if name in _SMALLER else {})


def replayed(file, bars, sections):
    return replay(file, bars, **sections), run(file, bars, **sections)


def on_the_terminal(file, bars, sections):
    """A terminal has no symbol that is yet to be listed."""
    start, job = sections["test"]["start"], make_job(file, sections)[1]
    bars = {symbol: own for symbol, own in bars.items() if own.index[0] < start}
    pd.concat(bars, names=["symbol", "time"]).reset_index().to_parquet(path := f"{file.stem}.parquet")
    daily = job.data.timeframe == "D1"
    account = job.account.model_dump()
    fake = FakeTerminal(bars, start, pace=86400 if daily else 60, account=account)
    sections = sections | {"data": {"symbols": list(bars), "path": path}, "account": account}
    return trade(fake, file, folder=file.stem, guards=Guards(MAGIC, max_lots=1e6, max_orders=100), **sections)
