"""The built-in strategies, as thin adapters."""

# Named, not imported, so that a rule strategy never loads torch.
BUILT_IN = {"duet": "backtest.strategies.duet:Duet", "replay": "backtest.strategies.replay:Replay"}
