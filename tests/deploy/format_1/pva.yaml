strategy: pva
params: {preset: small, window: 16, d_model: 8, n_heads: 2, d_ff: 16, n_layers: 1,
  epochs: 2, n_estimators: 8, max_depth: 2, tree_learning_rate: 0.5}
train: {end: '2024-03-08'}
costs: {spread: 2, slippage: 0}
test: {start: '2024-03-08 04:00'}
data:
  symbols: [SYNTH]
  path: SYNTH.parquet
