# AMCT with an actor that sees its account. `preset: full` has the article's sizes.
strategy: amct
params: {preset: small}
data: {symbols: [EURUSD], timeframe: M1, stand_in: SYNTH, synth: {edge: 0.1}}
train: {start: 2024-01-01, end: 2025-01-01}
test: {start: 2025-01-01, end: 2025-03-01}
