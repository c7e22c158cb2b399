strategy: breakout.py:Breakout
params: {lookback: 60}
data: {symbols: [EURUSD], timeframe: M5, stand_in: SYNTH, synth: {edge: 0.1}}
test: {start: 2025-01-01, end: 2025-03-01}
