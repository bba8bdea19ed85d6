name: stored
seed: 0
plugins: []
data:
  format: null
  root: null
  channel: null
  columns: null
  train: [/srv/stored/train.jsonl]
  dev: null
  test:
    late: [/srv/stored/test.jsonl]
  allow_commands: false
  skip_bad_rows: false
  dev_fraction: 0.15
  split_seed: 0
  max_hours: null
  max_dev_hours: null
  min_seconds: null
  max_seconds: null
  normalize_text: true
  tokens:
    kind: characters
    size: null
    algorithm: null
    model: null
    symbols: []
  cache_dir: null
space:
  width: [8, 16]
  depth: [1]
  block: [cgmlp]
  kernel: [3]
  stem:
    kind: [conv1d]
  layers: {}
objectives: [cer, params]
audio_seconds: 10.0
rtf_device: auto
baselines: []
limits: {max_gflops: null, max_params: 5000.0, max_memory: null, max_rtf: null, max_latency_ms: null}
search:
  strategy: grid
  steer_by: auto
  trials: 2
  max_time: null
  early_stopping: null
  rungs: []
  warm_start: []
  include:
  - name: M d4 conv1d/4
    architecture:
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
      head: null
      train: {}
confirm: {seeds: 0, near_miss: 0.1, max_models: null}
train:
  epochs: 1
  head: ctc
  decoder: {width: 96, layers: 1, heads: 4, context: 2, ctc_weight: 0.3, tokens_per_second: 15.0}
  outputs_per_second: 25.0
  batch_seconds: 25.0
  precision: auto
  optimizer: muon
  lr: 0.005
  schedule: linear
  warmup: 0.1
  decay: 0.5
  weight_decay: 0.01
  max_grad_norm: 5.0
  dropout: 0.1
  branch_init_scale: 0.05
  stretch: 0.15
  warp: 0.0
  spec_augment: {frequency_masks: 0, frequency_share: 0.15, time_masks: 2, time_share: 0.04}
  segment_seconds: null
  speed_perturbation: [1.0]
  average_last: 1
  init: null
  teacher: null
  teacher_weight: 1.0
  trial: null
pretrain:
  audio: []
  max_seconds: 15.0
  epochs: 20
  lr: 0.002
  mask_share: 0.65
  mask_ms: 200.0
  negatives: 100
  groups: 2
  entries: 64
  code_width: 32
  target_width: 64
  temperature: 0.1
  diversity_weight: 0.1
resources: {device: auto, parallel: null, cpus_per_trial: null, gpus_per_trial: null, ray_address: null, checkpoint_every: 180.0, hang_timeout: 600.0, cuda_graphs: false}
