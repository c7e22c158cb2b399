"""The built-in strategies, as thin adapters."""

# Named, not imported, so that a rule strategy never loads torch.
BUILT_IN = {
    "duet": "backtest.strategies.duet:Duet",
    "pva": "backtest.strategies.pva:Pva",
    "replay": "backtest.strategies.replay:Replay",
    "stockformer": "backtest.strategies.stockformer:Stockformer",
    "stockformer-panel": "backtest.strategies.stockformer:StockformerPanel",
}
