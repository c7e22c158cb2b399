"""What a strategy says about its decisions, as rows of the run's log. Nothing is built until that is read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.broker.ledger import log_table
from backtest.data.clock import micros
from backtest.engine.stage import Stage
from backtest.jit import Array

Logged = list[tuple[int, str, Any]]  # the bar's row, a name and a value


def column_notes(columns: Mapping[str, Array], stage: Stage, symbol: str) -> pd.DataFrame:
    """Each column has a value for every bar. The warm-up is left out."""
    first = stage.first_row(symbol)
    times = micros(stage.bars[symbol].index)[first:]
    return pd.concat([log_table(times, symbol, name, values[first:]) for name, values in columns.items()])


def logged_notes(logged: Logged, stage: Stage, symbol: str) -> pd.DataFrame:
    rows, names = [row for row, _, _ in logged], [name for _, name, _ in logged]
    values = [value if isinstance(value, str) else float(value) for _, _, value in logged]
    kind = object if any(isinstance(value, str) for value in values) else np.float64
    return log_table(micros(stage.bars[symbol].index)[rows], symbol, names, np.array(values, kind))
