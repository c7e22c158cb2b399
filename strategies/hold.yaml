strategy: hold.py:BuyAndHold
data: {symbols: [EURUSD], timeframe: M1, stand_in: SYNTH}
test: {start: 2025-01-01, end: 2025-03-01}
