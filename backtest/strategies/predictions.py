"""Trade a table of forecasts that were made elsewhere."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import DAY, micros, stamps, timeframe_length, timeframe_name
from backtest.data.notes import written
from backtest.data.parse.prediction_file import read_predictions
from backtest.data.parse.timed_table import Headings
from backtest.data.symbols import meant_symbol
from backtest.data.table_times import Grid, bar_dates, closings, first_knowing, longer_grids
from backtest.engine.runtime import Progress
from backtest.engine.stage import Stage
from backtest.engine.strategy import scope_of
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Rule, TrainedModel
from backtest.learning.model import GivenModel, Model, ModelSpec
from backtest.learning.signal_rule import TRADED_WITH, GivenForecaster
from backtest.metrics.forecasts import Forecast

_UNLIKELY, _NO_CHANCE = 0.01, 1e-6


class Predictions(GivenForecaster):
    """The features serve only the baseline."""

    file: Path
    timezone: str = "UTC"  # of the file's times that name no offset
    timeframe: str | None = None  # of the bars that the forecasts were made on
    ignore_columns: Headings = ()
    window: int = 1

    model_only_features = ("expected", "probability", "known")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if not self.trained_until:
            raise InputError("params.trained_until: say until when the model behind the table was trained.")
        theirs = _settings_of_run(self.file).get("params", {})
        self.adopt({name: theirs[name] for name in TRADED_WITH if name in theirs}, params)

    def features(self, bars: pd.DataFrame) -> Any:
        given = self._placed_rows()[["expected", "probability"]].reindex(bars.index)
        if (given["expected"] / bars["close"] - 1).abs().median() < 0.1 and given["expected"].nunique() > 3:
            raise InputError(
                f"{self.file}: `expected` holds prices. It should be a return: 0.001 is a rise of 0.1%."
            )
        known = given["expected"].notna()
        return (
            super().features(bars).join(given.fillna({"expected": 0, "probability": 0.5})).assign(known=known)
        )

    def make_model(self, spec: ModelSpec) -> Model:
        given = self._own_rows()[["expected", "probability"]]
        return _LastColumns(
            hashlib.sha256(given.to_numpy().tobytes()).hexdigest(), given["probability"].notna().any()
        )

    def make_rule(self, trained: TrainedModel) -> Rule:
        if self.threshold is None and len(thresholds := self._own_rows()["threshold"].dropna().unique()):
            if len(thresholds) > 1:
                raise InputError(
                    f"The folds in {self.file} had thresholds of their own. Set `params.threshold`."
                )
            self.adopt_threshold(float(thresholds[0]))
        return super().make_rule(trained)

    def _own_rows(self) -> pd.DataFrame:
        scope = scope_of(self)
        if (rows := self._by_symbol(scope.stage).get(scope.symbol)) is None:
            raise InputError(f"{self.file}, for {scope.symbol}, has no predictions.")
        return rows

    def _placed_rows(self) -> pd.DataFrame:
        """By the bar at whose close each is traded."""
        stage, symbol = scope_of(self).stage, scope_of(self).symbol
        bars = micros(stage.bars[symbol].index)
        if vars(self).get("_placed_on") != (placed_on := (symbol, int(bars[0]), int(bars[-1]), len(bars))):
            rows, length = self._own_rows(), self._length(stage, symbol)
            times, what = _times(rows, stage, symbol), f"{self.file}, for {symbol},"
            _check_times(times, rows["expected"].notna().to_numpy(), bars, length, stage.timeframe, what)
            if length > stage.timeframe:
                known, calendar = closings(times, length, self.timezone), stage.instruments[symbol].calendar
                kept, times = first_knowing(times, known, bars, stage.timeframe, calendar)
                rows = rows.iloc[kept]
            self._rows, self._placed_on = rows.set_axis(stamps(times)), placed_on
        return self._rows

    def _by_symbol(self, stage: Stage) -> dict[str, pd.DataFrame]:
        file = self.file / "predictions.parquet" if self.file.is_dir() else self.file
        digest = hashlib.sha256(file.read_bytes()).digest() if file.is_file() else b""
        tables = _read(file, digest, self.timezone, tuple(self.ignore_columns), tuple(stage.finest))
        if "" in tables and len(stage.symbols) > 1:
            raise InputError(f"{self.file} needs a `symbol` in each row, since several are traded.")
        return {stage.symbols[0]: tables[""]} if "" in tables else tables

    def _length(self, stage: Stage, symbol: str) -> int:
        """Of the bars that the forecasts were made on."""
        if theirs := _settings_of_run(self.file).get("data", {}).get("timeframe"):
            if timeframe_length(theirs) != stage.timeframe:  # its horizon and rule count those bars
                raise InputError(f"{self.file} forecasts {theirs} bars. Set `data.timeframe` to that.")
        elif not self.timeframe:
            self._refuse_longer_bars(stage, symbol)
        length = timeframe_length(self.timeframe) if self.timeframe else stage.timeframe
        if length < stage.timeframe:
            raise InputError(
                f"params.timeframe: {self.timeframe} is shorter than the run's {timeframe_name(stage.timeframe)} "
                "bars. Set `data.timeframe` to it, or keep each longer bar's last forecast at that bar's opening."
            )
        return length

    def _refuse_longer_bars(self, stage: Stage, symbol: str) -> None:
        """A forecast made at a day's close would be traded at the close of that day's first minute."""
        tables = self._by_symbol(stage)

        def grids(name: str) -> list[Grid]:
            times, bars = _times(tables[name], stage, name), micros(stage.bars[name].index)
            found = longer_grids(times, bars, stage.timeframe, self.timezone)
            return [grid for grid in found if grid.is_usual or grid.chance < _UNLIKELY]

        # Among many symbols with a few rows each, some lie on a grid by chance.
        others = (name for name in stage.symbols if name in tables and name != symbol)
        if (own := grids(symbol)) and (
            min(grid.chance for grid in own) < _NO_CHANCE or all(map(grids, others))
        ):
            theirs, ours = timeframe_name(own[0].length), timeframe_name(stage.timeframe)
            raise InputError(
                f"{self.file}: the rows of {symbol} lie at the openings of {theirs} bars, and the run's bars are "
                f"{ours}. Set `params.timeframe` to the bars that the forecasts were made on, so that each is "
                f"traded once its bar has closed; or to {ours}, if each was known when its {ours} bar closed."
            )


@lru_cache(maxsize=1)
def _read(
    file: Path, digest: bytes, timezone: str, ignored: tuple[str, ...], symbols: tuple[str, ...]
) -> dict[str, pd.DataFrame]:
    """The rows of each of `symbols`, in order of time. Every symbol's strategy asks, so it is kept by `digest`."""
    table = read_predictions(file, timezone, ignored).sort_values("time", kind="stable")
    names = table.pop("symbol")
    meant = {name: name and meant_symbol(name, symbols) for name in names.unique()}
    return {str(symbol): rows for symbol, rows in table.groupby(names.map(meant))}


def _settings_of_run(file: Path) -> dict[str, Any]:
    """Of the run that made a table. Empty for a table from elsewhere."""
    folder = file.parent if file.name == "predictions.parquet" else file
    try:
        return json.loads((folder / "run.json").read_bytes())["settings"]
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _times(rows: pd.DataFrame, stage: Stage, symbol: str) -> Array:
    times = micros(pd.DatetimeIndex(rows["time"]))
    if stage.timeframe < DAY:
        return times
    return bar_dates(times, micros(stage.bars[symbol].index), stage.instruments[symbol])


def _check_times(times: Array, given: Array, bars: Array, length: int, timeframe: int, what: str) -> None:
    """A few rows may fall where the bars have a hole. One inside a bar is of other bars than these."""
    if not (steps := np.diff(times)).all():
        raise InputError(f"{what} has two predictions for {written(times[steps.argmin()])}.")
    among = times[given & (times >= bars[0]) & (times <= bars[-1])]
    rows = bars.searchsorted(among)
    if length > timeframe:
        astray, inside = bars[rows] >= among + length, np.zeros(len(among), bool)
    else:
        astray = bars[rows] != among
        inside = astray & (among < bars[rows - 1] + timeframe)
    if inside.any() or np.count_nonzero(astray) > 0.1 * len(among):
        raise InputError(
            f"{what} has times at which no bar opens, such as {written(among[inside if inside.any() else astray][0])}. "
            "`time` is the opening of the bar at whose close the forecast was known: check `data.timeframe` and "
            "`params.timezone`."
        )


class _LastColumns(GivenModel):
    def __init__(self, source: str, has_probability: bool) -> None:
        self.source, self._outputs = source, slice(-3, -1 if has_probability else -2)

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        return np.where(features[rows, -1:] > 0, features[rows, self._outputs], np.nan)

    def forecast(self, outputs: Array) -> Forecast:
        return Forecast(*outputs.T)
