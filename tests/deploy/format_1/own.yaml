strategy: own.py:Own
params: {epochs: 3}
train: {end: '2024-03-08'}
costs: {spread: 2, slippage: 0}
test: {start: '2024-03-08 04:00'}
data:
  symbols: [SYNTH]
  path: SYNTH.parquet
