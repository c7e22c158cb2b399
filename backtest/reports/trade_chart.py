"""The zoomable chart: an empty Bokeh figure, and packed bars and trades with which `trades.js` fills it.

Every bar is in the page, so that any trade can be seen on the bars that filled it. Only those in view are drawn.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from bokeh.embed import json_item
from bokeh.models import ColumnDataSource, CustomJSTickFormatter, HoverTool, Range1d
from bokeh.plotting import figure
from bokeh.resources import Resources

from backtest.data.clock import SECOND, bar_length, micros, timeframe_name
from backtest.metrics.record import Candles
from backtest.reports.drawing import GREEN, GRID, INK, RED

LISTED_TRADES = 50_000
_MOST_BYTES = 4_200_000  # of packed bars; beyond it, neighbours are merged
_MOST_BARS = 2_000_000
_COLUMNS = ("symbol", "side", "lots", "entry_price", "exit_price", "exit_reason", "profit", "mfe", "mae")


@cache
def bokeh_script() -> str:
    return "\n".join(Resources(mode="inline", components=["bokeh"], log_level="warn").js_raw)


def chart_data(candles: Mapping[str, Candles], trades: pd.DataFrame, deals: pd.DataFrame) -> dict[str, Any]:
    merged = -(-sum(len(own.times) for own in candles.values()) // _MOST_BARS)
    while True:
        symbols = [{"name": name, **_pack_bars(merge_bars(own, merged))} for name, own in candles.items()]
        size = sum(len(symbol["bars"]) for symbol in symbols)
        if size <= _MOST_BYTES:
            packed = _pack_trades(trades, deals)
            return {"plot": _plot(), "symbols": symbols, "merged": merged, "trades": packed}
        merged *= -(-size // _MOST_BYTES)


def merge_bars(candles: Candles, count: int) -> Candles:
    """Each `count` bars as one, with their low and high."""
    if count == 1:
        return candles
    (opens, highs, lows, closes), starts = candles.prices, np.arange(0, len(candles.times), count)
    ends = np.minimum(starts + count, len(closes)) - 1
    highs, lows = np.maximum.reduceat(highs, starts), np.minimum.reduceat(lows, starts)
    return Candles(candles.times[starts], np.array([opens[starts], highs, lows, closes[ends]]), candles.point)


def _pack_bars(candles: Candles) -> dict[str, Any]:
    """Small differences, with the sign in the lowest bit and like bytes together, take about 3 bytes a bar."""
    (opens, highs, lows, closes), seconds = candles.prices, candles.times // SECOND
    pauses, gaps = np.diff(seconds, prepend=seconds[0]), opens - np.append(0, closes[:-1])
    wicks = highs - np.maximum(opens, closes), np.minimum(opens, closes) - lows
    steps = np.array([pauses, gaps, closes - opens, *wicks], np.int32)
    planes = ((steps << 1) ^ (steps >> 31)).astype("<i4").view(np.uint8).reshape(-1, 4).T
    digits = len(f"{candles.point:.10f}".rstrip("0").partition(".")[2])
    bars = _deflate(planes.tobytes(), zlib.Z_RLE)
    length = bar_length(candles.times)
    times = {"start": int(seconds[0]), "seconds": length / SECOND, "timeframe": timeframe_name(length)}
    return {**times, "point": candles.point, "digits": digits, "bars": bars}


def _pack_trades(trades: pd.DataFrame, deals: pd.DataFrame) -> str:
    listed = trades.head(LISTED_TRADES)
    columns = {name: listed[name] for name in _COLUMNS}
    exits = deals[deals["direction"] == "out"].head(len(listed))
    entries = deals.drop_duplicates("ticket").set_index("ticket").loc[listed["ticket"]]
    for end, own in {"entry": entries, "exit": exits}.items():
        columns[f"{end}_time"] = micros(pd.DatetimeIndex(own["time"])) // SECOND
        columns |= {f"{end}_{level}": own[level].fillna(0) for level in ("sl", "tp")}
    columns["costs"] = (listed[["spread", "slippage", "commission"]].sum(axis=1) - listed["swap"]).round(2)
    text = json.dumps({name: values.tolist() for name, values in columns.items()}, separators=(",", ":"))
    return _deflate(text.encode(), zlib.Z_DEFAULT_STRATEGY)


def _deflate(data: bytes, strategy: int) -> str:
    packer = zlib.compressobj(4, strategy=strategy)
    return base64.b64encode(packer.compress(data) + packer.flush()).decode()


def _plot() -> Any:
    """Its x is a bar's number, so that weekends leave no gaps."""
    plot: Any = figure(name="plot", height=400, sizing_mode="stretch_width", tools="xpan,xwheel_zoom")
    plot.update(x_range=Range1d(), y_range=Range1d(), toolbar_location=None, outline_line_color=GRID)
    plot.toolbar.active_scroll = plot.tools[1]
    plot.tools[1].maintain_focus = False
    candles = _source("candles", "x", "left", "right", "open", "high", "low", "close", "colour", "text")
    plot.segment("x", "low", "x", "high", color="#7b8494", source=candles)
    bodies = plot.quad("left", "right", "open", "close", fill_color="colour", color="#7b8494", source=candles)
    segment = ("x0", "y0", "x1", "y1")
    for name, colour in (("sl", RED), ("tp", GREEN)):
        plot.segment(*segment, color=colour, line_dash=[4, 3], width=1.5, source=_source(name, *segment))
    trades = _source("trades", *segment, "colour", "width", "marker", "text")
    plot.segment(*segment, color="colour", width="width", source=trades)
    marks = {"fill_color": "colour", "line_color": "white", "source": trades}
    exits = plot.scatter("x1", "y1", size=9, **marks)
    entries = plot.scatter("x0", "y0", size=14, marker="marker", **marks)
    plot.add_tools(HoverTool(renderers=[exits, entries], tooltips="@text", attachment="above"))
    plot.add_tools(HoverTool(renderers=[bodies], tooltips="@text", attachment="below"))
    plot.xaxis.formatter = CustomJSTickFormatter(code="return window.barLabel?.(tick) ?? ''")
    plot.xaxis.ticker.update(min_interval=1, num_minor_ticks=0)
    plot.yaxis.formatter.use_scientific = False
    plot.axis.axis_line_color = plot.axis.major_tick_line_color = GRID
    plot.axis.minor_tick_line_color, plot.axis.major_label_text_color = None, INK
    plot.grid.grid_line_color = "#f0f2f5"
    return json_item(plot)


def _source(name: str, *columns: str) -> ColumnDataSource:
    return ColumnDataSource(name=name, data={column: [] for column in columns})
