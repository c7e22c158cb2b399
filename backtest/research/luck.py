"""Can this be believed? All the evidence, from a finished run's ledger alone."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.engine.stage import Stage
from backtest.metrics.trading import Metrics, daily_returns
from backtest.research.baselines import buy_and_hold, random_entries
from backtest.research.bootstrap import sharpe_interval, trade_intervals
from backtest.research.causes import find_causes
from backtest.research.hidden_risk import hidden_risk
from backtest.research.replays import RecordedOrders
from backtest.research.rollover import rollover_cost_note
from backtest.research.sharpe import detectable_sharpe, luckiest_sharpe, probabilistic_sharpe
from backtest.research.verdict import judge

_FEWEST_TO_RESAMPLE = 10


def assess_luck(
    ledger: Ledger, stage: Stage, metrics: Metrics, variants: Sequence[float], trust_data: bool = False
) -> dict[str, Any]:
    """`variants` are the annual Sharpe ratios of all that was tried on this period, this run included."""
    # Compiled code leaves Python free, so the two halves of the evidence are found side by side.
    with ThreadPoolExecutor(2) as beside:
        statistics = beside.submit(_statistics, ledger, stage, variants)
        replay = RecordedOrders(ledger, stage) if len(ledger.profits) else None
        spread = beside.submit(lambda: replay and replay.against_spread())
        evidence = {
            "replay_error": replay.error if replay else 0.0,
            "default_fills": replay and replay.under_default_fills(),
            "fills": replay and replay.under_fills(),
            **statistics.result(),
        }
        causes = find_causes(ledger, stage, metrics, evidence, trust_data)
    evidence["spread"] = spread.result()
    return {"verdict": judge(metrics, evidence, causes), **evidence}


def _statistics(ledger: Ledger, stage: Stage, variants: Sequence[float]) -> dict[str, Any]:
    """The evidence that needs no replay."""
    returns, year = daily_returns(ledger.curve.daily), stage.days_a_year
    hurdle = luckiest_sharpe(np.array(variants) / year**0.5, len(returns))
    intervals, detectable = {}, detectable_sharpe(len(returns), hurdle)
    if len(ledger.position_profits) >= _FEWEST_TO_RESAMPLE:
        intervals = trade_intervals(ledger.position_profits, _overlap(ledger))
        if len(returns) >= _FEWEST_TO_RESAMPLE:
            intervals["sharpe"] = sharpe_interval(returns, year)
    return {
        "days": len(returns),
        "intervals": intervals,
        "probabilistic_sharpe": probabilistic_sharpe(returns),
        "deflated_sharpe": probabilistic_sharpe(returns, hurdle),
        "variants": len(variants),
        "luckiest_sharpe": hurdle * year**0.5,
        "detectable_sharpe": detectable and detectable * year**0.5,
        "hidden_risk": hidden_risk(ledger, hurdle * max(len(returns) - 1, 0) ** 0.5),
        "buy_and_hold": buy_and_hold(ledger, stage),
        "rollover_cost": rollover_cost_note(ledger, stage),
        "costs": _costs(ledger),
        "random_entries": random_entries(ledger, stage) if len(ledger.profits) else None,
    }


def _costs(ledger: Ledger) -> dict[str, float]:
    """As paid. A swap that was earned is negative."""
    deals = ledger.logs.deals
    cents = {name: deals[name].sum() for name in ("spread", "commission", "slippage")}
    return {
        name: round(float(paid) / 100, 2) for name, paid in (cents | {"swap": -deals["swap"].sum()}).items()
    }


def _overlap(ledger: Ledger) -> float:
    """On average, how many positions are open just before one closes."""
    deals = ledger.logs.deals
    exits = np.flatnonzero(deals["exit"])[ledger.last_exits]
    opened = np.sort(deals["ticket"][exits]).searchsorted(exits)
    return float(np.mean(opened - np.arange(len(exits))))
