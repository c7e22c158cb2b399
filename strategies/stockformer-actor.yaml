# The articles' Stockformer, with an actor and a critic that learn from profit. `preset: full` has their sizes.
strategy: stockformer-actor
params: {preset: small}
data: {symbols: [EURUSD], timeframe: M1, stand_in: SYNTH, synth: {edge: 0.1}}
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
