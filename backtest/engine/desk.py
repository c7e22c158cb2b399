"""Where `on_bar` meets the broker. It enters compiled code only when something is due."""

from bisect import insort
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import numpy as np

from backtest.broker.advance import advance_and_peek
from backtest.broker.book import holdings, logs
from backtest.broker.ledger import Ledger
from backtest.broker.records import INSTRUCTION
from backtest.engine.stage import Stage
from backtest.jit import Array

_NOTHING = np.zeros(0, INSTRUCTION)
_BY_BAR = itemgetter(0)


class Desk:
    def __init__(
        self, stage: Stage, on_deals: Callable[[int], None], sent: list[tuple[Any, ...]] | None
    ) -> None:
        """`on_deals` is told the row of the first new deal. Every instruction is added to `sent`, if given."""
        self.stage, self.book = stage, stage.open_book()
        self.marks, self.exposures = logs(self.book)[2], holdings(self.book)[2]
        self.quiet = -1  # until this bar opens, nothing changes but the marks, which are written ahead
        self._on_deals, self._sent = on_deals, sent
        self._unsent: list[tuple[Any, ...]] = []
        self._deal_count = 0
        self._holdings: tuple[Array, Array, Array] | None = None
        # The first call compiles or loads it. Later ones skip numba's dispatch, which costs more than they do.
        advance_and_peek(self.book, _NOTHING, 0)
        self._advance = next(iter(advance_and_peek.overloads.values())).entry_point  # type: ignore[attr-defined]

    def send(self, instruction: tuple[Any, ...]) -> None:
        """`instruction` has the fields of INSTRUCTION, in their order."""
        insort(self._unsent, instruction, key=_BY_BAR)
        self.quiet = min(self.quiet, instruction[0])
        if self._sent is not None:
            self._sent.append(instruction)

    def catch_up(self, bar: int) -> None:
        unsent = self._unsent
        done, self.quiet, deal_count = self._advance(
            self.book, np.array(unsent, INSTRUCTION) if unsent else _NOTHING, bar
        )
        del unsent[:done]
        self._holdings = None
        if deal_count != self._deal_count:
            first, self._deal_count = self._deal_count, deal_count
            self._on_deals(first)

    def holdings(self) -> tuple[Array, Array, Array]:
        self._holdings = self._holdings or holdings(self.book)
        return self._holdings

    def finish(self) -> Ledger:
        return self.stage.finish(self.book, np.array(self._unsent, INSTRUCTION))
