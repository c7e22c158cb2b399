strategy: stockformer
params: {preset: small, window: 8, width: 4, layers: 1}
train: {end: '2024-03-08'}
costs: {spread: 2, slippage: 0}
test: {start: '2024-03-08 04:00'}
data:
  symbols: [SYNTH]
  path: SYNTH.parquet
