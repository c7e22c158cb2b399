"""One account on which strategies take over from each other, as the folds of a walk-forward do."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from backtest.broker.records import Kind, in_order, new_instructions, order_of_each
from backtest.data.clock import micros
from backtest.engine.drive import Decisions
from backtest.engine.stage import Stage
from backtest.jit import Array


class Stretch(Stage):
    """A stage's own bars, traded on the market of a longer one that holds it."""

    def __init__(self, stage: Stage, whole: Stage, end: int) -> None:
        vars(self).update(vars(stage), market=whole.market, listed=whole.listed, day_ends=whole.day_ends)
        self.numbers = {name: whole.numbers[name] for name in self.symbols}
        self.members = {name: Stretch(own, whole.members[name], end) for name, own in stage.members.items()}
        self._alone, self._whole, self.account, self.end = stage, whole, whole, end
        # The `end` may fall inside a bar, as midnight does in a day of FX. That bar is this stretch's, whole.
        self.bars = {name: _before(end, whole.bars[name]) for name in self.bars}
        closed = max(end, *(int(micros(own.index)[-1]) + self.timeframe for own in self.bars.values()))
        self.finest = {name: _before(closed, whole.finest[name]) for name in self.finest}
        self.extent = *self.extent[:-1], tuple(map(len, self.finest.values()))
        self._resampled, self._known_closings = {}, {}

    def openings(self, symbol: str) -> Array:
        skipped = self._whole.first_row(symbol)
        return self._whole.openings(symbol)[
            self.first_row(symbol) - skipped : len(self.bars[symbol]) - skipped + 1
        ]

    def bars_from(self, symbol: str, times: Array) -> Array:
        return self._whole.bars_from(symbol, times)

    def lot_value(self, symbol: str) -> float:
        return self._alone.lot_value(symbol)


def _before(time: int, bars: pd.DataFrame) -> pd.DataFrame:
    return bars.iloc[: micros(bars.index).searchsorted(time)]


def hand_over(turns: Sequence[tuple[Stage, Sequence[Decisions]]]) -> list[Decisions]:
    """Each strategy started from flat. Make a wanted position an order only where it differs from the last one's."""
    wanted: dict[int, float] = {}
    joined = []
    for stage, decisions in turns:
        firsts = {
            number: int(own.openings(symbol)[1])
            for own in stage.parts
            for symbol, number in own.numbers.items()
        }
        before, wanted = wanted, {number: lots for number, lots in wanted.items() if number not in firsts}
        for one in decisions:
            instructions, kept = one.instructions, np.ones(len(one.instructions), bool)
            for number in np.unique(instructions["symbol"][instructions["kind"] == Kind.TARGET]).tolist():
                rows = np.flatnonzero(
                    (instructions["symbol"] == number) & (instructions["kind"] == Kind.TARGET)
                )
                if instructions["bar"][rows[0]] == firsts[number]:
                    kept[rows[0]] = instructions["lots"][rows[0]] != before.pop(number, 0)
                wanted[number] = float(instructions["lots"][rows[-1]])
            # Partial take-profits go with the order that they follow.
            joined.append(one._replace(instructions=instructions[kept[order_of_each(instructions)]]))
        unwanted = [number for number, lots in before.items() if lots and number in firsts]
        closes = [new_instructions(1, kind=Kind.TARGET, symbol=one, bar=firsts[one]) for one in unwanted]
        joined.insert(len(joined) - len(decisions), Decisions(in_order(closes)) if closes else Decisions())
    return joined
