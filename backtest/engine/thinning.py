"""A finished run on many ticks, with only the ticks that its report needs. All of them would not fit in memory."""

import numpy as np

from backtest.broker.book import EQUITY, EQUITY_LOW
from backtest.broker.ledger import Ledger, Logs
from backtest.broker.market import CLOSE
from backtest.broker.records import NEVER
from backtest.data.check import MANY_TICKS
from backtest.data.clock import MINUTE
from backtest.engine.stage import Stage
from backtest.jit import Array, frozen, kernel


def thinned(stage: Stage, ledger: Ledger) -> tuple[Stage, Ledger]:
    """Trades, candles and drawdowns stay as they are. The equity curve loses the ticks between them."""
    market, logs = stage.market, ledger.logs
    if len(market.time) < MANY_TICKS or market.contracts["ticks"].tolist() != [True]:
        return stage, ledger
    rows = _rows_to_keep(stage, logs)
    orders, deals, reached = logs.orders.copy(), logs.deals.copy(), logs.reached.copy()
    for bars in (orders["bar"], orders["settled"], deals["bar"], reached["bar"]):
        bars[:] = rows.searchsorted(bars)
    market = market._replace(
        time=frozen(market.time[rows], np.int64),
        bars=market.bars.take(rows, axis=2),
        rates=market.rates.take(rows, axis=1),
        openings=rows.searchsorted(market.openings).astype(np.int32),
        day_starts=np.append(rows.searchsorted(market.day_starts[:-1]), NEVER),
    )
    kept = Logs(orders, deals, logs.marks.take(rows, axis=1), 0, len(rows), reached)
    thin = Ledger(market, kept, ledger.curve, stage.listed)
    thin.notes = ledger.notes
    return stage.on(market), thin


def _rows_to_keep(stage: Stage, logs: Logs) -> Array:
    """Those of each order and deal, and each minute's first, last and extremes of price and equity."""
    market = stage.market
    minutes = np.arange(market.time[0] // MINUTE, market.time[-1] // MINUTE + 2) * MINUTE
    edges = np.unique(market.time.searchsorted(minutes))
    rows = [edges[:-1], edges[1:] - 1, market.openings[:-1]]
    rows += [logs.orders["bar"], logs.orders["settled"], logs.deals["bar"], logs.reached["bar"]]
    curves = market.bars[0, CLOSE], logs.marks[EQUITY], logs.marks[EQUITY_LOW]
    rows += [_extremes(values, edges) for values in curves]
    kept = np.sort(np.concatenate(rows, dtype=np.int32))
    return kept[(np.diff(kept, prepend=np.int32(-1)) > 0) & (kept < len(market.time))]


@kernel
def _extremes(values: Array, edges: Array) -> Array:
    rows = np.empty(2 * len(edges) - 2, np.int32)
    for number in range(len(edges) - 1):
        minute = values[edges[number] : edges[number + 1]]
        rows[2 * number] = edges[number] + minute.argmin()
        rows[2 * number + 1] = edges[number] + minute.argmax()
    return rows
