"""Write a trained model as ONNX files, after checking that they make the same trades."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from backtest.api.csv_file import write_csv
from backtest.api.job import Job
from backtest.api.periods import Span
from backtest.api.run import Backtest
from backtest.broker.ledger import Ledger
from backtest.broker.statement import Line
from backtest.data.clock import micros, timeframe_name
from backtest.data.sources import Dataset
from backtest.deploy.onnx_graphs import (
    OPSET,
    describe_graph,
    model_graph,
    step_graph,
)
from backtest.engine.drive import Decisions, drive
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError
from backtest.folders import check_writable, draft_folder, publish, safe_name
from backtest.jit import Array
from backtest.learning.ensemble import Ensemble
from backtest.learning.features import candle_features
from backtest.learning.forecaster import Predictions
from backtest.learning.neural.model import TorchForecaster, TorchModel
from backtest.learning.neural.stepping import StepRule
from backtest.learning.onnx_runtime import graph_policy, open_graph
from backtest.learning.pipeline import Pipeline
from backtest.learning.signal_rule import SignalRule
from backtest.learning.storage.fingerprint import as_stored
from backtest.learning.trader import ModelTrader
from backtest.metrics.forecasts import Forecast
from backtest.version import __version__

FORMAT = 1
_CHECKED_BARS, _REFERENCE_BARS, _WARM_UP = 5000, 500, 1000
_AGREEMENT = 0.95  # of trades. Rounding can move a stop by a point, or tip a forecast over its threshold
_ROUNDING = 1e-3  # of the largest output, which is itself near zero where the signal is weak
_SAME_TRADE = ["symbol", "side", "lots", "entry_time", "exit_time", "exit_reason"]
_VOLUME = (
    "That of the bars' source, summed over each bar. In MetaTrader's exports it is `tick_volume`, a count of "
    "ticks, and never `real_volume`. If yours is far from the median, the features differ from those it learned."
)


def export_models(job: Job, strategy: Strategy, dataset: Dataset, out: Path) -> dict[Path, dict[str, Any]]:
    """Trains if needed. Returns each folder with its check; several symbols get a subfolder each."""
    if not isinstance(strategy, TorchForecaster):
        raise InputError(f"Only a NeuralStrategy can be exported, and {type(strategy).__name__} is not one.")
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not empty. Name a new folder with --out.")
    check_writable(out.parent)
    backtest, checks = Backtest(job, strategy, dataset), {}
    context = [symbol for symbol in dataset.bars if symbol not in dataset.traded]
    traders = backtest.fit(strategy).models
    with draft_folder(out.parent) as draft:
        for name, trader in traders.items():
            place = Path(safe_name(name) if len(traders) > 1 else "")
            (draft / place).mkdir(exist_ok=True)
            stage = _checked_stage(backtest.testing, trader.pipeline.traded(backtest.testing))
            checks[out / place] = _export(trader, stage, context, backtest.runtime, draft / place)
        if out.exists():
            out.rmdir()
        if not publish(draft, out):
            raise InputError(f"Another export took {out} meanwhile.")
    return checks


def _checked_stage(testing: Stage, symbols: list[str]) -> Stage:
    """The first part of the test period."""
    times = micros(testing.bars[symbols[0]].index)[testing.first_row(symbols[0]) :]
    end = times[_CHECKED_BARS] if len(times) > _CHECKED_BARS else testing.market.time[-1] + 1
    finest = Span(0, int(end)).with_warm_up().cut(testing.finest)
    return Stage(finest, symbols, testing.start, testing.timeframe, testing.terms)


def _export(
    trader: ModelTrader, stage: Stage, context: list[str], runtime: Runtime, folder: Path
) -> dict[str, Any]:
    pipeline, whole = trader.pipeline, trader.trained.model
    members: list[Any] = [cast(TorchModel, member).portable() for member in whole.members]
    constants = dict(trader.trained.metadata.constants)
    scale = constants.pop("output_scale", 1.0)  # of a shared model. It becomes part of the graph
    for member in members:
        member.scale *= scale
    model, portable = members[0], whole.with_members(members) if isinstance(whole, Ensemble) else members[0]
    runtime.progress.note(f"Exporting {type(pipeline.strategy).__name__} for {pipeline.name}")
    metadata = replace(trader.trained.metadata, constants=constants)
    trader = ModelTrader(pipeline, replace(trader.trained, model=portable, metadata=metadata))
    predictions, rule = trader.predictions(stage, runtime), trader.rule
    decisions = rule.decisions(predictions, runtime)
    expected, features = drive([decisions], stage), predictions.features.values
    graphs = {"model.onnx": model_graph(members, trader.trained.metadata.scaler, features.shape[1:])}
    session = open_graph(graphs["model.onnx"])
    windows = (features[None, row - model.window + 1 : row + 1] for row in predictions.rows)
    outputs = np.concatenate([session.run(None, {"window": window})[0] for window in windows])
    exported, columns = predictions._replace(outputs=outputs), _numbered("output", outputs)
    if isinstance(rule, StepRule):
        extras, resets = rule.extras(stage, exported.rows)
        graphs["step.onnx"] = step_graph(model, rule, outputs.shape[1] + extras.shape[1])
        stepper = rule.stepper(exported, lambda _: graph_policy(graphs["step.onnx"]))
        found = drive([Decisions(deciders=[stepper])], stage)
        columns |= _numbered("extra", extras) | {"reset": resets} | _numbered("decision", stepper.decisions)
        columns |= {line.name.lower(): stepper.statements[:, line] for line in Line}
    else:
        found = drive([rule.decisions(exported, runtime)], stage)
    check = _compare(expected, found, predictions.outputs, outputs)
    for name, graph in graphs.items():
        (folder / name).write_bytes(graph)
    description = _describe(trader, model, stage, graphs) | {"context": context, "check": check}
    if not type(pipeline.strategy).__module__.startswith("backtest."):
        description["hooks"] = _python_needed(trader, predictions, decisions)
    (folder / "model.json").write_text(json.dumps(as_stored(description), indent=2), "utf-8")
    for name, table in _references(exported, pipeline, context, columns, found).items():
        write_csv(table.reset_index(), folder / f"reference_{name}.csv")
    return check


def _python_needed(trader: ModelTrader, predictions: Predictions, decisions: Decisions) -> list[str]:
    """The methods that give other results than `strategy: onnx` would by itself."""
    strategy, rule, (stage, features, _, outputs, _) = trader.pipeline.strategy, trader.rule, predictions
    candles = candle_features(stage.bars[stage.symbols[0]])
    same = {
        "features": features.names == list(candles)
        and np.array_equal(features.values, candles, equal_nan=True)
    }
    if isinstance(rule, SignalRule):
        scale = trader.trained.metadata.constants.get("return_scale", 1.0)
        plain, own = (
            trader.trained.calibration(Forecast(outputs[:, 0]).scaled(scale)),
            strategy.forecast(outputs),
        )
        sized_by_chance = getattr(strategy, "full_confidence", None) is not None
        same["forecast"] = not sized_by_chance and np.array_equal(own.expected, plain.expected)
        same["decide"] = rule.is_default(predictions, decisions)
    return [hook for hook in same if not same[hook]]


def _references(
    exported: Predictions, pipeline: Pipeline, context: list[str], columns: dict[str, Array], ledger: Ledger
) -> dict[str, pd.DataFrame]:
    index, names, values, _ = exported.features
    outputs = pd.DataFrame(columns, index[exported.rows]).head(_REFERENCE_BARS)
    shown = slice(index[max(exported.rows[0] - pipeline.strategy.window - _WARM_UP, 0)], outputs.index[-1])
    names = names if values.ndim == 2 else [f"{one}.{name}" for one in pipeline.symbols for name in names]
    stage = exported.stage
    bars = {name: own.loc[shown] for name, own in stage.bars.items()}
    for name in context:
        others, closed = stage.closed_bars(stage.symbols[0], micros(outputs.index), name, None)
        bars[name] = others.iloc[max(closed[0] - 1 - pipeline.strategy.window - _WARM_UP, 0) : closed[-1]]
    return {
        "bars": pd.concat(bars, names=["symbol"]),
        "features": pd.DataFrame(values.reshape(len(index), -1), index, names).loc[shown],
        "outputs": outputs,
        "orders": ledger.orders[ledger.orders["time"] <= outputs.index[-1]].set_index("time"),
    }


def _numbered(name: str, values: Array) -> dict[str, Array]:
    return {f"{name}_{number}": column for number, column in enumerate(values.T)}


def _compare(expected: Ledger, found: Ledger, outputs: Array, exported: Array) -> dict[str, Any]:
    ours, theirs = (
        Counter(ledger.trades[_SAME_TRADE].itertuples(index=False)) for ledger in (expected, found)
    )
    trades, same = max(ours.total(), theirs.total()), (ours & theirs).total()
    errors = np.abs(exported - outputs).max(1) / (np.abs(outputs).max() or 1)
    if same < _AGREEMENT * trades - 1 or not np.median(errors) < _ROUNDING:
        raise InputError(
            f"The exported model differs, so nothing was written: {same} of {trades} trades agree, and its outputs "
            f"are typically off by {np.median(errors):.1e} of their size. Does the network use random numbers?"
        )
    return {"bars": len(outputs), "trades": trades, "same_trades": same, "largest_error": float(errors.max())}


def _describe(
    trader: ModelTrader, model: TorchModel, stage: Stage, graphs: dict[str, bytes]
) -> dict[str, Any]:
    strategy, metadata, rule = trader.pipeline.strategy, trader.trained.metadata, trader.rule
    return {
        "format": FORMAT,
        "package": __version__,
        "strategy": type(strategy).__name__,
        "symbols": trader.pipeline.symbols,
        "timeframe": timeframe_name(stage.timeframe),
        "trained_on": metadata.settings.get("train"),
        "params": to_jsonable_python(params_of(strategy), fallback=repr),
        "rule": rule.settings() | metadata.constants,
        "opset": OPSET,
        "graphs": {name: describe_graph(open_graph(graph)) for name, graph in graphs.items()},
        "window": "Unscaled features, oldest bar first, ending at the bar that just closed.",
        "features": metadata.features,
        "times": "UTC, and a bar's time is its opening. Convert a server's times before computing features.",
        "volume": {
            "unit": _VOLUME,
            "median_of_a_bar": {
                name: float(bars["volume"].fillna(0).median()) for name, bars in stage.bars.items()
            },
        },
        "outputs": model.outputs_are,
        **(rule.meanings() if isinstance(rule, StepRule) else {}),
    }
