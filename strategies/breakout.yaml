strategy: breakout.py:Breakout
params: {lookback: 60}
data: {symbols: [EURUSD], timeframe: M5, stand_in: SYNTH}
test: {start: 2025-01-01, end: 2025-03-01}
