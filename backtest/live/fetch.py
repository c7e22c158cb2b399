"""The broker's own bars and terms, from its terminal."""

import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from backtest.data.check import check_bars
from backtest.data.clock import DAY, SECOND
from backtest.data.instruments import USERS_FILE, Weekday, as_entry
from backtest.data.notes import Checked
from backtest.data.store import read_label, stored_path, write_bars
from backtest.data.symbols import key_for
from backtest.errors import InputError
from backtest.live.bars import frame_of
from backtest.live.feed import TerminalFeed
from backtest.live.terminal import Disconnected, Terminal
from backtest.settings import read_yaml

_PIECE = 20 * DAY // SECOND  # fewer minutes than one call gives
_NO_SWAP, _IN_POINTS, _AS_INTEREST = 0, 1, (5, 6)


def order_terms(info: Any) -> dict[str, Any]:
    """What an order must keep to."""
    lots = {"min_lots": info.volume_min, "max_lots": info.volume_max, "lot_step": info.volume_step}
    return lots | {"tick_size": info.trade_tick_size or info.point, "stops_level": info.trade_stops_level}


def broker_terms(info: Any) -> dict[str, Any]:
    """As an instrument. The terminal does not tell the commission, and a swap in money has no like here."""
    terms = {"currency": info.currency_profit, "point": info.point, "contract": info.trade_contract_size}
    if (base := getattr(info, "currency_base", "")) and base != info.currency_profit:
        terms["base"] = base
    if info.swap_mode in (_NO_SWAP, _IN_POINTS, *_AS_INTEREST):
        unit, charged = "_percent" * (info.swap_mode in _AS_INTEREST), info.swap_mode != _NO_SWAP
        terms |= {
            f"swap_long{unit}": info.swap_long * charged,
            f"swap_short{unit}": info.swap_short * charged,
        }
    if 1 <= info.swap_rollover3days <= 5:
        terms["triple_swap"] = get_args(Weekday)[info.swap_rollover3days - 1]
    return terms | order_terms(info)


def fetch_from_terminal(
    terminal: Terminal, symbol: str, start: datetime, end: datetime, folder: Path, max_jump: float
) -> list[str]:
    """Bars that an earlier fetch left in the file are kept. Returns what to tell the user."""
    first, last = (pd.Timestamp(day, tz="UTC") for day in (start, end))
    if first >= last:
        raise InputError("--from must be before --to.")
    info, path, origin = terminal.symbol(symbol), stored_path(folder, symbol, "M1"), f"mt5 {terminal.server}"
    if path.exists() and (read_label(path) or {}).get("origin") != origin:
        raise InputError(f"{path} holds bars from elsewhere. Move it, or choose another folder with --out.")
    zone_is_checked = _check_zone(terminal, symbol)
    bars = _download(terminal, symbol, info.point, first, last)
    bars = bars[(bars.index >= first) & (bars.index < last)]
    if len(bars) < 2:
        raise InputError(
            f"The terminal has no bars of {symbol} from {first:%Y-%m-%d} to {last:%Y-%m-%d}. "
            "Raise 'Max bars in chart' in its options, and restart it."
        )
    lines = (
        [] if zone_is_checked else [f"No tick came, so the time zone {terminal.zone} could not be checked."]
    )
    if bars.index[0] > first + pd.Timedelta(days=4):
        lines.append(
            f"The terminal's bars start on {bars.index[0]:%Y-%m-%d}. Its 'Max bars in chart' limits them."
        )
    if path.exists():
        bars = bars.combine_first(pd.read_parquet(path).set_index("time"))[bars.columns]
    write_bars(
        checked := Checked(*check_bars(bars, f"{symbol} from the terminal", max_jump=max_jump)), path, origin
    )
    spread = round(float(bars["spread"].median()) / info.point)
    told = _keep_terms(symbol, broker_terms(info) | {"spread": spread}, folder / USERS_FILE.name)
    return [f"Wrote {len(checked.bars):,} rows to {path}", *lines, told]


def _check_zone(terminal: Terminal, symbol: str) -> bool:
    feed = TerminalFeed(terminal, [symbol], 60 * SECOND)
    for _ in range(10):
        feed.read_ticks()
        if feed.is_moving:
            break
        time.sleep(0.5)
    return feed.is_moving


def _download(
    terminal: Terminal, symbol: str, point: float, first: pd.Timestamp, last: pd.Timestamp
) -> pd.DataFrame:
    """A day more on each side covers the server's time zone. The newest bar is still forming."""
    forming = terminal.ask("copy_rates_from_pos", symbol, 1, 0, 1)
    end = min(int(last.timestamp()) + DAY // SECOND, *forming["time"].tolist(), 2**40)
    pieces = [forming[:0]]
    for start in range(int(first.timestamp()) - DAY // SECOND, end, _PIECE):
        count, rates = -1, forming[:0]
        # First answers are short while the terminal downloads.
        while len(rates) > count:
            count = len(rates)
            time.sleep(0.2 * bool(count))
            with suppress(Disconnected):
                rates = terminal.ask("copy_rates_range", symbol, 1, start, min(start + _PIECE, end) - 1)
        terminal.account()
        pieces.append(rates)
    return frame_of(terminal.rows(np.concatenate(pieces), point))


def _keep_terms(symbol: str, terms: dict[str, Any], file: Path) -> str:
    entry, text = as_entry(symbol, terms), file.read_text("utf-8") if file.exists() else ""
    if text and key_for(symbol, read_yaml(file)) is not None:
        return f"{file} already describes {symbol}, and is left as it is. The broker's terms are:\n  {entry}"
    file.write_text(f"{text.rstrip()}\n{entry}\n".lstrip(), "utf-8")
    return f"Added the broker's terms to {file}. Add its `commission` yourself:\n  {entry}"
