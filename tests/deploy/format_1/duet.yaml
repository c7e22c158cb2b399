strategy: duet
params: {preset: small, window: 30, epochs: 2, epoch_size: 2000, validation_size: 128,
  sequence: 20, sequence_epochs: 1, sequence_epoch_size: 800, key_width: 4, hidden: 8,
  experts: 2, top_experts: 1, memory_depth: 3, account_views: 2, risk_key_width: 4,
  learning_rate: 0.005}
train: {end: '2024-03-08'}
costs: {spread: 2, slippage: 0}
test: {start: '2024-03-08 04:00'}
data:
  symbols: [SYNTH]
  path: SYNTH.parquet
