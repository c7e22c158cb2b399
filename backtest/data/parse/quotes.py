"""From a vendor's prices to ours: bids, with any spread in price units, adjusted where the file allows."""

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.data.damage import PRICES, RowError
from backtest.data.holes import on_fx_weekend
from backtest.data.instruments import find_instrument
from backtest.data.notes import Checked, Note, written
from backtest.data.parse.layouts import ASKS, BIDS
from backtest.data.parse.rows import Rows
from backtest.errors import InputError
from backtest.jit import Array

_WIDEST_SPREAD = 0.005  # of the price; whole numbers above it can only be points


def holds_asks(rows: Rows) -> bool:
    """By its columns, the user's word or its name."""
    if rows.ticks or "bid_close" in rows.frame:
        return False
    return "ask_close" in rows.frame or (rows.layout.side or rows.layout.named_side) == "ask"


def one_side(rows: Rows) -> Checked:
    """Ticks, or bars with one set of prices."""
    frame, notes = rows.frame, list(rows.notes)
    if rows.ticks:
        trades = [Note("It holds trades, which are taken as bids and pay the usual spread")] * (
            "bid" not in frame
        )
        return Checked(_whole_ticks(frame), notes + trades)
    if "bid_close" in frame and "ask_close" in frame:
        bids, asks = (frame.filter([f"{side}_open", f"{side}_close"]) for side in ("bid", "ask"))
        frame = frame.drop(columns=asks.columns).assign(spread=_spread(bids, asks))
    elif "spread" in frame and _in_points(rows):
        frame = frame.assign(spread=frame["spread"] / 10**rows.places)
    frame = frame.rename(columns=dict(zip(BIDS + ASKS, PRICES * 2, strict=True)))
    if frame["close"].hasnans and (empty := frame[PRICES].isna().all(axis=1).to_numpy()).any():
        notes.append(Note("Rows without any price, which were left out", micros(frame.index)[empty]))
        frame = frame[~empty]
    if "volume" in frame and frame["volume"].hasnans:
        frame = frame.fillna({"volume": 0})
    if rows.layout.fills_weekends and "volume" in frame and len(frame):
        filler = (frame["volume"] == 0) & (frame["high"] == frame["low"]) & on_fx_weekend(micros(frame.index))
        notes.append(Note("Flat bars that fill a weekend, which were left out", micros(frame.index[filler])))
        frame = frame[~filler]
    return Checked(frame, notes)


def with_spread(bids: pd.DataFrame, asks: pd.DataFrame) -> pd.DataFrame:
    """A bar that has no ask gets no spread, and so the instrument's usual one."""
    ends = ["open", "close"]
    return bids.assign(spread=_spread(bids[ends], asks[ends].reindex(bids.index)))


def bids_from_asks(asks: pd.DataFrame, symbol: str | None, source: str) -> Checked:
    if "spread" not in asks:
        if symbol is None:
            raise InputError(f"{source}: name its `symbol`, whose usual spread turns asks into bids.")
        instrument = find_instrument(symbol)
        asks = asks.assign(
            spread=(instrument.usual_spreads(asks["open"].to_numpy()) * instrument.point).round(10)
        )
    bids = asks.assign(**{name: (asks[name] - asks["spread"].fillna(0)).round(10) for name in PRICES})
    return Checked(bids, [Note("The file holds asks, so the spread was taken off them to give bids")])


def adjusted(bars: pd.DataFrame, source: str) -> Checked:
    """Without this, a split or a dividend would be a loss."""
    if "adj_close" not in bars:
        return Checked(bars, [])
    factors, times = (bars["adj_close"] / bars["close"]).to_numpy(), micros(bars.index)
    if not (sound := factors > 0).all():
        time = times[sound.argmin()]
        fault = f"the adjusted close at {written(time)} is missing or not above zero."
        raise RowError(source, fault, time, times[~sound])
    scaled = {name: bars[name] * factors for name in (*PRICES, "spread") if name in bars}
    note = Note("Bars adjusted for splits and dividends by the file's adjusted close", times[factors != 1])
    return Checked(bars.drop(columns="adj_close").assign(**scaled), [note])


def _spread(bids: pd.DataFrame, asks: pd.DataFrame) -> Array:
    """The mean of those at the open and the close. Highs and lows of the two sides need not coincide."""
    return np.maximum(asks.to_numpy().mean(axis=1) - bids.to_numpy().mean(axis=1), 0).round(10)


def standing(prices: pd.Series, before: float = np.nan) -> pd.Series:
    """MetaTrader leaves a side empty while it does not change."""
    return prices.mask(prices == 0).ffill().fillna(before)


def _whole_ticks(ticks: pd.DataFrame) -> pd.DataFrame:
    """From the first that has every price. Without volumes, a bar's is its tick count."""
    if "volume" in ticks:
        ticks = ticks.fillna({"volume": 0}) if ticks["volume"].any() else ticks.drop(columns="volume")
    for side in ticks.columns.intersection(["bid", "ask"]):
        ticks = ticks.iloc[(ticks[side].notna() & (ticks[side] != 0)).argmax() :]
        if not (ticks[side] > 0).all():
            ticks[side] = standing(ticks[side])
    return ticks


def _in_points(rows: Rows) -> bool:
    spreads = rows.frame["spread"]
    if rows.layout.spread_unit:
        # Fractions of one are in price units, whatever the bars were made from.
        return rows.layout.spread_unit == "points" and spreads.max() >= 1
    if not rows.places or (spreads % 1 > 0).any() or not (spreads > 0).any():
        return False
    if spreads[spreads > 0].median() > _WIDEST_SPREAD * rows.frame.filter(like="open").iloc[:, 0].median():
        return True
    raise InputError(
        f"{rows.table.path}: its spreads are whole numbers, such as {spreads.max():g}, "
        "which could be points or price units. Set `spread_unit` to points or price."
    )
