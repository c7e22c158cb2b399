"""The figures of a run that only a report needs."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.ledger import Ledger, margin_at_entry, margin_by_bar
from backtest.broker.market import live_bars
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.metrics import metatrader
from backtest.metrics.trading import growth


def further_figures(ledger: Ledger, stage: Stage, daily: pd.DataFrame) -> dict[str, Any]:
    account, market = stage.terms.account, stage.market
    at_entry = margin_at_entry(ledger.logs, market.contracts)
    margin = margin_by_bar(ledger.logs, market) if market.contracts["marked"].any() else at_entry
    positions = ledger.positions[["entry_time", "exit_time"]]
    qualities = [
        metatrader.history_quality(market.time[live_bars(market, number)], stage.instruments[symbol].calendar)
        for number, symbol in enumerate(stage.listed)
    ]
    return {
        "growth": growth(daily, account.deposit, stage.days_a_year, stage.years)
        | {"exposure": float(np.mean(at_entry > 0))},
        "metatrader": {
            **metatrader.deal_figures(ledger.deals, account.deposit),
            **metatrader.equity_figures(ledger.equity, margin, account.deposit, stage.timeframe),
            **metatrader.excursion_figures(ledger.trades),
            **metatrader.holding_figures(*(_brokers_clock(times) for _, times in positions.items())),
            "history_quality": float(np.mean(qualities)),
            "bars": sum(len(bars) - stage.first_row(symbol) for symbol, bars in stage.bars.items()),
            "symbols": len(stage.symbols),
        },
    }


def _brokers_clock(times: pd.Series) -> Array:
    return times.dt.tz_convert("America/New_York").dt.tz_localize(None).to_numpy() + np.timedelta64(7, "h")
