"""Download a span piece by piece, so that it can be resumed, and keep it as one file of bars."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from backtest.data.check import check_bars
from backtest.data.damage import MAX_JUMP
from backtest.data.fetch.feed import Feed, Piece
from backtest.data.notes import Checked
from backtest.data.store import read_label, stored_notes, stored_path, write_bars
from backtest.data.symbols import named_pair
from backtest.errors import InputError

Source = Literal["dukascopy", "binance"]
Task = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

_EARLIEST = date(2000, 1, 1)


class Fetched(NamedTuple):
    path: Path
    rows: int
    empty_days: list[date]


def fetch_bars(
    symbol: str,
    span: Piece,
    folder: Path,
    task: Task,
    source: Source | None = None,
    url: str | None = None,
    max_jump: float = MAX_JUMP,
) -> Fetched:
    """Bars that an earlier fetch left in the file are kept."""
    symbol = re.sub(r"[-_/]", "", symbol.upper())
    span = span._replace(end=min(span.end, datetime.now(UTC).date()))  # a day is served once it is over
    if not _EARLIEST <= span.start < span.end:
        raise InputError(f"--from must be before both --to and today, and not before {_EARLIEST}.")
    path = stored_path(folder, symbol, "M1")
    with closing(_open_feed(symbol, source, url)) as feed:
        label = read_label(path) or {"origin": None, "notes": []}
        if path.exists() and label["origin"] != feed.name:
            raise InputError(
                f"{path} holds bars from elsewhere. Move it, or choose another folder with --out."
            )
        frames, empty = _download(feed, span, folder / ".downloads" / feed.name / symbol, task)
    if not frames:
        raise InputError(
            f"{feed.name} has no bars for {symbol} from {span.start} to {span.end}. "
            "Check the symbol and the dates."
        )
    joined = pd.concat(frames)
    bars, notes = check_bars(
        joined[~joined.index.duplicated("last")], f"{symbol} from {feed.name}", max_jump=max_jump
    )
    if path.exists():
        earlier = pd.read_parquet(path).set_index("time")
        kept = earlier[~earlier.index.isin(bars.index)]
        notes += [note.within(kept.index) for note in stored_notes(label)]
        bars = pd.concat([kept, bars]).sort_index()
    write_bars(Checked(bars, notes), path, feed.name)
    return Fetched(path, len(bars), empty)


def _open_feed(symbol: str, source: Source | None, url: str | None) -> Feed:
    is_fx = named_pair(symbol) == symbol and not symbol.startswith(("BTC", "ETH"))
    if not re.fullmatch(r"[A-Z0-9]{5,20}", symbol) or not (source or is_fx or re.search("USD[TC]?$", symbol)):
        raise InputError(
            f"{symbol} is not an FX pair or metal such as EURUSD or XAUUSD, or a coin such as BTCUSD. "
            "For another pair, name its --source."
        )
    try:
        from backtest.data.fetch.binance import Binance
        from backtest.data.fetch.dukascopy import Dukascopy
    except ModuleNotFoundError as error:
        raise InputError(
            f'`data fetch` needs {error.name}. In the project\'s folder, run: pip install ".[fetch]"'
        ) from None
    return Dukascopy(symbol, url) if source == "dukascopy" or (is_fx and not source) else Binance(symbol, url)


def _download(feed: Feed, span: Piece, cache: Path, task: Task) -> tuple[list[pd.DataFrame], list[date]]:
    """The bars, and the days that have none. What a month's file lacks is asked for by the day."""
    frames: list[pd.DataFrame] = []
    empty: list[date] = []
    pieces = feed.pieces(span)
    with task(f"Fetching {cache.name}", sum(len(piece.days()) for piece in pieces)) as advance:
        for piece in pieces:
            found, days = [_piece(feed, piece, cache)], piece.days()
            if len(days) > 1:
                # One day tells whether a coin was listed yet, which saves asking for all the others.
                listed = frames or len(found[0]) or piece == pieces[-1] or len(_piece(feed, days[-1], cache))
                found += [_piece(feed, day, cache) for day in _unfinished(found[0], days) if listed]
            frames += (found := [bars for bars in found if len(bars)])
            served = {day.date() for bars in found for day in bars.index.normalize().unique()}
            empty += [day.start for day in days if day.start not in served]
            advance(len(days))
    return frames, empty


def _unfinished(bars: pd.DataFrame, days: list[Piece]) -> list[Piece]:
    """Those whose last minute is missing."""
    return [day for day in days if pd.Timestamp(day.end, tz=UTC) - pd.Timedelta(minutes=1) not in bars.index]


def _piece(feed: Feed, piece: Piece, cache: Path) -> pd.DataFrame:
    """An empty piece is never kept, so the next fetch asks for it again."""
    path = cache / f"{piece.start}_{piece.end}.parquet"
    if read_label(path):
        return pd.read_parquet(path).set_index("time")
    if not (bars := feed.download(piece)).empty:
        write_bars(Checked(bars, []), path, feed.name)
    return bars
