"""Write a trained model as ONNX files, after checking that they make the same trades."""

import json
from collections import Counter
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from backtest.api.job import Job
from backtest.api.periods import Span
from backtest.api.run import Backtest
from backtest.broker.ledger import Ledger
from backtest.broker.statement import Line
from backtest.data.clock import micros, timeframe_name
from backtest.data.sources import Dataset
from backtest.deploy.graphs import OPSET, describe_graph, model_graph, open_graph, step_graph
from backtest.engine.runtime import Runtime
from backtest.engine.stage import Stage
from backtest.engine.strategy import Strategy, params_of
from backtest.errors import InputError
from backtest.folders import draft_folder, publish, safe_name
from backtest.jit import Array
from backtest.learning.closed_loop import Player, Statement, Stepper, trade_in_steps
from backtest.learning.fingerprint import as_stored
from backtest.learning.neural import NeuralStrategy
from backtest.learning.panel import PanelStrategy
from backtest.version import __version__

FORMAT = 1
_CHECKED_BARS, _REFERENCE_BARS, _WARM_UP = 5000, 500, 1000
_AGREEMENT = 0.95  # of trades. Rounding can move a stop by a point, or tip a forecast over its threshold
_ROUNDING = 1e-3  # of the largest output, which is itself near zero where the signal is weak
_SAME_TRADE = ["symbol", "side", "lots", "entry_time", "exit_time", "exit_reason"]


def export_models(job: Job, strategy: Strategy, dataset: Dataset, out: Path) -> dict[Path, dict[str, Any]]:
    """Trains if needed. Returns each folder with its check; several symbols get a subfolder each."""
    if not isinstance(strategy, NeuralStrategy):
        raise InputError(f"Only a NeuralStrategy can be exported, and {type(strategy).__name__} is not one.")
    if out.is_file() or (out.exists() and any(out.iterdir())):
        raise InputError(f"{out} is not empty. Name a new folder with --out.")
    backtest, checks = Backtest(job, strategy, dataset), {}
    copies = backtest.fit(strategy).copies
    with draft_folder(out.parent) as draft:
        for name, model in copies.items():
            place = Path(safe_name(name) if len(copies) > 1 else "")
            (draft / place).mkdir(exist_ok=True)
            assert isinstance(model, NeuralStrategy)
            checks[out / place] = _export(
                model._portable(), _checked_stage(backtest, model), backtest.runtime, draft / place
            )
        if out.exists():
            out.rmdir()
        if not publish(draft, out):
            raise InputError(f"Another export took {out} meanwhile.")
    return checks


def _checked_stage(backtest: Backtest, model: NeuralStrategy) -> Stage:
    """The first part of the test period."""
    testing = backtest.testing
    symbols = model._traded(testing)
    times = micros(testing.bars[symbols[0]].index)[testing.first_row(symbols[0]) :]
    end = times[_CHECKED_BARS] if len(times) > _CHECKED_BARS else testing.market.time[-1] + 1
    return Stage(
        Span(0, int(end)).with_warm_up().cut(testing.finest),
        symbols,
        testing.start,
        testing.timeframe,
        testing.terms,
    )


def _export(model: NeuralStrategy, stage: Stage, runtime: Runtime, folder: Path) -> dict[str, Any]:
    runtime.progress.note(f"Exporting {type(model).__name__} for {model._symbol}")
    model._enter(stage)
    expected, (rows, outputs) = (
        model._trade({model._symbol: model}, stage, runtime),
        model._outputs(stage, runtime),
    )
    table = model._table(stage, replace(runtime, check=False))
    graphs = {"model.onnx": model_graph(model, table.values.shape[1:])}
    session = open_graph(graphs["model.onnx"])
    windows = (table.values[None, row - model.window + 1 : row + 1] for row in rows)
    exported = np.concatenate([session.run(None, {"window": window})[0] for window in windows])
    twin, columns = copy(model), _numbered("output", exported)
    twin._seen = stage, rows, exported
    if model._steps():
        extras, resets = model._step_inputs(stage, rows)
        inputs = np.column_stack([exported, extras])
        graphs["step.onnx"] = step_graph(model, inputs.shape[1])
        found, steps = _trade_graph(
            graphs["step.onnx"], stage, inputs, stage.fill_bars(model._symbol, rows), resets
        )
        columns |= _numbered("extra", extras) | {"reset": resets} | _numbered("decision", steps.decisions)
        columns |= {line.name.lower(): steps.statements[:, line] for line in Line}
    else:
        found = twin._trade({model._symbol: twin}, stage, runtime)
    check = _compare(expected, found, outputs, exported)
    for name, graph in graphs.items():
        (folder / name).write_bytes(graph)
    description = _describe(
        model, stage, {name: describe_graph(open_graph(graph)) for name, graph in graphs.items()}
    )
    (folder / "model.json").write_text(
        json.dumps(as_stored(description | {"check": check}), indent=2), "utf-8"
    )
    reference = pd.DataFrame(columns, table.index[rows]).head(_REFERENCE_BARS)
    shown = slice(table.index[max(rows[0] - model.window - _WARM_UP, 0)], reference.index[-1])
    features = table.values.reshape(len(table.index), -1)
    names = (
        table.names
        if table.values.ndim == 2
        else [f"{one}.{name}" for one in _symbols(model) for name in table.names]
    )
    tables = {
        "bars": pd.concat({symbol: bars.loc[shown] for symbol, bars in stage.bars.items()}, names=["symbol"]),
        "features": pd.DataFrame(features, table.index, names).loc[shown],
        "outputs": reference,
        "orders": found.orders[found.orders["time"] <= reference.index[-1]].set_index("time"),
    }
    for name, frame in tables.items():
        frame.to_csv(folder / f"reference_{name}.csv")
    return check


def _symbols(model: NeuralStrategy) -> list[str]:
    return model._symbols if isinstance(model, PanelStrategy) else [model._symbol]


def _numbered(name: str, values: Array) -> dict[str, Array]:
    return {f"{name}_{number}": column for number, column in enumerate(values.T)}


def _trade_graph(graph: bytes, stage: Stage, inputs: Array, bars: Array, resets: Array) -> tuple[Ledger, Any]:
    session = open_graph(graph)

    def step(inputs: Tensor, account: Statement, state: Tensor) -> tuple[Tensor, Tensor]:
        given = {"inputs": inputs.numpy(), "account": np.array(account, np.float32), "state": state.numpy()}
        decision, after = session.run(None, {one.name: given[one.name] for one in session.get_inputs()})
        return torch.from_numpy(decision), torch.from_numpy(after)

    stepper = Stepper(step, inputs.shape[1], session.get_outputs()[1].shape[0], recorded=False)
    player = Player(stepper, 0, inputs, bars, resets)
    return trade_in_steps(stage, [player]), player.steps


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


def _describe(model: NeuralStrategy, stage: Stage, graphs: dict[str, Any]) -> dict[str, Any]:
    learned = model._card.learned
    if "rule" in learned:  # a named model may have been trained with other lots
        learned = learned | {"rule": learned["rule"] | {"max_lots": model.lots}}
    return {
        "format": FORMAT,
        "package": __version__,
        "strategy": type(model).__name__,
        "symbols": _symbols(model),
        "timeframe": timeframe_name(stage.timeframe),
        "trained_on": model._card.settings["train"],
        "params": params_of(model),
        "rule": {name: learned[name] for name in ("rule", "threshold") if name in learned}
        | model._card.constants,
        "opset": OPSET,
        "graphs": graphs,
        "window": "Unscaled features, oldest bar first, ending at the bar that just closed.",
        "features": model._card.features,
        **model._meanings(),
    }
