# Full-size training on all of LibriSpeech's train-clean-100, for one GPU.
# NOT YET RUN: it has passed `check` on stand-in data only, and no value here is tuned.
#
#   branchsweep best runs/librispeech100-search --scale-to 26M -o big.yaml
#   branchsweep train big.yaml --config examples/librispeech100/full.yaml --out model
name: librispeech100-full
data:
  train: LibriSpeech/train-clean-100
  dev: [LibriSpeech/dev-clean, LibriSpeech/dev-other]
  test: {clean: LibriSpeech/test-clean, other: LibriSpeech/test-other}
  tokens: {kind: sentencepiece, size: 500}
# One model, with the layers of ESPnet's E-Branchformer for this corpus. `check` times it, and
# `run` trains it as a yardstick.
space:
  width: 256
  depth: 12
  stem: {kind: conv2d, rate: 4}
  block: e_branchformer
search: {trials: 1, early_stopping: false}
confirm: false
train:
  epochs: 70
  batch_seconds: 600
  outputs_per_second: 12.5
  lr: 2e-3
  speed_perturbation: [0.9, 1.0, 1.1]
  average_last: 10
  spec_augment: {frequency_masks: 2, frequency_share: 0.33, time_masks: 5, time_share: 0.05}
