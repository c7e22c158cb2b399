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
  small: {width: 16, epochs: 3, epoch_size: 24000, validation_size: 4000, batch_size: 64, learning_rate: 0.002, patience: 2}
stockformer-actor:
  full: {}
  small: {window: 12, taps: 8, filters: 8, layers: 1, heads: 2, key_width: 8, hidden: 32, learning_rate: 0.001}
stockformer-panel:
  full: {}
  small: {width: 16, epochs: 10, patience: 3}
amct:
  full: {}
  small:
    {window: 30, layers: 1, heads: 2, key_width: 8, properties: 10, hidden: 32, learning_rate: 0.001}
duet-forecast:
  full: {}
  small:
    {window: 48, width: 64, feed_forward: 64, router_width: 32, experts: 4, top_experts: 2, dropout: 0, head_dropout: 0,
     batch_size: 128, learning_rate: 0.002, epochs: 6, epoch_size: 48000, validation_size: 6000, patience: 2}
recurrent:
  full: {}
  small:
    {window: 16, hidden: 24, max_steps: 4, channels: 8, image_width: 2, layers: 1, batch_size: 128, learning_rate: 0.003,
     epochs: 4, epoch_size: 16000, validation_size: 4000, patience: 2}
