"""Causal features of bars."""

from collections.abc import Sequence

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


def variation_features(
    bars: pd.DataFrame,
    periods: Sequence[int] = (1, 5, 10, 20),
    volatility_window: int = 20,
    stats_window: int = 50,
) -> pd.DataFrame:
    """PVA's returns, accelerations, volatilities and moments. None of them knows the time."""
    close = bars["close"]
    returns = {period: close / close.shift(period) - 1 for period in {1, 5, 20, *periods}}
    volatility, recent = returns[1].rolling(volatility_window).std(), returns[1].rolling(stats_window)
    usual, deviation = volatility.rolling(stats_window).mean(), recent.std()
    columns = {
        **{f"return_{period}": returns[period] for period in periods},
        **{f"acceleration_{period}": returns[period].diff(period) for period in (1, 5, 20)},
        "volatility_returns": volatility,
        "volatility_ratio": (volatility / usual).mask(usual == 0, 1),
        "range_volatility": ((bars["high"] - bars["low"]) / close).rolling(volatility_window).std(),
        "return_skew": recent.skew(),
        "return_kurt": recent.kurt(),
        "zscore_return": ((returns[1] - recent.mean()) / deviation).mask(deviation == 0, 0),
    }
    return pd.DataFrame(columns, copy=False)


def price_volume_features(bars: pd.DataFrame) -> pd.DataFrame:
    """The return, its sign, and a few factors of price and volume."""
    close, volume = bars["close"], np.log1p(bars["volume"].fillna(0).clip(lower=0))
    returns = close.pct_change()
    columns = {
        "return": returns,
        "trend": np.sign(returns),
        **{name: bars[name] / close - 1 for name in ("open", "high", "low")},
        **{f"return_{period}": close.pct_change(period) for period in (5, 20)},
        "volatility": returns.rolling(20).std(),
        "volume": volume - volume.rolling(20).mean(),
    }
    return pd.DataFrame(columns, copy=False)
