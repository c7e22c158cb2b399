strategy: replay
params: {orders: orders.csv, timezone: UTC}
data: {symbols: [EURUSD], timeframe: M1, stand_in: SYNTH, synth: {edge: 0.1}}
test: {start: 2025-01-01, end: 2025-03-01}
