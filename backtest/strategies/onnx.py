"""An ONNX model from elsewhere, or one that `export` wrote."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import loky
import numpy as np
import pandas as pd

from backtest.data.clock import timeframe_length
from backtest.data.synth import simulate_bars
from backtest.engine.columns import as_columns
from backtest.engine.runtime import Progress
from backtest.engine.strategy import enter, has_own, own_copy, scope_of
from backtest.errors import InputError, require_extra
from backtest.folders import safe_name
from backtest.jit import Array
from backtest.learning.calibration import Calibration
from backtest.learning.forecaster import Forecaster, Rule, TrainedModel
from backtest.learning.hooks import changed_params
from backtest.learning.labels import as_utc
from backtest.learning.model import GivenModel, Model, ModelSpec
from backtest.learning.pipeline import features_of
from backtest.learning.samples import in_batches
from backtest.learning.signal_rule import OF_DEFAULT_RULE, TRADED_WITH, GivenForecaster
from backtest.metrics.forecasts import Forecast
from backtest.strategies import BUILT_IN, built_in

_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


class OnnxStrategy(GivenForecaster):
    """The graph gets one window of unscaled features at a time, and its first output of floats is the model's."""

    file: Path  # the graph, or the folder of an export

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        require_extra("export", "onnxruntime")
        if export := _description(_graph_file(self.file, None)):
            names = export["params"].keys() & {"window", *TRADED_WITH}
            self.adopt({name: export["params"][name] for name in names}, params)
            ends = [as_utc(self.trained_until), as_utc(export["params"].get("trained_until"))]
            if export["trained_on"]:  # even a frozen network's threshold was chosen on these bars
                ends.append(as_utc(export["trained_on"]["last_bar"]) + timedelta(seconds=1))
            self.trained_until = max(filter(None, ends))
        elif not self.trained_until:
            raise InputError(
                "params.trained_until: say until when the model was trained, such as 2025-01-01."
            )
        else:
            match _session(_graph_file(self.file, None)).get_inputs()[0].shape:
                case _, int(window), _:
                    self.adopt({"window": window}, params)
                case _, int(size):
                    self.adopt({"window": max(size // (self._feature_count() or size), 1)}, params)

    def _feature_count(self) -> int | None:
        """None if its features cannot be made from plain bars of one symbol."""
        bars = simulate_bars(end="2024-01-02")
        with suppress(Exception):
            return len(as_columns(own_copy(self).features(bars), bars, "features"))
        return None

    def features(self, bars: pd.DataFrame) -> Any:
        if not (origin := _built_in_origin(_description(_graph_file(self.file, None)))):
            return super().features(bars)
        scope = scope_of(self)
        return enter(origin, scope.stage, scope.symbol, scope.probe).features(bars)

    def make_model(self, spec: ModelSpec) -> Model:
        export, scope = self._export(), scope_of(self)
        lacking = [hook for hook in export.get("hooks", ()) if not has_own(self, hook)]
        if export and not lacking:  # exports of release 0.1.0 list no hooks
            names = features_of(own_copy(self), scope.stage, scope.symbol, check=False).names
            lacking += ["features"] * (names != export["features"])
        if lacking:
            raise InputError(
                f"{export['strategy']} had its own `{lacking[0]}`, which an export does not hold. "
                "Define it in a subclass of backtest.OnnxStrategy."
            )
        if export and timeframe_length(export["timeframe"]) != scope.stage.timeframe:
            raise InputError(
                f"{self.file} was trained on {export['timeframe']} bars. Set `data.timeframe` to that."
            )
        return OnnxModel(_graph_file(self.file, scope.symbol), self.window, spec, export)

    def make_rule(self, trained: TrainedModel) -> Rule:
        if "step.onnx" in (export := self._export()).get("graphs", ()):
            from backtest.strategies.onnx_steps import OnnxStepRule  # it needs torch

            idle = ["`decide`"] * has_own(self, "decide")
            idle += [f"params.{name}" for name in changed_params(self, set(OF_DEFAULT_RULE) - {"lots"})]
            if idle:
                raise InputError(f"{min(idle)} would have no effect, since {self.file} holds its own rule.")
            return OnnxStepRule(
                self, trained, _graph_file(self.file, self.symbol).with_name("step.onnx"), export
            )
        if self.threshold is None and export:
            self.adopt_threshold(export["rule"].get("threshold"))
        return super().make_rule(trained)

    def _export(self) -> dict[str, Any]:
        return _description(_graph_file(self.file, scope_of(self).symbol))


def _graph_file(path: Path, symbol: str | None) -> Path:
    """An export of several symbols has a folder for each."""
    places = [
        path,
        path / "model.onnx",
        *sorted(path.glob(f"{safe_name(symbol) if symbol else '*'}/model.onnx")),
    ]
    if not (found := next((place for place in places if place.is_file()), None)):
        raise InputError(f"params.file: there is no ONNX model{f' for {symbol}' * bool(symbol)} at {path}.")
    return found


def _session(graph: Path) -> Any:
    from backtest.learning.onnx_runtime import open_graph

    try:
        return open_graph(str(graph))
    except Exception as error:  # the runtime's errors share no base
        raise InputError(f"{graph} is no ONNX model that can be run: {error}") from None


def _digest(graph: Path) -> str:
    """With the files beside it that it names: torch keeps the weights in one."""
    content = graph.read_bytes()
    named = [
        one for one in sorted(graph.parent.iterdir()) if os.fsencode(one.name) in content and one.is_file()
    ]
    return hashlib.sha256(b"".join([content, *map(Path.read_bytes, named)])).hexdigest()


def _description(graph: Path) -> dict[str, Any]:
    """The model.json of an export. Empty for a graph from elsewhere."""
    try:
        export = json.loads(graph.with_name("model.json").read_bytes())
        ours = graph.name == "model.onnx" and {"package", "graphs", "trained_on"} <= export.keys()
    except (OSError, ValueError, AttributeError):
        return {}
    if ours and len(export["symbols"]) > 1:
        raise InputError(f"{graph} ranks a panel of symbols, and `strategy: onnx` trades each by itself.")
    return export if ours else {}


def _built_in_origin(export: dict[str, Any]) -> Forecaster | None:
    """The built-in strategy that was exported, which knows its features and what its outputs mean."""
    names = [name for name, home in BUILT_IN.items() if home.endswith(f":{export.get('strategy')}")]
    if not names or export.get("hooks") is not None:
        return None
    params = export["params"] | {"preset": "full"}  # the others say all that a preset did
    return built_in(names[0])(**params)


class OnnxModel(GivenModel):
    def __init__(self, file: Path, window: int, spec: ModelSpec, export: dict[str, Any]) -> None:
        self._file, self._window, self._rule = file, window, export.get("rule", {})
        session, self.source = _session(file), _digest(file)
        given, *others = session.get_inputs()
        self._input, self._type = given.name, _TYPES.get(given.type, np.float32)
        self._output = [one.name for one in session.get_outputs() if one.type in _TYPES][:1]
        if not self._output:
            raise InputError(
                f"{file} has no output that is a tensor of floats. In skl2onnx, turn `zipmap` off."
            )
        self._shape = (1, window, *spec.shape) if len(given.shape) == 3 else (1, window * spec.shape[0])
        fits = all(
            not isinstance(size, int) or size == ours
            for size, ours in zip(given.shape, self._shape, strict=False)
        )
        if others or len(given.shape) not in (2, 3) or not fits:
            raise InputError(
                f"{file} takes {[one.shape for one in (given, *others)]}, and a window of these features is "
                f"{list(self._shape)}. Set `window`, or define `features` in a subclass of backtest.OnnxStrategy."
            )
        origin = _built_in_origin(export)
        self._reader = origin.make_model(spec._replace(device="cpu")) if origin else None
        if self._reader and "unit" in self._rule:  # Stockformer's
            vars(self._reader)["unit"] = self._rule["unit"]

    def predict(self, features: Array, rows: Array, progress: Progress) -> Array:
        """One window at a time, so that no graph can mix a later one in."""
        session, values = _session(self._file), features.astype(self._type)

        def run(some: Array) -> Array:
            windows = (values[row - self._window + 1 : row + 1].reshape(self._shape) for row in some)
            try:
                return np.array([np.ravel(session.run(self._output, {self._input: one})) for one in windows])
            except Exception as error:  # a size that the graph leaves open may still not fit
                raise InputError(f"{self._file} fails on a window of {list(self._shape)}: {error}") from None

        outputs = []
        with (
            ThreadPoolExecutor(loky.cpu_count()) as pool,
            progress.task("Reading the market", len(rows)) as advance,
        ):
            for batch in pool.map(run, in_batches(rows, 256)):
                outputs.append(batch)
                advance(len(batch))
        return np.concatenate(outputs)

    def forecast(self, outputs: Array) -> Forecast:
        forecast = self._reader.forecast(outputs) if self._reader else super().forecast(outputs)
        scaled = forecast.scaled(self._rule.get("return_scale", 1.0))
        return Calibration(**self._rule.get("calibration", {}))(scaled)
