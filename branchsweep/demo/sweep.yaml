# The sweep that `branchsweep demo` runs. Its speech is synthetic.
name: synthetic-demo
seed: 63  # its five draws hold every block and stem, and a model that learns quickly
data:
  train: synthetic_speech/train.jsonl
  dev: synthetic_speech/dev.jsonl
  test: synthetic_speech/test.jsonl
space:
  width: [48, 64]
  depth: 2
  stem: {kind: [conv1d, conv2d, separable], rate: [4, 8], channels: 16}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer]
  kernel: 15
  branch_dropout: [0.0, 0.5]
search: {strategy: random, trials: 5}
confirm: {max_models: 3}
train: {epochs: 6, batch_seconds: 15, lr: 1.2e-2, dropout: 0.0}
