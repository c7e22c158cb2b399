"""The one pipeline from bars to orders for any model: features, labels, scaling, storage and the rule."""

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
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError
from backtest.jit import Array
from backtest.learning.baseline import baseline_scores, fit_baseline
from backtest.learning.checked import checked_decisions, checked_features
from backtest.learning.features import candle_features
from backtest.learning.fingerprint import as_stored, describe_training, first_difference, identify
from backtest.learning.labels import Labels, Split, forward_returns, label_ends, purged_split
from backtest.learning.presets import find_preset
from backtest.learning.samples import Scaler, Table, whole_runs
from backtest.learning.scores import Forecast, forward_moves, score_forecasts
from backtest.learning.store import (
    Card,
    Untrained,
    find_version,
    load_model,
    model_folder,
    refusal,
    save_model,
    versions_folder,
)
from backtest.learning.thresholds import most_profitable, thresholds_among
from backtest.learning.user_code import UserCode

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


class Forecaster(Strategy):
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

    rule_params: ClassVar[tuple[str, ...]] = ()  # your parameters that only `decide` reads
    _STORED = True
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
    _AFTER_TRAINING: ClassVar[tuple[str, ...]] = ()  # parameters that a stored model does not depend on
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
        threshold = self._card.learned.get("threshold") if self.threshold is None else self.threshold
        threshold = 1.0 if threshold is None else threshold  # a subclass's own `decide` may call this one
        with np.errstate(invalid="ignore"):
            entries = np.sign(move) * (np.abs(move) > threshold * self._round_trip[: len(bars)])
        stops = {"sl_points": self.sl_points, "tp_points": self.tp_points}
        return Signals(
            entries=entries, lots=self._size(forecast), max_bars=self.hold or self.horizon, **stops
        )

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

    def _build(self, shape: tuple[int, ...], runtime: Runtime) -> list[object]:
        """Make the untrained model for rows of features of this shape. Returns it, followed by its parts."""
        raise NotImplementedError

    def _learn(self, lesson: Lesson) -> dict[str, Any]:
        """Train the model. What is returned is stored with it."""
        raise NotImplementedError

    def _predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        """[rows, outputs], from the windows of scaled features that end at `rows`."""
        raise NotImplementedError

    def _files(self) -> dict[str, bytes]:
        """The trained model, or nothing if it cannot be stored without pickling."""
        raise NotImplementedError

    def _restore(self, files: Mapping[str, bytes]) -> None:
        """Raises ValueError if the files do not fit the model."""
        raise NotImplementedError

    def _measure(self, stage: Stage) -> dict[str, Any]:
        """Constants of the training period that `labels` or the model need."""
        return {}

    # The pipeline.

    _device: Any = "cpu"
    _seen: tuple[Stage, Array, Array] | None = None
    _wishes: dict[str, int] | None = None  # how many bars wanted a trade, and why others did not

    def _learns(self) -> bool:
        return True

    def _train(self, stage: Stage, symbol: str, runtime: Runtime) -> dict[str, Any]:
        super()._train(stage, symbol, runtime)
        table, self._constants = self._table(stage, runtime), self._measure(stage)
        known = np.isfinite(table.values).reshape(-1, len(table.names)).any(0)
        if not known.all() and len(table.index) > self.window:
            raise InputError(
                f"The feature '{table.names[known.argmin()]}' is NaN or infinite on every training bar."
            )
        labels, ends = self._targets(stage, table)
        split = purged_split(table.index, ends, table.whole, self.validation)
        parts = [self, *self._build(table.values.shape[1:], runtime)]
        samples = [np.array(table.names), table.values, labels, split.train]
        described = describe_training(stage, self._traded(stage), runtime.seed, samples, parts)
        settings = as_stored(self._identity(stage.timeframe) | described)
        folder = model_folder(runtime.models, settings)
        reused = folder.exists()
        if not reused and runtime.only_stored:
            raise Untrained(folder, settings)
        runtime.progress.note(f"{'Using' if reused else 'Training'} {folder} on {self._device}")
        if not reused:
            scaler = Scaler.fit(table.values[: split.boundary], np.isin(table.names, self._UNSCALED))
            lesson = Lesson(
                stage, scaler(table.values), labels, split, runtime.seed, runtime.progress, folder
            )
            self._card = Card(settings, table.names, scaler, self._constants, self._learn(lesson))
            self._card.learned["baseline"] = self._fit_baseline(lesson)
            held_out = stage.part(self._traded(stage), table.index[split.boundary])
            self._card.learned.update(self._validate(held_out, replace(runtime, check=False)))
            if not (files := self._files()):
                runtime.progress.note("This model cannot be stored without pickling, so each run trains it.")
                return {"folder": None, "reused": False, "device": str(self._device), **self._card.learned}
            save_model(folder, self._card, files)
            for checkpoint in folder.parent.glob(f".{folder.name}-*"):
                checkpoint.unlink(missing_ok=True)
        # Read back even when just trained, so that a first run and its repeats cannot differ.
        card, files = load_model(folder)
        if differing := [key for key in settings if card.settings.get(key) != settings[key]]:
            raise refusal(folder, f"it was trained with other {', '.join(differing)}")
        return self._adopt(folder, card, files) | {"reused": reused}

    def _version_period(self, symbol: str, runtime: Runtime) -> tuple[str, str]:
        folder = self._version_folder(symbol, runtime)
        if not (period := load_model(folder)[0].settings.get("train")):
            raise InputError(
                f"The model in {folder} was fitted on arrays, so a test could not avoid its dates."
            )
        return period["first_bar"], period["last_bar"]

    def _open_version(self, timeframe: int, runtime: Runtime) -> dict[str, Any]:
        folder = self._version_folder(self._symbol, runtime)
        card, files = load_model(folder)
        if difference := first_difference(card.settings, self._identity(timeframe), self._of_the_rule()):
            raise InputError(f"The model in {folder} was trained with {difference}.")
        self._constants = card.constants
        self._build((len(card.features),), runtime)
        runtime.progress.note(f"Using {folder} on {self._device}")
        return self._adopt(folder, card, files) | {"reused": True}

    def _version_folder(self, symbol: str, runtime: Runtime) -> Path:
        return find_version(
            versions_folder(runtime.models, type(self).__name__, symbol), str(runtime.version)
        )

    def _adopt(self, folder: Path, card: Card, files: Mapping[str, bytes]) -> dict[str, Any]:
        self._card, self._seen = card, None
        try:
            self._restore(files)
        except ValueError as error:
            raise refusal(folder, str(error)) from None
        return {"folder": str(folder), "device": str(self._device), **card.learned}

    def _identity(self, timeframe: int) -> dict[str, Any]:
        params = {name: value for name, value in params_of(self).items() if name not in self._AFTER_TRAINING}
        return identify(self, params, self._symbol, timeframe)

    @classmethod
    def _steps(cls) -> bool:
        """Whether it sees its account."""
        return False

    def _traded(self, stage: Stage) -> list[str]:
        return [self._symbol]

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
        self._wishes = {"wanted": wanted} | (
            {"threshold": len(rows) - wanted} if self._uses_threshold() else {}
        )
        return instructions

    def _of_the_rule(self) -> set[str]:
        """The parameters that a trained model can be given other values of: those that only `decide` reads."""
        own = (vars(cls).items() for cls in type(self).__mro__ if not cls.__module__.startswith("backtest."))
        methods = [
            member for members in own for name, member in members if name not in ("decide", "rule_params")
        ]
        return {*self.rule_params, *self._OF_THE_RULE} - UserCode(methods).names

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
