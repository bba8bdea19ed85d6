format: 1
width: 44
stem: {kind: conv1d, rate: 8, channels: 32}
layers:
- {block: parallel_concat, layer_drop: 0.0, stochastic_depth: 0.0, attention: relative, heads: 4, key_bias: true, expansion: 4.0, units: 180, kernel: 15, branch_dropout: 0.0}
- {block: parallel_concat, layer_drop: 0.0, stochastic_depth: 0.0, attention: relative, heads: 4, key_bias: true, expansion: 4.0, units: 180, kernel: 15, branch_dropout: 0.0}
frontend: {kind: log_mel, sample_rate: 16000, normalization: global, bins: 80, fft_samples: 512, window_samples: 400, hop_samples: 160, min_hz: 0.0, max_hz: null}
positions: {kind: none}
scale_input: true
input_norm: false
final_norm: true
norm_eps: 1.0e-12
mask_embedding: false
chunk_frames: null
left_context_frames: null
mode: full
head:
  kind: transducer
  tokens: 28
  outputs_per_frame: 2
  decoder: {width: 96, layers: 1, heads: 4, context: 2, ctc_weight: 0.3, tokens_per_second: 15.0}
train: {lr: 0.01}
