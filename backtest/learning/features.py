"""Causal features of bars."""

import numpy as np
import pandas as pd
import talib

from backtest.jit import Array


def candle_features(bars: pd.DataFrame) -> pd.DataFrame:
    """The bar's return and its shape, none of which depends on the level of prices."""
    shape = {name: bars[name] / bars["close"] - 1 for name in ("open", "high", "low")}
    return pd.DataFrame({"return": bars["close"].pct_change(), **shape})


def average_true_range(bars: pd.DataFrame) -> Array:
    """ATR(14) as MetaTrader has it: a simple average."""
    return talib.SMA(talib.TRANGE(*(bars[name].to_numpy() for name in ("high", "low", "close"))), 14)


def indicator_features(bars: pd.DataFrame) -> pd.DataFrame:
    """The nine numbers by which the MetaTrader articles describe a bar, all known at its close."""
    opens, high, low, close = (bars[name].to_numpy() for name in ("open", "high", "low", "close"))
    macd = talib.EMA(close, 12) - talib.EMA(close, 26)
    columns = {
        "body": close - opens,
        "high": high - opens,
        "low": low - opens,
        "volume": np.nan_to_num(bars["volume"].to_numpy()) / 1000,
        "rsi": talib.RSI(close, 14),
        "cci": talib.CCI(high, low, close, 14),
        "atr": average_true_range(bars),
        "macd": macd,
        "macd_signal": talib.SMA(macd, 9),
    }
    return pd.DataFrame(columns, bars.index, copy=False)
