strategy: meta.py:Meta
params: {lookback: 24, barrier: 100, horizon: 48}
data: {symbols: [EURUSD], timeframe: M5, stand_in: SYNTH, synth: {edge: 0.1}}
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
