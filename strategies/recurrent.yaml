# cell: lstm, gru, residual, grid, act, neural_gpu, extended_neural_gpu, ntm or pointer.
# Add `full_confidence: 0.6` to size each trade by the forecast distribution.
strategy: recurrent
params: {preset: small, cell: lstm, horizon: 12}
data: {symbols: [EURUSD], timeframe: M5, stand_in: SYNTH, synth: {edge: 0.1}}
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
