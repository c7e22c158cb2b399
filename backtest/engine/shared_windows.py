"""Bars whose rolling statistics are computed once for all the trials of a sweep, with the user's code unchanged.

Only `bars.close.rolling(20).mean()` and its like are shared. Whatever is made from these bars is plain pandas.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from backtest.engine.indicators import Indicators

_STATISTICS = {"mean", "sum", "min", "max", "std", "var", "median", "quantile", "rank", "skew", "kurt"}
Call = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]]  # a method's name, arguments and keywords


def with_shared_windows(bars: pd.DataFrame, indicators: Indicators) -> pd.DataFrame:
    shared = _Bars(indicators.bars(bars), copy=False)
    shared._indicators, shared.attrs = indicators, bars.attrs
    return shared


class _Bars(pd.DataFrame):
    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        if isinstance(key, str) and type(found) is pd.Series and "_indicators" in vars(self):
            found = _Column(found, copy=False)
            found._indicators = self._indicators
        return found


class _Column(pd.Series):
    def rolling(self, *arguments: Any, **keywords: Any) -> Any:
        return self._window(("rolling", arguments, tuple(keywords.items())))

    def ewm(self, *arguments: Any, **keywords: Any) -> Any:
        return self._window(("ewm", arguments, tuple(keywords.items())))

    def _window(self, call: Call) -> Any:
        column, indicators = pd.Series(self, copy=False), vars(self).get("_indicators")
        return _Window(column, call, indicators) if indicators else _chained(column, call)


class _Window:
    def __init__(self, column: pd.Series, call: Call, indicators: Indicators) -> None:
        self._column, self._call, self._indicators = column, call, indicators

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _STATISTICS:
            return partial(self._statistic, name)
        return getattr(_chained(self._column, self._call), name)

    def __iter__(self) -> Iterator[pd.Series]:
        return iter(_chained(self._column, self._call))

    def _statistic(self, name: str, /, *arguments: Any, **keywords: Any) -> pd.Series:
        statistic = name, arguments, tuple(keywords.items())
        return self._indicators.get(_chained, (self._column, self._call, statistic))


def _chained(value: Any, *calls: Call) -> Any:
    for name, arguments, keywords in calls:
        value = getattr(value, name)(*arguments, **dict(keywords))
    return value
