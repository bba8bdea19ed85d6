# A search on 30 h of AISHELL-1, for GPUs.
# NOT YET RUN: it has passed `check` on stand-in data only, and no value here is tuned.
#
#   python examples/aishell/prepare.py PATH/TO/data_aishell
#   branchsweep run examples/aishell/search.yaml
name: aishell-search
data:
  train: manifests/train.jsonl
  dev: manifests/dev.jsonl
  test: manifests/test.jsonl
  max_hours: 30
  max_dev_hours: 2
  tokens: characters
space:
  width: [96, 144, 192]
  depth: {min: 3, max: 8}
  stem: {kind: [conv1d, conv2d, separable], rate: [4, 6, 8], channels: [32, 64]}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer, e_branchformer]
  kernel: [15, 31]
  expansion: [4, 8]
  branch_dropout: [0.0, 0.5]
baselines: [branchformer_proxy, e_branchformer_proxy, conformer_proxy]
objectives: [cer, gflops]
limits: {max_gflops: 3.0}
search: {trials: 64}
confirm: {seeds: 3, max_models: 6}
train:
  epochs: 20
  batch_seconds: 200
  outputs_per_second: 12.5  # enough for Mandarin, so every stem has one output per frame
  lr: 3e-3
  spec_augment: {frequency_masks: 2}
