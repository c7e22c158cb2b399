"""What `data inspect` says of a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.check import DUPLICATES
from backtest.data.clock import micros
from backtest.data.damage import WIDENED
from backtest.data.holes import describe_clock, describe_holes, find_gaps, likely_calendar
from backtest.data.notes import Checked, Note, sentences
from backtest.data.parse.options import ReadOptions
from backtest.data.parse.quotes import holds_asks
from backtest.data.parse.rows import Rows
from backtest.data.read import assemble, by_symbol, list_files, pick, read_files
from backtest.data.store import timeframe_of

_SPIKE = 20  # times the usual move
_LISTED = 10


def inspect_files(paths: Sequence[Path], symbol: str | None, reading: ReadOptions) -> list[dict[str, Any]]:
    """A description of each symbol's bars."""
    files = list_files(paths, symbol)
    parts = read_files(files, reading)
    groups = {symbol: pick(parts, symbol, files)} if symbol else by_symbol(parts)
    return [_describe(_as_quoted(own, name), name, own[0]) for name, own in groups.items()]


def _as_quoted(parts: list[Rows], symbol: str | None) -> Checked:
    """Looking at asks does no harm, so they need not be declared here."""
    if not all(holds_asks(rows) and not rows.layout.side and "close" in rows.frame for rows in parts):
        return assemble(parts, symbol)
    unconverted = [replace(rows, layout=rows.layout.model_copy(update={"side": "bid"})) for rows in parts]
    bars, notes = assemble(unconverted, symbol)
    return Checked(
        bars, [Note("Its name says that these are ask prices. To use them, set `side` to ask"), *notes]
    )


def _describe(checked: Checked, symbol: str | None, first: Rows) -> dict[str, Any]:
    bars, notes = checked
    times = micros(bars.index)
    calendar = likely_calendar(times, symbol or first.table.path.name)
    gaps, spikes = find_gaps(times, calendar), _spikes(bars)

    def count(text: str) -> int:
        return sum(len(note.times) for note in notes if note.text == text and note.times is not None)

    return {
        "symbol": symbol,
        "rows": len(bars),
        "start": bars.index[0].isoformat(),
        "end": bars.index[-1].isoformat(),
        "timeframe": timeframe_of(bars),
        "first_close": float(bars["close"].iloc[0]),
        "last_close": float(bars["close"].iloc[-1]),
        "calendar": calendar,
        "holes": len(gaps.starts),
        "weekends": gaps.weekends,
        "holidays": gaps.holidays,
        "duplicates": count(DUPLICATES),
        "widened": count(WIDENED),
        "spikes": len(spikes),
        "largest_spikes": [time.isoformat() for time in spikes.nlargest(_LISTED).index],
        "spread_by_hour": _spread_by_hour(bars),
        "findings": [*describe_clock(times, calendar), *describe_holes(gaps), *sentences(notes)],
    }


def _spikes(bars: pd.DataFrame) -> pd.Series:
    """How far each bar that stands out reaches beyond both the close before it and the close after."""
    before, after = bars["close"].shift(1), bars["close"].shift(-1)
    reach = np.maximum(bars["high"] / np.maximum(before, after), np.minimum(before, after) / bars["low"]) - 1
    moves = np.maximum(bars["high"], before) / np.minimum(bars["low"], before) - 1
    return reach[reach > _SPIKE * moves[moves > 0].median()]


def _spread_by_hour(bars: pd.DataFrame) -> dict[int, float]:
    """The median in each hour of the UTC day, in price units."""
    known = bars["spread"][bars["spread"] > 0] if "spread" in bars else bars["close"][:0]
    return known.groupby(known.index.hour).median().round(10).to_dict()
