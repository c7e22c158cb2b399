"""The stages of several strategies, on one market and one account."""

from collections.abc import Mapping
from dataclasses import replace

from backtest.broker.market import build_market
from backtest.engine.stage import Stage, main_calendar


class SharedStage(Stage):
    """Each member has a contract of its own for each of its symbols, and so its own positions.

    Seen as one stage, a symbol has the bars of the member that decides on it most often.
    """

    def __init__(self, alone: Mapping[str, Stage]) -> None:
        """The account and the costs are those of the first."""
        stages = list(alone.values())
        self.finest = {symbol: bars for stage in stages for symbol, bars in stage.finest.items()}
        self.instruments = {symbol: terms for stage in stages for symbol, terms in stage.instruments.items()}
        self.terms = replace(stages[0].terms, instruments=self.instruments)
        self.start, self.timeframe = min(one.start for one in stages), min(one.timeframe for one in stages)
        self.extent = self.start, self.timeframe, tuple(alone), tuple(map(len, self.finest.values()))
        listings = [one for owner, stage in enumerate(stages) for one in stage._listings(owner)]
        self.named = self.symbols = list(dict.fromkeys(one.symbol for one in listings))
        self.calendar = main_calendar(self.instruments[symbol] for symbol in self.symbols)
        self._trade_on(build_market(self.finest, listings, self.terms), listings, 0)
        self.members = {name: _Member(stage, self) for name, stage in alone.items()}
        self._resampled, self.bars, self._first_rows, self.numbers = {}, {}, {}, {}
        for owner, member in enumerate(self.members.values()):
            member._trade_on(self.market, listings, owner)
        for member in sorted(self.members.values(), key=lambda member: -member.timeframe):
            self.bars |= member.bars
            self._first_rows |= member._first_rows
            self.numbers |= member.numbers


class _Member(Stage):
    def __init__(self, alone: Stage, shared: Stage) -> None:
        vars(self).update(vars(alone), terms=shared.terms)
        self._alone = alone

    def lot_value(self, symbol: str) -> float:
        return self._alone.lot_value(symbol)
