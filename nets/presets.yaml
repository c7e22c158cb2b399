# Your own presets: under a model, a name and the parameters that it changes from the full size.
# A run file picks one with `params: {preset: medium}`.
duet:
  medium: {experts: 8, top_experts: 2, key_width: 64, hidden: 128}
pva:
  medium: {d_model: 128, n_heads: 4, n_layers: 2, d_ff: 512, epochs: 10, patience: 3}
stockformer:
  medium: {width: 64, epochs: 10, batch_size: 64, patience: 3}
stockformer-panel:
  medium: {width: 64, epochs: 30, patience: 6}
amct:
  medium: {window: 60, layers: 2, properties: 30, hidden: 128, learning_rate: 0.001}
