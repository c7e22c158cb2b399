# A model's own defaults are its document's full sizes, so those presets are empty.
duet:
  article: {}
  full: {}
  small: {experts: 4, top_experts: 2, heads: 2, key_width: 32, hidden: 64, risk_key_width: 16, learning_rate: 0.001}
pva:
  full: {}
  small:
    {d_model: 32, n_heads: 2, n_layers: 2, d_ff: 128, epochs: 5, epoch_size: 16000, validation_size: 4000,
     learning_rate: 0.001, patience: 2}
stockformer:
  full: {}
  small: {width: 16, epochs: 5, epoch_size: 16000, validation_size: 4000, batch_size: 64, patience: 2}
stockformer-panel:
  full: {}
  small: {width: 16, epochs: 10, patience: 3}
