format: 1
width: 4
stem: {kind: conv1d, rate: 4, channels: null}
layers:
- {block: cgmlp, layer_drop: 0.0, stochastic_depth: 0.0, expansion: 4.0, units: null, kernel: 31, merge_projection: false}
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
head: {kind: ctc, tokens: 26, outputs_per_frame: 1, decoder: null}
train: {}
