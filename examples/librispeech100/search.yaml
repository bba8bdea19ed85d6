# A search on 20 h of LibriSpeech's train-clean-100, for GPUs.
# NOT YET RUN: it has passed `check` on stand-in data only, and no value here is tuned.
#
#   ln -s PATH/TO/LibriSpeech examples/librispeech100/LibriSpeech
#   branchsweep run examples/librispeech100/search.yaml
name: librispeech100-search
data:
  train: LibriSpeech/train-clean-100
  dev: [LibriSpeech/dev-clean, LibriSpeech/dev-other]
  test: {clean: LibriSpeech/test-clean, other: LibriSpeech/test-other}
  max_hours: 20
  max_dev_hours: 2
  tokens: {kind: sentencepiece, size: 500}
space:
  width: [96, 144, 192]
  depth: {min: 3, max: 8}
  stem: {kind: [conv1d, conv2d, separable], rate: [4, 6, 8], channels: [32, 64]}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer, e_branchformer]
  kernel: [15, 31]
  expansion: [4, 6]
  branch_dropout: [0.0, 0.5]
baselines: [branchformer_proxy, e_branchformer_proxy, conformer_proxy]
objectives: [wer, gflops]
limits: {max_gflops: 3.0}
search: {trials: 64}
confirm: {seeds: 3, max_models: 6}
train:
  epochs: 20
  batch_seconds: 200
  outputs_per_second: 12.5  # enough for subwords, so every stem has one output per frame
  lr: 3e-3
  spec_augment: {frequency_masks: 2}
