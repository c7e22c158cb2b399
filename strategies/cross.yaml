strategy: cross.py:Cross
params: {fast: 20, slow: 60, stop: 100}
data: {symbols: [EURUSD], timeframe: M1, stand_in: SYNTH, synth: {edge: 0.1}}
test: {start: 2025-01-01, end: 2025-03-01}
sweep: # for the `sweep` and `walk-forward` commands
  grid: {fast: {low: 10, high: 50, step: 10}, slow: [60, 120, 240, 480], stop: [100, 200, 400]}
