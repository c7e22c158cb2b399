"""The one pipeline from bars to orders for any model: features, labels, scaling and the rule."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from backtest.data.clock import micros
from backtest.engine.columns import as_columns
from backtest.engine.metrics import Metrics, measure
from backtest.engine.runtime import Progress, Runtime
from backtest.engine.signals import Signals
from backtest.engine.stage import Stage
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.baseline import baseline_scores, fit_baseline
from backtest.learning.checked import checked_decisions, checked_features
from backtest.learning.features import candle_features
from backtest.learning.labels import Labels, Split, forward_returns, label_ends, purged_split
from backtest.learning.presets import find_preset
from backtest.learning.reuse import StoredStrategy, TrainingSet
from backtest.learning.samples import Scaler, Table, whole_runs
from backtest.learning.scores import Forecast, forward_moves, score_forecasts
from backtest.learning.store import Card
from backtest.learning.thresholds import most_profitable, thresholds_among

_HEADLINES = (
    "direction_accuracy",
    "baseline_accuracy",
    "ic",
    "rank_ic",
    "rank_ic_low",
    "rank_ic_high",
    "baseline_rank_ic",
    "rank_ic_lead_low",
    "rank_ic_lead_high",
    "magnitude_mae",
    "directional_return",
    "forecast_sharpe_proxy",
)


@dataclass(frozen=True)
class Lesson:
    """The training period, ready to learn from."""

    stage: Stage
    features: Array  # scaled
    labels: Array  # [rows, values]
    split: Split
    seed: int
    progress: Progress
    folder: Path  # where the model will be stored


class Forecaster(StoredStrategy):
    """Replace `features`, `labels`, `forecast` or `decide` where the defaults do not fit."""

    window: int = 64  # bars that the model sees
    horizon: int = 12  # bars that it forecasts
    validation: float = 0.15  # the share of the training period, at its end, that is held out
    lots: float = 0.1
    full_confidence: float | None = (
        None  # if given, `lots` shrinks for forecasts whose probability is below it
    )
    threshold: float | None = (
        None  # times the cost that a forecast must beat; chosen on validation unless given
    )
    hold: int | None = None  # bars; `horizon` unless given
    sl_points: int | None = None
    tp_points: int | None = None

    _PRESETS: ClassVar[str] = ""  # its section of the presets, if it has a `preset`
    _POSITIVE: ClassVar[tuple[str, ...]] = (
        "window",
        "horizon",
        "validation",
        "lots",
        "hold",
        "sl_points",
        "tp_points",
    )
    _OF_THE_RULE: ClassVar[tuple[str, ...]] = (
        "lots",
        "full_confidence",
        "threshold",
        "hold",
        "sl_points",
        "tp_points",
    )
    _UNSCALED: ClassVar[tuple[str, ...]] = ()  # features

    def __init__(self, **params: Any) -> None:
        preset = (
            find_preset(self._PRESETS, params.get("preset", getattr(self, "preset", "")))
            if self._PRESETS
            else {}
        )
        super().__init__(**preset | params)
        self._from_preset = tuple(preset.keys() - params.keys())
        for name in self._POSITIVE:  # here and not in the annotations, which a subclass writes anew
            if getattr(self, name) is not None and not getattr(self, name) > 0:
                raise InputError(f"params.{name}: should be greater than 0, not {getattr(self, name)}.")
        if self.validation >= 1:
            raise InputError(f"params.validation: should be less than 1, not {self.validation}.")

    def features(self, bars: pd.DataFrame) -> Any:
        return candle_features(bars)

    def labels(self, bars: pd.DataFrame) -> Labels:
        return forward_returns(bars, self.horizon)

    def forecast(self, outputs: Array) -> Forecast:
        """What the outputs, [bars, outputs], say about the return over the next `horizon` bars."""
        return Forecast(outputs[:, 0])

    def decide(self, outputs: Array, bars: pd.DataFrame) -> Signals:
        """Enter when the expected move beats `threshold` round trips. `outputs` is NaN before the period."""
        forecast = self.forecast(outputs)
        if not isinstance(forecast, Forecast) or forecast.expected is None:
            raise InputError(
                f"{type(self).__name__}.forecast should return Forecast(expected), unless it has its own `decide`."
            )
        move = forecast.expected * bars["close"].to_numpy()
        with np.errstate(invalid="ignore"):
            entries = np.sign(move) * (np.abs(move) > self._entry_threshold() * self._round_trip[: len(bars)])
        stops = {"sl_points": self.sl_points, "tp_points": self.tp_points}
        return Signals(
            entries=entries, lots=self._size(forecast), max_bars=self.hold or self.horizon, **stops
        )

    def _entry_threshold(self) -> float:
        chosen = self._card.learned.get("threshold") if self.threshold is None else self.threshold
        return 1.0 if chosen is None else chosen  # none is chosen for an own `decide`, which may call ours

    def _size(self, forecast: Forecast) -> Any:
        if self.full_confidence is None:
            return self.lots
        if forecast.probability is None or not 0.5 < self.full_confidence <= 1:
            raise InputError(
                "params.full_confidence: it should be above 0.5, and the model must forecast a probability."
            )
        assert self._stage
        lots = self.lots * np.minimum(np.abs(forecast.lean) / (2 * self.full_confidence - 1), 1)
        return lots * (lots >= self._stage.instruments[self._symbol].min_lots)

    # What a kind of model supplies.

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        """Train the model. What is returned is stored with it."""
        raise NotImplementedError

    def _predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        """[rows, outputs], from the windows of scaled features that end at `rows`."""
        raise NotImplementedError

    def _measure(self, stage: Stage) -> dict[str, Any]:
        """Constants of the training period that `labels` or the model need."""
        return {}

    # The pipeline.

    _seen: tuple[Stage, Array, Array] | None = None
    _wishes: dict[str, int] | None = None  # how many bars wanted a trade, and why others did not

    def _training_set(self, stage: Stage, runtime: Runtime) -> TrainingSet:
        table, self._constants = self._table(stage, runtime), self._measure(stage)
        known = np.isfinite(table.values).reshape(-1, len(table.names)).any(0)
        if not known.all() and len(table.index) > self.window:
            raise InputError(
                f"The feature '{table.names[known.argmin()]}' is NaN or infinite on every training bar."
            )
        labels, ends = self._targets(stage, table)
        return TrainingSet(
            stage, table, labels, purged_split(table.index, ends, table.whole, self.validation)
        )

    def _fit_model(self, rows: TrainingSet, runtime: Runtime, folder: Path) -> tuple[Scaler, dict[str, Any]]:
        stage, table, labels, split = rows
        scaler = Scaler.fit(table.values[: split.boundary], np.isin(table.names, self._UNSCALED))
        lesson = Lesson(stage, scaler(table.values), labels, split, runtime.seed, runtime.progress, folder)
        return scaler, self._learn(lesson) | {"baseline": self._fit_baseline(lesson)}

    def _choose(self, rows: TrainingSet, runtime: Runtime) -> dict[str, Any]:
        held_out = rows.stage.part(self._traded(rows.stage), rows.table.index[rows.split.boundary])
        chosen = self._validate(held_out, replace(runtime, check=False))
        self._seen = None
        return chosen

    def _adopt(self, folder: Path, card: Card, files: Mapping[str, bytes]) -> None:
        if self.threshold is not None:
            card = replace(card, learned=card.learned | {"threshold": self.threshold})
        super()._adopt(folder, card, files)

    def _needs_choice(self) -> bool:
        return "rule" in self._card.learned or (self.threshold is None and self._uses_threshold())

    @classmethod
    def _steps(cls) -> bool:
        """Whether it sees its account."""
        return False

    def _table(self, stage: Stage, runtime: Runtime) -> Table:
        return self._table_of(stage.bars[self._symbol], runtime)

    def _table_of(self, bars: pd.DataFrame, runtime: Runtime) -> Table:
        columns = checked_features(self, bars, runtime)
        values = np.column_stack(list(columns.values()))
        return Table(bars.index, list(columns), values, whole_runs(np.isfinite(values).all(1), self.window))

    def _targets(self, stage: Stage, table: Table) -> tuple[Array, Array]:
        return self._targets_of(stage.bars[self._symbol])

    def _targets_of(self, bars: pd.DataFrame) -> tuple[Array, Array]:
        """The labels, and when each is known: never, where one of its values is missing."""
        what, labelled = f"{type(self).__name__}.labels", self.labels(bars.copy(deep=False))
        if not isinstance(labelled, tuple) or len(labelled) != 2:
            raise InputError(f"{what} should return Labels(values, end).")
        values = np.column_stack(list(as_columns(labelled[0], bars, what).values()))
        return values, label_ends(labelled[1], bars.index, np.isfinite(values).all(1))

    def _fit_baseline(self, lesson: Lesson) -> list[float]:
        rows = lesson.split.train[lesson.split.train + self.horizon < lesson.split.boundary]
        return fit_baseline(lesson.features[rows], self._moves(lesson.stage)[rows])

    def _moves(self, stage: Stage) -> Array:
        return forward_moves(stage.bars[self._symbol], self.horizon)

    def _validate(self, stage: Stage, runtime: Runtime) -> dict[str, Any]:
        """Trade the held-out bars, which is where the rule's threshold is chosen."""
        thresholds, tried = [self.threshold], {}
        if self.threshold is None and self._uses_threshold():
            self._outputs(stage, runtime)
            thresholds = [*thresholds_among(self._conviction())]
        for threshold in thresholds:
            self._card.learned["threshold"] = threshold
            tried[threshold] = measure(self._trade({self._symbol: self}, stage, runtime), stage)
        best = most_profitable(tried)
        return {"threshold": best, "validation": self._validation_figures(stage, tried[best], len(tried))}

    def _conviction(self) -> Array:
        """For each bar last read, the expected move in round trips. NaN if the model forecasts no size."""
        assert self._seen
        stage, rows, outputs = self._seen
        expected = getattr(self.forecast(outputs), "expected", None)
        moves = (
            np.abs(np.nan if expected is None else expected)
            * stage.bars[self._symbol]["close"].to_numpy()[rows]
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            return moves / stage.round_trip_costs(self._symbol)[rows]

    def _uses_threshold(self) -> bool:
        return type(self).decide is Forecaster.decide

    def _validation_figures(self, stage: Stage, metrics: Metrics, tried: int) -> dict[str, Any]:
        first, last = (
            time.isoformat() for time in pd.to_datetime(stage.market.time[[0, -1]], unit="us", utc=True)
        )
        return {
            "first_bar": first,
            "last_bar": last,
            "rules_tried": tried,
            **metrics,
            **self._forecast_metrics(),
        }

    def _outputs(self, stage: Stage, runtime: Runtime) -> tuple[Array, Array]:
        """The rows of the period that have a whole window, and the model's outputs for them."""
        if self._seen is None or self._seen[0].extent != stage.extent:  # other costs do not change them
            table = self._table(stage, runtime)
            rows = np.flatnonzero(table.whole & (micros(table.index) >= stage.start))
            if not len(rows):
                raise InputError(
                    f"test: no bar of {self._symbol} has the {self.window} bars of features that it needs."
                )
            self._seen = stage, rows, self._outputs_at(table, rows, runtime.progress)
        _, rows, outputs = self._seen
        self._seen = stage, rows, outputs
        return rows, outputs

    def _outputs_at(self, table: Table, rows: Array, progress: Progress) -> Array:
        if table.names != self._card.features:
            raise InputError(
                f"The model was trained on the features {self._card.features}, not {table.names}."
            )
        skipped = max(rows[0] - self.window + 1, 0)
        self._scaled = self._card.scaler(table.values[skipped:]), rows - skipped
        return self._predict(*self._scaled, progress)

    def _instructions(self, stage: Stage, symbol: str, runtime: Runtime) -> Array:
        rows, known = self._outputs(stage, runtime)
        outputs = np.full((len(stage.bars[symbol]), known.shape[1]), np.nan)
        outputs[rows], self._round_trip = known, stage.round_trip_costs(symbol)
        instructions = checked_decisions(self, outputs, stage, symbol, runtime)
        wanted = int(np.count_nonzero(instructions["lots"]))
        self._wishes = {"wanted": wanted}
        if self._uses_threshold():
            passed = max(int(np.count_nonzero(self._conviction() > self._entry_threshold())), wanted)
            self._wishes |= {"threshold": len(rows) - passed, "too_small": passed - wanted}
        return instructions

    def _forecasts(self) -> bool:
        """Whether the outputs are known to say something about the direction."""
        cls = type(self)
        return (
            cls.labels is Forecaster.labels
            or cls.forecast is not Forecaster.forecast
            or cls.decide is Forecaster.decide
        )

    def _baseline(self) -> Array:
        """The baseline's scores for the bars last read."""
        features, rows = self._scaled
        return baseline_scores(self._card.learned.get("baseline"), features[rows])

    def _scores(self) -> dict[str, Any]:
        cls = type(self)
        of_returns = cls.labels is Forecaster.labels or cls.forecast is not Forecaster.forecast
        if self._seen is None or not self._forecasts():
            return {"forecasts": {}}  # its outputs could mean anything
        stage, rows, outputs = self._seen
        forecast = self.forecast(outputs)
        sized = of_returns and forecast.expected is not None
        bars = stage.bars[self._symbol]
        scores = score_forecasts(forecast, self._baseline(), bars, rows, self.horizon, sized)
        if of_returns and not np.isnan(conviction := self._conviction()).all():
            scores["forecasts"]["beat_cost"] = float(np.mean(conviction > 1))
        return scores

    def _predictions(self) -> pd.DataFrame | None:
        if self._seen is None:
            return None
        stage, rows, outputs = self._seen
        columns = {
            "time": stage.bars[self._symbol].index[rows],
            "symbol": self._symbol,
            "score": self.forecast(outputs).lean if self._forecasts() else np.nan,
            "move": self._moves(stage)[rows],
            "baseline": self._baseline(),
        }
        return pd.DataFrame(columns | {f"output_{number}": column for number, column in enumerate(outputs.T)})

    def _diagnostics(self) -> dict[str, Any]:
        if self._seen is None or self._wishes is None:
            return self._scores()
        stage, rows, _ = self._seen
        bars = len(stage.bars[self._symbol]) - stage.first_row(self._symbol)
        return self._scores() | {"wishes": {"bars": bars, "no_features": bars - len(rows), **self._wishes}}

    def _forecast_metrics(self) -> Metrics:
        figures = {"direction_accuracy": None} | self._scores()["forecasts"]
        return {name: figures[name] for name in _HEADLINES if name in figures}
