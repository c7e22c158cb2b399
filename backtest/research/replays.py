"""The run's recorded orders, sent to the broker again with other spreads and fill rules."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from backtest.broker.book import logs, open_book
from backtest.broker.curve import finish
from backtest.broker.ledger import Ledger
from backtest.broker.market import SPREAD, Market
from backtest.broker.records import Fills
from backtest.broker.replay import recorded_instructions
from backtest.engine.stage import Stage

_MULTIPLES = (0, 0.5, 1, 1.5, 2, 3)
_FURTHER = (5, 10, 20, 50)  # tried only while there is still a profit


class Replay:
    """A profit is the run's own plus the change from a replay on the run's terms, which is nearly always equal."""

    def __init__(self, ledger: Ledger, stage: Stage) -> None:
        self._logs, self._stage = ledger.logs, stage
        self._instructions = recorded_instructions(stage.market, ledger.logs)
        self.error = self._send(stage.market, stage.terms.fills)[0] - float(ledger.profits.sum())

    def under_fills(self) -> dict[str, float]:
        return {
            fills.name.lower(): round(self._send(self._stage.market, fills)[0] - self.error, 2)
            for fills in (Fills.WORST, Fills.BEST)
        }

    def against_spread(self) -> dict[str, Any]:
        """Multiples are of the run's spread, or of the instruments' usual one if the run paid none."""
        stage, deals = self._stage, self._logs.deals
        spreads, paid = stage.market.bars[:, SPREAD], bool(deals["spread"].any())
        if not paid:
            usual = [[max(stage.instruments[symbol].spread, 1)] for symbol in stage.symbols]
            spreads = np.broadcast_to(usual, spreads.shape)
        market, dealt = stage.market._replace(bars=stage.market.bars.copy()), (deals["symbol"], deals["bar"])
        unit, curve = float(spreads[dealt].mean()), list[dict[str, float]]()
        for multiple in (*_MULTIPLES, *_FURTHER):
            if multiple in _FURTHER and curve[-1]["profit"] <= 0:
                break
            market.bars[:, SPREAD] = np.rint(multiple * spreads)
            profit, trades = self._send(market, stage.terms.fills)
            points = float(market.bars[:, SPREAD][dealt].mean())
            profit = round(profit - self.error, 2)
            curve.append({"multiple": multiple, "points": points, "profit": profit, "trades": trades})
        even = _break_even(curve)
        return {
            "paid": paid,
            "curve": curve,
            "break_even_points": even,
            "break_even_multiple": None if even is None else even / unit,
        }

    def _send(self, market: Market, fills: Fills) -> tuple[float, int]:
        terms = replace(self._stage.terms, fills=fills)
        book = open_book(market, terms, self._logs.first, self._logs.last, whole_curve=False)
        daily, _ = finish(book, self._instructions, self._stage.day_ends, float(terms.account.deposit), False)
        return float(daily[-1] - daily[0]), int(logs(book)[1]["exit"].sum())


def _break_even(curve: list[dict[str, float]]) -> float | None:
    """Where the profit first falls to zero. None if there is none without a spread, or it outlasts the curve."""
    if curve[0]["profit"] <= 0:
        return None
    for before, after in pairwise(curve):
        if after["profit"] <= 0:
            share = before["profit"] / (before["profit"] - after["profit"])
            return before["points"] + share * (after["points"] - before["points"])
    return None
