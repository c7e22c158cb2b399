strategy: amct
params: {preset: small, window: 12, epochs: 1, validation_size: 128, sequence: 20,
  sequence_epoch_size: 160, key_width: 4, hidden: 8, properties: 3}
train: {end: '2024-03-08'}
costs: {spread: 2, slippage: 0}
test: {start: '2024-03-08 04:00'}
data:
  symbols: [SYNTH]
  path: SYNTH.parquet
