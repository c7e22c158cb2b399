"""What SYNTH's planted edge is worth to a rule that knows it."""

from typing import Any

import numpy as np

from backtest.broker.ledger import Ledger
from backtest.data.clock import MINUTE
from backtest.data.synth import SYMBOL, Synth
from backtest.engine.signals import signal_instructions
from backtest.engine.stage import Stage


def planted_edge(synth: Synth, ledger: Ledger, stage: Stage) -> dict[str, Any]:
    """The rule is always in the market, on the run's own terms and at the size of its largest position.

    There is no such rule for an edge that depends on the regime, which the bars do not show.
    """
    planted: dict[str, Any] = {"edge": synth.edge, "edge_bars": synth.edge_bars, "rule_profit": None}
    if synth.regime or stage.symbols != [SYMBOL] or not len(ledger.profits):
        return planted
    minutes = Stage(stage.finest, [SYMBOL], stage.start, MINUTE, stage.terms)
    trend = np.sign(synth.edge * minutes.bars[SYMBOL]["close"].diff(synth.edge_bars)).replace(0, np.nan)
    lots = {"lots": trend.to_numpy() * ledger.positions["lots"].max()}
    knowing = minutes.finish(minutes.open_book(whole_curve=False), signal_instructions(lots, minutes, SYMBOL))
    return planted | {"rule_profit": round(float(knowing.profits.sum()), 2)}
