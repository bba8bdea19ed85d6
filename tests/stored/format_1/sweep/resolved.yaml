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
    test: [/srv/stored/test.jsonl]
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
  width: [8]
  depth: [1]
  block: [parallel_weighted]
  branch_dropout: [0.5]
  kernel: [3, 5, 7]
  stem:
    kind: [conv1d]
  layers: {}
objectives: [wer, gflops]
audio_seconds: 10.0
baselines: []
limits: {max_gflops: null, max_params: null, max_memory: null, max_rtf: null, max_latency_ms: null}
search:
  strategy: grid
  trials: 3
  max_time: null
  early_stopping: null
  rungs: [1]
  warm_start: []
confirm: {seeds: 2, near_miss: 0.1, max_models: 1}
train:
  epochs: 2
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
  spec_augment: {frequency_masks: 0, frequency_share: 0.15, time_masks: 2, time_share: 0.04}
  init: null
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
resources: {parallel: null, cpus_per_trial: null, gpus_per_trial: null}
