"""The built-in strategies, as thin adapters."""

from importlib import import_module
from typing import Any

# Named, not imported, so that a rule strategy never loads torch.
BUILT_IN = {
    "amct": "backtest.strategies.amct:Amct",
    "chronos": "backtest.strategies.chronos:Chronos",
    "duet": "backtest.strategies.duet:Duet",
    "duet-forecast": "backtest.strategies.duet_forecast:DuetForecast",
    "onnx": "backtest.strategies.onnx:OnnxStrategy",
    "predictions": "backtest.strategies.predictions:Predictions",
    "pva": "backtest.strategies.pva.strategy:Pva",
    "recurrent": "backtest.strategies.recurrent:Recurrent",
    "replay": "backtest.strategies.replay:Replay",
    "stockformer": "backtest.strategies.stockformer.strategy:Stockformer",
    "stockformer-actor": "backtest.strategies.stockformer.actor:StockformerActor",
    "stockformer-panel": "backtest.strategies.stockformer.strategy:StockformerPanel",
}


def built_in(name: str) -> Any:
    module, _, cls = BUILT_IN[name].partition(":")
    return getattr(import_module(module), cls)
