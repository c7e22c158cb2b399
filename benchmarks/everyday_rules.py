"""The bars and the indicators of `benchmarks.everyday`, which every engine shares."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

OHLCV = ["open", "high", "low", "close", "volume"]
DEPOSIT, STOP, TARGET = 100_000, 130, 260  # the last two in points; about 0.1% and 0.2% of GBPUSD


def year_of(folder, symbol="GBPUSD"):
    return (
        pd.read_parquet(Path(folder, f"{symbol}_M1.parquet"))
        .set_index("time")
        .loc["2024", OHLCV]
        .astype(float)
    )


def pairs(folder):
    return {symbol: year_of(folder, symbol) for symbol in ("EURUSD", "GBPUSD", "USDJPY")}


def stocks(folder):
    table = pd.read_parquet(Path(folder, "STOCKS_D1.parquet")).set_index("time")
    return {symbol: own[OHLCV].astype(float) for symbol, own in table.groupby("symbol", observed=True)}


def coarser(bars, period):
    return (
        bars.resample(period)
        .agg(dict(zip(OHLCV, ["first", "max", "min", "last", "sum"], strict=True)))
        .dropna()
    )


def grid(turn):
    return {"fast": list(range(10 + turn, 60 + turn, 5)), "slow": list(range(70 + turn, 270 + turn, 20))}


def above(close, fast, slow):
    return close.rolling(fast).mean() > close.rolling(slow).mean()


def rising(hours):
    return hours.close > hours.close.ewm(span=50).mean()


def dipped(close, length):
    return close < close.rolling(length).mean() - 2 * close.rolling(length).std()


def lags(close, count):
    return pd.DataFrame({f"lag {lag}": np.log(close).diff(lag) for lag in range(1, count + 1)})


def fastest(work, seconds=2.0):
    """Each call gets a new number for a parameter, so that nothing is gained by remembering the last."""
    work(0)
    times, busy = [], []
    while len(times) < 2 or (sum(times) < seconds and len(times) < 50):
        started, used = time.perf_counter(), time.process_time()
        trades = work(len(times) + 1)
        times.append(time.perf_counter() - started)
        busy.append(time.process_time() - used)
    return {"seconds": min(times), "processor": min(busy), "trades": int(trades)}
