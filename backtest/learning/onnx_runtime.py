"""Run ONNX graphs."""

from typing import Any

import onnxruntime

from backtest.engine.steps import Policy
from backtest.jit import Array


def open_graph(graph: bytes | str) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def graph_policy(graph: bytes) -> Policy:
    """Of a step.onnx."""
    session = open_graph(graph)

    def step(inputs: Array, account: Array, state: Array) -> Any:
        given = {"inputs": inputs, "account": account, "state": state}
        return session.run(
            None, {one.name: given[one.name].astype("float32") for one in session.get_inputs()}
        )

    decision, state = session.get_outputs()
    return Policy(step, state.shape[0], decision.shape[0])
