# The sweep that `branchsweep demo` runs. Its speech is synthetic.
name: synthetic-demo
data:
  train: synthetic_speech/train.jsonl
  dev: synthetic_speech/dev.jsonl
  test: synthetic_speech/test.jsonl
space:
  width: [32, 64]
  depth: 2
  stem: {kind: conv1d, rate: [4, 8]}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer]
  kernel: 15
  branch_dropout: [0.0, 0.5]
search: {trials: 6}
confirm: {max_models: 3}
train: {epochs: 4, batch_seconds: 15, lr: 1.2e-2, dropout: 0.0}
