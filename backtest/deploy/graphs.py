"""A trained strategy as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn

from backtest.broker.statement import Line
from backtest.errors import InputError
from backtest.learning.closed_loop import Statement
from backtest.learning.neural import NeuralStrategy
from backtest.learning.samples import LIMIT

OPSET, _IR_VERSION = 18, 8  # old enough for the runtime inside MetaTrader 5


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any], parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def model_graph(model: NeuralStrategy, shape: tuple[int, ...]) -> bytes:
    """From one window of unscaled features, in double precision as the backtest scales them, to the outputs."""
    scaler, scale = model._card.scaler, model._card.learned.get("label_scale", 1.0)
    mean, deviation = (
        torch.tensor(values, dtype=torch.float64) for values in (scaler.mean, scaler.deviation)
    )
    deviation[deviation == 0] = torch.inf

    def outputs(window: Tensor) -> Tensor:
        scaled = ((window - mean) / deviation).float()
        return model._forward(torch.where(scaled.isnan(), 0, scaled.clamp(-LIMIT, LIMIT))) * scale

    window = mean.expand(1, model.window, *shape).clone()
    return _export(_Function(outputs, model._modules()), {"window": window}, ["outputs"])


def step_graph(model: NeuralStrategy, inputs: int) -> bytes:
    def step(inputs: Tensor, account: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        decision, state = model._step(inputs, Statement.of(account), state)
        return decision.flatten(), state + 0  # an output may not be an input itself

    sizes = {"inputs": inputs, "account": len(Line), "state": max(model._step_state_size(), 1)}
    examples = {name: torch.linspace(0.5, 1, size) for name, size in sizes.items()}
    return _export(_Function(step, model._modules()), examples, ["decision", "next_state"])


def _export(module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs}
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(), tuple(inputs.values()), opset_version=OPSET, verbose=False, **names
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"This network cannot be exported to ONNX: {cause}") from None
    assert program
    graph = program.model_proto
    graph.ir_version = _IR_VERSION
    for node in graph.graph.node:
        del node.metadata_props[:]  # they hold the paths of source files
    return graph.SerializeToString()


def open_graph(graph: bytes) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def describe_graph(session: onnxruntime.InferenceSession) -> dict[str, Any]:
    ends = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    return {
        side: [{"name": one.name, "type": one.type, "shape": one.shape} for one in some]
        for side, some in ends.items()
    }
