# Full-size training on all of AISHELL-1, for one GPU.
# NOT YET RUN: it has passed `check` on stand-in data only, and no value here is tuned.
#
#   branchsweep best runs/aishell-search --scale-to 34M -o big.yaml
#   branchsweep train big.yaml --config examples/aishell/full.yaml --out model
name: aishell-full
data:
  train: manifests/train.jsonl
  dev: manifests/dev.jsonl
  test: manifests/test.jsonl
  tokens: characters
# One model, with the layers of ESPnet's Branchformer for this corpus. `check` times it, and `run`
# trains it as a yardstick.
space:
  width: 256
  depth: 24
  stem: {kind: conv2d, rate: 4}
  block: parallel_concat
  expansion: 8
objectives: [cer, gflops]
search: {trials: 1, early_stopping: false}
confirm: false
train:
  epochs: 60
  batch_seconds: 400
  outputs_per_second: 12.5
  lr: 1e-3
  speed_perturbation: [0.9, 1.0, 1.1]
  average_last: 10
  spec_augment: {frequency_masks: 2, frequency_share: 0.33, time_masks: 10, time_share: 0.05}
