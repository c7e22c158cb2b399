strategy: ../nets/lstm.py:Lstm
params: {barrier: 150, horizon: 16}
data: {symbols: [EURUSD], timeframe: M15, stand_in: SYNTH, synth: {edge: 0.1}}
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
