# DUET with its risk manager, at the article's sizes. The first run trains it, and later runs reuse the model.
strategy: duet
params: {preset: article}
data:
  symbols: [EURUSD]
  timeframe: M1
  stand_in: SYNTH # simulated bars, on a machine that has no real ones
  synth: {edge: 0.1} # with a trend planted in them, so that there is something to learn
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
account: {deposit: 10000, currency: USD, leverage: 100}
seed: 0
