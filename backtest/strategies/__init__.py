"""The built-in strategies, as thin adapters."""

# Named, not imported, so that a rule strategy never loads torch.
BUILT_IN = {
    "amct": "backtest.strategies.amct:Amct",
    "duet": "backtest.strategies.duet:Duet",
    "duet-forecast": "backtest.strategies.duet_forecast:DuetForecast",
    "pva": "backtest.strategies.pva.strategy:Pva",
    "recurrent": "backtest.strategies.recurrent:Recurrent",
    "replay": "backtest.strategies.replay:Replay",
    "stockformer": "backtest.strategies.stockformer.strategy:Stockformer",
    "stockformer-panel": "backtest.strategies.stockformer.strategy:StockformerPanel",
}
