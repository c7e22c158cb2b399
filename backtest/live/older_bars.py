"""History from before a terminal's finest bars. It keeps as many of each timeframe, so coarser ones reach further."""

import io
import json
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from backtest.data.clock import Calendar, micros, stamps
from backtest.data.resample import bar_openings, resample
from backtest.engine.stage import Stage
from backtest.engine.view import View


@dataclass
class OlderBars:
    # By symbol and length, finest first: the bars that precede those of the next finer length.
    bars: dict[str, dict[int, pd.DataFrame]] = field(default_factory=dict)
    # For each symbol whose finest bars are cut short: the first length that the terminal has all of, if any.
    whole_from: dict[str, int | None] = field(default_factory=dict)
    _heads: dict[tuple[str, int], pd.DataFrame] = field(default_factory=dict)

    def add(
        self, symbol: str, length: int, coarser: pd.DataFrame, finest: pd.DataFrame, calendar: Calendar
    ) -> bool:
        """False if they open at other times than our bars of that length, as a coin's days do on most servers."""
        finer, times = micros(self._joined(symbol, length, finest).index), micros(coarser.index)
        count = int(times.searchsorted(finer[0]))
        both = np.append(times[:count], finer[finer > times[count - 1]] if count else finer)
        if not np.array_equal(bar_openings(both, length, calendar)[:count], times[:count]):
            return False
        if count:
            self.bars.setdefault(symbol, {})[length] = coarser.iloc[:count]
        return True

    def is_cut_short(self, symbol: str, length: int) -> bool:
        """Whether the broker has bars of that length from before the first that we have."""
        if symbol not in self.whole_from:
            return False
        return not (whole := self.whole_from[symbol]) or length % whole != 0

    def shown_on(self, stage: Stage) -> Stage:
        def lengthened(symbol: str, length: int, bars: pd.DataFrame) -> pd.DataFrame:
            if not any(length % own == 0 for own in self.bars.get(symbol, ())):
                return bars
            if (head := self._heads.get((symbol, length))) is None:
                joined = self._joined(symbol, length, stage.finest[symbol])
                head = resample(joined, length, stage.instruments[symbol].calendar).loc[: bars.index[0]]
                if len(bars) > 3:  # its last has closed, whatever rows lie ahead of the present
                    self._heads[symbol, length] = head
            return pd.concat([head, bars.iloc[1:]])

        if not self.bars:
            return stage
        if not stage.members:
            return View(stage, lengthened)
        shared = copy(stage)
        shared.members = {name: View(own, lengthened) for name, own in stage.members.items()}
        for owner, own in enumerate(shared.members.values()):
            own.market, own.listed, own.day_ends = stage.market, stage.listed, stage.day_ends
            own.numbers = stage.parts[owner].numbers
        return shared

    def dumps(self) -> bytes:
        tables = {
            f"{length} {symbol}": bars.set_axis(micros(bars.index)).to_records()
            for symbol, own in self.bars.items()
            for length, bars in own.items()
        }
        np.savez(file := io.BytesIO(), whole_from=json.dumps(self.whole_from), allow_pickle=False, **tables)
        return file.getvalue()

    @classmethod
    def loads(cls, kept: bytes | None) -> Self:
        if not kept:
            return cls()
        tables: Mapping[str, np.ndarray] = dict(np.load(io.BytesIO(kept)))
        older = cls(whole_from=json.loads(str(tables["whole_from"])))
        for name, table in tables.items():
            if table.ndim:
                length, symbol = name.split(" ", 1)
                bars = pd.DataFrame(table).drop(columns="index").set_axis(stamps(table["index"].copy()))
                older.bars.setdefault(symbol, {})[int(length)] = bars
        return older

    def _joined(self, symbol: str, length: int, finest: pd.DataFrame) -> pd.DataFrame:
        """Bars of mixed lengths, from which those of `length` can be made."""
        joined = finest
        for own, bars in self.bars.get(symbol, {}).items():
            if length % own == 0:
                later = micros(joined.index).searchsorted(micros(bars.index)[-1] + own)
                joined = pd.concat([bars, joined.iloc[later:]])
        return joined
