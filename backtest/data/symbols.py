"""The one rule for names: what a symbol is called, whichever way a broker or a vendor spells it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

# Every run reads this, and the parser in C is ten times quicker.
BUILT_IN: dict[str, Any] = yaml.load(
    Path(__file__).with_name("instruments.yaml").read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
)
CURRENCIES = "|".join([*BUILT_IN["major"].split(), *BUILT_IN["exotic"]])
METALS = "XAU|XAG|XPT|XPD"
COINS = BUILT_IN["coins"].split()
EXCHANGES = {suffix: currency for currency, own in BUILT_IN["exchanges"].items() for suffix in own.split()}

_STANDARD = {coin: f"{coin}USD" for coin in COINS} | {
    name: standard
    for symbols in BUILT_IN["symbols"].values()
    for standard, terms in symbols.items()
    for name in (standard, *terms.get("also", "").split())
}
_DOLLARS = "USDT|USDC|FDUSD|BUSD"
_BASES = "|".join([CURRENCIES, METALS, *COINS])
_PAIR_IN_TEXT = re.compile(rf"(?<![A-Z])({CURRENCIES}|XAU|XAG|BTC|ETH)[-_/]?({CURRENCIES})")
_PAIR = re.compile(rf"({_BASES})[-_/. ]?(?:{_DOLLARS}|({CURRENCIES}|BTC|ETH))")
_DOLLAR_COIN = re.compile(rf"([A-Z0-9]{{2,}}?)[-_/]?(?:{_DOLLARS})(?![A-Z])")
_MARKS = re.compile(r"^[#.@^/$]+|=[XFxf]$|\d!$|[#+!.]+$")
_SUFFIX = re.compile(r"[-_.# ]\w{1,5}$|(?<=[A-Z0-9])[a-z]{1,5}$|(?i:cash|spot|\.?idx[-_/]?\w{3})$")
_MONTH = re.compile(r"[FGHJKMNQUVXZ](\d\d?|\d{4})$")


def split_pair(name: str) -> tuple[str, str] | None:
    """What a pair buys, and what with. A coin that is quoted in a stablecoin is quoted in dollars."""
    if pair := _PAIR.match(name.upper()):
        return pair[1], pair[2] or "USD"
    return (coin[1], "USD") if (coin := _DOLLAR_COIN.match(name.upper())) else None


def currency_of(code: str) -> str:
    """The currency that money of this code is converted as: `usd` and the stablecoins are USD."""
    code = code.strip().upper()
    return "USD" if re.fullmatch(_DOLLARS, code) else code


def exchange_of(name: str) -> str | None:
    """The suffix of `AV.L` or `aapl.us`. One in another case, as in `GOLD.n`, is a broker's."""
    ticker, _, suffix = name.rpartition(".")
    is_listed = ticker and suffix.upper() in EXCHANGES and not (ticker.isupper() and suffix.islower())
    return suffix.upper() if is_listed and not split_pair(ticker) else None


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Without separators and a broker's marks: `eur/usd.r` is EURUSD, `GOLDm` is GOLD, `BRK-B` is BRK.B."""
    name = _MARKS.sub("", name.strip())
    if pair := split_pair(name):
        return "".join(pair)
    if exchange := exchange_of(name):
        ticker = re.sub(r"[-/]", ".", name.upper().rpartition(".")[0])
        if EXCHANGES[exchange] != "USD":
            return f"{ticker}.{exchange}"
        return f"{ticker}.US" if ticker in _STANDARD else ticker
    for spelling in (name, _SUFFIX.sub("", name)):
        if (joined := re.sub(r"[-_/ ]", "", spelling.upper())) in _STANDARD:
            return joined
    if share_class := re.fullmatch(r"([A-Z]{1,5})[-./ ]([A-C])", name.upper()):
        return f"{share_class[1]}.{share_class[2]}"
    return re.sub(r"(?<=[A-Z0-9])[-_.][a-z]{1,5}$", "", name).upper()


def standard_name(name: str) -> str:
    """The name in the built-in terms, where it has one there: GOLD is XAUUSD."""
    return _STANDARD.get(plain := plain_name(name), plain)


def root_name(name: str) -> str:
    """The same, and without a future's month: ESH25 is ES."""
    root = _MONTH.sub("", standard := standard_name(name))
    return root if root in BUILT_IN["symbols"]["future"] else standard


def key_for(symbol: str, keys: Iterable[Any]) -> Any:
    """Of the keys that name `symbol`, the one that is spelt most like it; or None."""
    keys = list(keys)
    if symbol in keys:
        return symbol
    for spell in (str.upper, plain_name, standard_name):
        if alike := [key for key in keys if spell(str(key)) == spell(symbol)]:
            return min(alike, key=lambda key: len(str(key)))
    return next((key for key in keys if standard_name(str(key)) == root_name(symbol)), None)


def named_pair(name: str) -> str | None:
    """The pair in a name such as `EUR_USD_H1.csv`."""
    match = _PAIR_IN_TEXT.search(name.upper())
    return match[1] + match[2] if match else None


def same_symbol(held: str, wanted: str) -> bool:
    """Whether a table's symbol is the one `wanted`. A table's DOW or GOLD may be a stock, so it is no alias."""
    if plain_name(held) in (*BUILT_IN["shared"].split(), *COINS):
        return plain_name(held) == plain_name(wanted)
    return standard_name(held) == standard_name(wanted)


def meant_symbol(held: str, symbols: Iterable[str]) -> str | None:
    """Which of a run's `symbols` a table's is, if any."""
    return key_for(held, [symbol for symbol in symbols if same_symbol(held, symbol)]) if held else None


def names_symbol(file_name: str, symbol: str) -> bool:
    return any(
        re.match(_file_pattern(name), file_name, re.IGNORECASE) for name in (symbol, plain_name(symbol))
    )


def other_names(symbol: str) -> list[str]:
    """Those to look for where no file has the symbol's own name."""
    standard = standard_name(symbol)
    return [name for name in (standard, *_STANDARD) if _STANDARD.get(name, name) == standard]


def _file_pattern(name: str) -> str:
    suffix = "(?-i:m|c|micro|[cC]ash)?" * (name in _STANDARD)
    if (
        len(letters := re.sub(r"\W|_", "", name)) < 6
    ):  # a ticker must lead, or D would be found in `STOCKS_D1`
        spelt = re.escape(name).replace(r"\.", "[-.]")
        return rf"\W?{spelt}{suffix}(?![a-z0-9]|-[a-z]\b)"
    return rf"(.*[^a-z0-9])?{'[-_. ]?'.join(letters)}((?<=USD)T|m)?{suffix}(?=[^a-z]|[MHDW]\d|$)"
