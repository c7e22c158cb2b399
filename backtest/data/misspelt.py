"""An entry under a misspelt symbol would silently not apply."""

import logging
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

from backtest.data.instruments import ANY_OTHER, as_entry, built_in, is_complete, users_entries
from backtest.data.sources import BY_SYMBOL, Data, has_bars
from backtest.data.symbols import key_for, other_names, plain_name
from backtest.errors import InputError

_ALIKE = 0.75  # one letter in four may be wrong


def refuse_misspelt(symbols: Collection[str], instruments: Mapping[str, Any], data: Data) -> None:
    """Entries may be for other runs' symbols, so it takes evidence.

    That is a name which is not built in and has no bars, and is nearly that of one of `symbols` which has no entry.
    """
    settings = {f"data.{name}": own for name in BY_SYMBOL if isinstance(own := getattr(data, name), dict)}
    for source, entries in (users_entries(instruments) | settings).items():
        if not (strangers := [key for key in entries if key != ANY_OTHER and not built_in(str(key))]):
            continue
        keys = {symbol: key_for(symbol, entries) for symbol in symbols}
        bare = {
            name: one for one in symbols if keys[one] is None for name in (plain_name(one), *other_names(one))
        }
        for key in (key for key in strangers if key not in keys.values()):
            if not (near := get_close_matches(name := plain_name(str(key)), bare, 1, _ALIKE)) or has_bars(
                str(key), data
            ):
                continue
            meant, entry = bare[near[0]], entries[key]
            way_on = "take it out" if source in settings else f"add `{as_entry(meant, {})}` beside it"
            message = (
                f"{source}: '{key}' is no symbol that is built in or has bars here, and {meant} has no entry. "
                f"Did you mean '{meant}'? If it is another symbol, {way_on}."
            )
            # One that is described in full may well be real, unless it has the very same letters.
            is_described = isinstance(entry, dict) and ("like" in entry or is_complete(entry))
            if not is_described or sorted(name) == sorted(near[0]):
                raise InputError(message)
            logging.getLogger("backtest").warning("%s", message)
