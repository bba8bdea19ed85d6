# Branch dropout in the weighted merge. Each model is scored with and without its attention.
#
#   branchsweep run examples/ablations/branch_dropout.yaml --set data.train=AN4 --set data.test=AN4
name: an4-branch-dropout
data: {train: an4, test: an4}
ablation:
  baseline:
    width: 64
    layers: [parallel_weighted, parallel_weighted, parallel_weighted]
  seeds: 5
  margin: 0.02
  grid: {branch_dropout: [0, 0.3, 0.5, 0.8]}
train: {epochs: 10}
