"""One network over many symbols at once, which holds those that it ranks highest."""

from copy import copy
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.broker.records import in_order
from backtest.engine.runtime import Runtime
from backtest.engine.signals import signal_instructions
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.labels import UNKNOWN
from backtest.learning.neural import NeuralStrategy
from backtest.learning.samples import Table
from backtest.learning.scores import (
    accuracy,
    correlations_across,
    forward_moves,
    majority_accuracy,
    rank_figures,
)

PRESENT = "present"


class PanelStrategy(NeuralStrategy):
    """Windows are [batch, window, symbols, features], and `forecast` gives [bars, symbols].

    The last feature is 1 where the symbol has a whole window. Labels are NaN where it has not.
    """

    top_k: int = 10  # symbols held
    drop: int = 2  # the most that are replaced at one bar
    exposure: float = 1.0  # the share of the deposit that is invested

    _POSITIVE = (*NeuralStrategy._POSITIVE, "top_k", "drop", "exposure")
    _OF_THE_RULE = ("top_k", "drop", "exposure")
    _WITHOUT = NeuralStrategy._OF_THE_RULE
    _JOINT = True

    def _copies(self, symbols: list[str]) -> dict[str, Self]:
        if len(symbols) <= self.top_k:
            raise InputError(
                f"params.top_k: choosing {self.top_k} needs more symbols than the {len(symbols)} given."
            )
        if type(self).fit is not NeuralStrategy.fit:
            raise InputError(
                f"{type(self).__name__} trains one network on all symbols, so it cannot have a `fit`."
            )
        own = self._for_symbol("panel")
        own._symbols = sorted(symbols)
        return {"panel": own}

    _symbols: list[str]

    def _identity(self, timeframe: int) -> dict[str, Any]:
        return super()._identity(timeframe) | {"symbols": self._symbols}

    def _build(self, shape: tuple[int, ...], runtime: Runtime) -> list[object]:
        return super()._build((len(self._symbols), shape[-1]), runtime)

    def _traded(self, stage: Stage) -> list[str]:
        return stage.symbols

    def _uses_threshold(self) -> bool:
        return False

    def _as(self, symbol: str) -> Self:
        """For one symbol's features and labels."""
        own = copy(self)
        own._symbol = symbol
        own._enter(self._stage)
        return own

    def _clock(self, stage: Stage) -> pd.DatetimeIndex:
        return reduce(pd.DatetimeIndex.union, (bars.index for bars in stage.bars.values()))

    def _gather(self, stage: Stage, parts: dict[str, Array], missing: Any = np.nan) -> Array:
        """Each symbol's rows on the common clock: [rows, symbols, ...]."""
        clock, example = self._clock(stage), next(iter(parts.values()))
        gathered = np.full((len(clock), len(self._symbols), *example.shape[1:]), missing, example.dtype)
        for symbol, values in parts.items():
            gathered[clock.get_indexer(stage.bars[symbol].index), self._symbols.index(symbol)] = values
        return gathered

    def _table(self, stage: Stage, runtime: Runtime) -> Table:
        # The same code makes every symbol's features, so one look-ahead check serves them all.
        longest = max(stage.bars, key=lambda symbol: len(stage.bars[symbol]))
        unchecked = Runtime(check=False)
        tables = {
            symbol: self._as(symbol)._table_of(bars, runtime if symbol == longest else unchecked)
            for symbol, bars in stage.bars.items()
        }
        values = self._gather(
            stage, {symbol: np.column_stack([one.values, one.whole]) for symbol, one in tables.items()}
        )
        self._present = values[..., -1] == 1
        return Table(self._clock(stage), [*tables[longest].names, PRESENT], values, self._present.sum(1) >= 2)

    def _targets(self, stage: Stage, table: Table) -> tuple[Array, Array]:
        targets = {symbol: self._as(symbol)._targets_of(bars) for symbol, bars in stage.bars.items()}
        labels = self._gather(stage, {symbol: values for symbol, (values, _) in targets.items()})
        ends = self._gather(stage, {symbol: ends for symbol, (_, ends) in targets.items()}, UNKNOWN)
        known = self._present & (ends != UNKNOWN)
        labels[~known] = np.nan
        return labels, np.where(known.any(1), np.where(known, ends, 0).max(1), UNKNOWN)

    def _expected(self, stage: Stage, runtime: Runtime) -> Array:
        rows, outputs = self._outputs(stage, runtime)
        expected = np.full(self._present.shape, np.nan)
        expected[rows] = self.forecast(outputs).expected
        return np.where(self._present, expected, np.nan)

    def _instructions(self, stage: Stage, symbol: str, runtime: Runtime) -> Array:
        """A position keeps the size that it was bought at."""
        quoted = self._gather(
            stage, {name: np.ones(len(bars), bool) for name, bars in stage.bars.items()}, False
        )
        held, clock = (
            top_k_with_dropout(self._expected(stage, runtime), quoted, self.top_k, self.drop),
            self._clock(stage),
        )
        stake, parts = self.exposure * stage.terms.account.deposit / self.top_k, []
        for name, bars in stage.bars.items():
            holding = held[clock.get_indexer(bars.index), self._symbols.index(name)]
            bought = np.diff(holding.astype(int), prepend=0) > 0
            lots = np.where(
                bought,
                stake / (bars["close"].to_numpy() * stage.lot_value(name)),
                np.where(holding, np.nan, 0),
            )
            parts.append(signal_instructions({"lots": lots}, stage, name))
        sales_first = [part[part["lots"] == 0] for part in parts] + [
            part[part["lots"] != 0] for part in parts
        ]
        return in_order(sales_first)

    def _moves(self, stage: Stage) -> Array:
        return self._gather(
            stage, {name: forward_moves(bars, self.horizon) for name, bars in stage.bars.items()}
        )

    def _by_symbol(self) -> tuple[Array, Array, Array]:
        """The score, the move and the baseline's score, each [bars last read, symbols]; NaN for one that is absent."""
        assert self._seen
        stage, rows, outputs = self._seen
        score, move, baseline = (
            np.where(self._present[rows], values, np.nan)
            for values in (self.forecast(outputs).expected, self._moves(stage)[rows], self._baseline())
        )
        return score, move, baseline

    def _scores(self) -> dict[str, Any]:
        if self._seen is None:
            return {"forecasts": {}}
        scores, moves, baseline = self._by_symbol()
        own, linear = (correlations_across(one, moves, True) for one in (scores, baseline))
        unranked = pd.Series(correlations_across(scores, moves, False)).dropna()
        figures = {
            "direction_accuracy": accuracy(scores, moves),
            "baseline_accuracy": accuracy(baseline, moves),
            "majority_accuracy": majority_accuracy(moves),
            "ic": float(unranked.mean()) if len(unranked) else None,
            **rank_figures(own, linear, self.horizon),
        }
        return {"forecasts": figures}

    def _predictions(self) -> pd.DataFrame | None:
        if self._seen is None:
            return None
        stage, rows, outputs = self._seen
        bars, symbols = np.nonzero(self._present[rows])
        columns = {"time": self._clock(stage)[rows[bars]], "symbol": np.array(self._symbols)[symbols]}
        columns |= {
            name: values[bars, symbols]
            for name, values in zip(("score", "move", "baseline"), self._by_symbol(), strict=True)
        }
        own = outputs.reshape(len(rows), len(self._symbols), -1)[bars, symbols]
        return pd.DataFrame(columns | {f"output_{number}": column for number, column in enumerate(own.T)})


def top_k_with_dropout(scores: Array, quoted: Array, k: int, drop: int) -> Array:
    """Which symbols to hold after each bar. Of those held, at most `drop` that have left the top `k` are replaced.

    A symbol that is not `quoted` cannot be sold, so it keeps its place.
    """
    held, holding = np.zeros(scores.shape, bool), np.zeros(scores.shape[1], bool)
    for row, today in enumerate(scores):
        if scored := int(np.isfinite(today).sum()):
            ranked = np.argsort(-today, kind="stable")  # NaN is last
            top, rest = ranked[: min(k, scored)], ranked[min(k, scored) :]
            holding[rest[(holding & quoted[row])[rest]][::-1][:drop]] = False
            holding[top[~holding[top]][: k - holding.sum()]] = True
        held[row] = holding
    return held
