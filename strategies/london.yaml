strategy: london.py:London
params: {risk: 0.005}
data: {symbols: [EURUSD], timeframe: M15, stand_in: SYNTH, synth: {edge: 0.1}}
test: {start: 2025-01-01, end: 2026-01-01}
account: {deposit: 100000}
rules: {profit_target: 8%, min_days: 4, daily_loss: 5%, total_loss: 10%, timezone: Europe/Prague}
