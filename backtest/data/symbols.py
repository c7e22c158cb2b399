"""Symbols as vendors spell them in tables and file names."""

import re

from backtest.data.instruments import CURRENCIES

_PAIR = re.compile(rf"(?<![A-Z])({CURRENCIES}|XAU|XAG|BTC|ETH)[-_/]?({CURRENCIES})")


def named_pair(name: str) -> str | None:
    """The pair in a name such as `EUR_USD_H1.csv`."""
    match = _PAIR.search(name.upper())
    return match[1] + match[2] if match else None


def same_symbol(one: str, other: str) -> bool:
    """`EUR_USD` and `eurusd.r` are EURUSD, and `BTCUSDT` is BTCUSD."""
    return _plain(one) == _plain(other)


def names_symbol(file_name: str, symbol: str) -> bool:
    if len(plain := _plain(symbol)) < 6:  # a ticker must lead, or D would be found in `STOCKS_D1`
        pattern = rf"\W?{re.escape(symbol)}(?![a-z0-9]|-[a-z]\b)"
    else:
        pattern = rf"(.*[^a-z0-9])?{'[-_. ]?'.join(plain)}((?<=USD)T|m)?(?=[^a-z]|[MHDW]\d|$)"
    return bool(re.match(pattern, file_name, re.IGNORECASE))


def _plain(symbol: str) -> str:
    bare = re.sub(r"\W|_", "", symbol.upper())
    return named_pair(bare) or re.sub("USDT$", "USD", bare)
