"""Trade a table of forecasts that were made elsewhere."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.clock import bar_length, micros, timeframe_length, timeframe_name
from backtest.data.parse.prediction_file import read_predictions
from backtest.data.symbols import same_symbol
from backtest.engine.runtime import Progress
from backtest.engine.strategy import scope_of
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.forecaster import Rule, TrainedModel
from backtest.learning.model import GivenModel, Model, ModelSpec
from backtest.learning.signal_rule import TRADED_WITH, GivenForecaster
from backtest.metrics.forecasts import Forecast

_USUAL = ("M5", "M15", "M30", "H1", "H4", "D1", "W1")


class Predictions(GivenForecaster):
    """The features serve only the baseline."""

    file: Path
    timezone: str = "UTC"  # of the file's times that name no offset
    window: int = 1

    model_only_features = ("expected", "probability", "known")

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        if not self.trained_until:
            raise InputError("params.trained_until: say until when the model behind the table was trained.")
        theirs = _settings_of_run(self.file).get("params", {})
        self.adopt({name: theirs[name] for name in TRADED_WITH if name in theirs}, params)

    def features(self, bars: pd.DataFrame) -> Any:
        given = self._own_rows()[["expected", "probability"]].reindex(bars.index)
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
            self.threshold = float(thresholds[0])
        return super().make_rule(trained)

    def _own_rows(self) -> pd.DataFrame:
        scope = scope_of(self)
        if "_rows" not in vars(self):
            timeframe = _settings_of_run(self.file).get("data", {}).get("timeframe")
            if timeframe and timeframe_length(timeframe) != scope.stage.timeframe:  # shorter bars would leak
                raise InputError(f"{self.file} forecasts {timeframe} bars. Set `data.timeframe` to that.")
            table = read_predictions(self.file, self.timezone)
            if len(scope.stage.symbols) > 1 and not table["symbol"].all():
                raise InputError(f"{self.file} needs a `symbol` in each row, since several are traded.")
            names = [name for name in table["symbol"].unique() if not name or same_symbol(name, scope.symbol)]
            self._rows = table[table["symbol"].isin(names)].set_index("time").sort_index()
            if not scope.stage.timeframe_was_stated:
                _refuse_longer_bars(micros(self._rows.index), scope.stage.timeframe, self.file)
        _check_times(
            self._rows.index, scope.stage.bars[scope.symbol].index, f"{self.file}, for {scope.symbol},"
        )
        return self._rows


def _settings_of_run(file: Path) -> dict[str, Any]:
    """Of the run that made a table. Empty for a table from elsewhere."""
    folder = file.parent if file.name == "predictions.parquet" else file
    try:
        return json.loads((folder / "run.json").read_bytes())["settings"]
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _refuse_longer_bars(times: Array, timeframe: int, file: Path) -> None:
    """A forecast made at the close of an M5 bar would be traded at the close of its first minute."""
    step = bar_length(times)
    if (
        step > timeframe
        and timeframe_name(step) in _USUAL
        and np.sum(np.diff(times) == step) > max(0.6 * len(times), 20)
    ):
        theirs, ours = timeframe_name(step), timeframe_name(timeframe)
        raise InputError(
            f"{file} has a row for each {theirs} bar, and the bars are {ours}. Set `data.timeframe` to the bars "
            f"at whose close its forecasts were known: {theirs}, or {ours} if it really skips some."
        )


def _check_times(times: pd.Index, bars: pd.Index, what: str) -> None:
    if not len(times):
        raise InputError(f"{what} has no predictions.")
    if times.has_duplicates:
        raise InputError(f"{what} has two predictions for {times[times.duplicated()][0]}.")
    among = times[times.searchsorted(bars[0]) : times.searchsorted(bars[-1], "right")]
    if np.count_nonzero(astray := bars[bars.searchsorted(among)] != among) > 0.1 * len(among):
        raise InputError(
            f"{what} has times at which no bar opens, such as {among[astray][0]}. `time` is the opening of the bar "
            "at whose close the forecast was known: check `data.timeframe` and `params.timezone`."
        )


class _LastColumns(GivenModel):
    def __init__(self, source: str, has_probability: bool) -> None:
        self.source, self._outputs = source, slice(-3, -1 if has_probability else -2)

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        return np.where(features[rows, -1:] > 0, features[rows, self._outputs], np.nan)

    def forecast(self, outputs: Array) -> Forecast:
        return Forecast(*outputs.T)
