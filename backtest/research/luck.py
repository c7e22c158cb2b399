"""Can this be believed? All the evidence, from a finished run's ledger alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.data.clock import DAYS_A_YEAR
from backtest.engine.metrics import Metrics, daily_returns
from backtest.engine.stage import Stage
from backtest.jit import Array
from backtest.research.baselines import buy_and_hold, random_entries
from backtest.research.bootstrap import sharpe_interval, trade_intervals
from backtest.research.replays import Replay
from backtest.research.rollover import rollover_profit
from backtest.research.sharpe import luckiest_sharpe, probabilistic_sharpe
from backtest.research.verdict import judge

_FEWEST_TO_RESAMPLE = 10


def assess_luck(ledger: Ledger, stage: Stage, metrics: Metrics, variants: Sequence[float]) -> dict[str, Any]:
    """`variants` are the annual Sharpe ratios of all that was tried on this period, this run included."""
    returns, year = daily_returns(ledger.curve.daily), DAYS_A_YEAR[stage.calendar]
    hurdle = luckiest_sharpe(np.array(variants) / year**0.5, len(returns))
    intervals = {}
    if len(ledger.profits) >= _FEWEST_TO_RESAMPLE:
        intervals = trade_intervals(ledger.profits, _overlap(ledger.logs.deals))
        if len(returns) >= _FEWEST_TO_RESAMPLE:
            intervals["sharpe"] = sharpe_interval(returns, year)
    replay = Replay(ledger, stage) if len(ledger.profits) else None
    evidence = {
        "days": len(returns),
        "intervals": intervals,
        "probabilistic_sharpe": probabilistic_sharpe(returns),
        "deflated_sharpe": probabilistic_sharpe(returns, hurdle),
        "variants": len(variants),
        "luckiest_sharpe": hurdle * year**0.5,
        "buy_and_hold": buy_and_hold(ledger, stage),
        "rollover_profit": rollover_profit(ledger.trades) if stage.calendar == "fx" else None,
        "fills": replay and replay.under_fills(),
        "spread": replay and replay.against_spread(),
        "random_entries": replay and random_entries(ledger, stage),
    }
    return {"verdict": judge(metrics, evidence), **evidence}


def _overlap(deals: Array) -> float:
    """On average, how many trades are open just before one closes."""
    exits = np.flatnonzero(deals["exit"])
    opened = np.sort(deals["ticket"][exits]).searchsorted(exits)
    return float(np.mean(opened - np.arange(len(exits))))
