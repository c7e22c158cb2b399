"""A trained strategy as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from backtest.broker.statement import Line
from backtest.errors import InputError
from backtest.learning.neural.model import TorchModel
from backtest.learning.neural.stepping import Statement, StepRule
from backtest.learning.samples import LIMIT, Scaler

OPSET, _IR_VERSION = 18, 8  # old enough for the runtime inside MetaTrader 5


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Any], parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def model_graph(members: Sequence[TorchModel], scaler: Scaler, shape: tuple[int, ...]) -> bytes:
    """From one window of unscaled features, in double precision as the backtest scales them, to the outputs."""
    mean, deviation = (
        torch.tensor(values, dtype=torch.float64) for values in (scaler.mean, scaler.deviation)
    )
    deviation[deviation == 0] = torch.inf

    def outputs(window: Tensor) -> Tensor:
        scaled = ((window - mean) / deviation).float()
        inputs = (
            window.float()
            if members[0].is_given
            else torch.where(scaled.isnan(), 0, scaled.clamp(-LIMIT, LIMIT))
        )
        each = [member.forward(inputs) * member.scale for member in members]
        return each[0] if len(each) == 1 else torch.stack(each).mean(0)

    window = mean.expand(1, members[0].window, *shape).clone()
    parts = [module for member in members for module in member.modules()]
    return export_graph(_Function(outputs, parts), {"window": window}, ["outputs"])


def step_graph(model: TorchModel, rule: StepRule, inputs: int) -> bytes:
    def step(inputs: Tensor, account: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        decision, after = rule.act(inputs, Statement.of(account), state[: rule.state_size])
        # An output may not be an input itself.
        return decision.flatten(), (after if rule.state_size else state) + 0

    sizes = {"inputs": inputs, "account": len(Line), "state": max(rule.state_size, 1)}
    examples = {name: torch.linspace(0.5, 1, size) for name, size in sizes.items()}
    return export_graph(_Function(step, model.modules()), examples, ["decision", "next_state"])


def export_graph(module: nn.Module, inputs: Mapping[str, Tensor], outputs: list[str]) -> bytes:
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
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
    _give_norms_a_bias(graph.graph)
    return graph.SerializeToString()


def _give_norms_a_bias(graph: onnx.GraphProto) -> None:
    """The bias is optional, but without one ONNX Runtime 1.14 to 1.18 aborts as it loads the graph."""
    types = {one.name: one.type.tensor_type for one in graph.value_info}
    layouts = {
        name: ([size.dim_value for size in one.shape.dim], one.elem_type) for name, one in types.items()
    }
    layouts |= {one.name: (list(one.dims), one.data_type) for one in graph.initializer}
    for number, node in enumerate(graph.node):
        if node.op_type == "LayerNormalization" and not any(node.input[2:]):
            shape, kind = layouts[node.input[1]]
            zeros = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind))
            graph.initializer.append(onnx.numpy_helper.from_array(zeros, name := f"zero_bias_{number}"))
            del node.input[2:]
            node.input.append(name)


def describe_graph(session: onnxruntime.InferenceSession) -> dict[str, Any]:
    ends = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    return {
        side: [{"name": one.name, "type": one.type, "shape": one.shape} for one in some]
        for side, some in ends.items()
    }
