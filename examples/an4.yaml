# Every block and stem on CMU's AN4 corpus.
#
#   branchsweep run examples/an4.yaml --set data.train=PATH/TO/an4
name: an4
seed: 0
data:
  train: an4                # the folder that holds etc/ and wav/
  # test: an4               # scored for finalists, and never steers the search
space:
  width: [64, 96]
  depth: {min: 2, max: 4}
  stem: {kind: [conv1d, conv2d, separable], rate: [2, 4, 8], channels: [16, 32]}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer]
  kernel: [15, 31]
  branch_dropout: [0.0, 0.3, 0.6]
objectives: [wer, gflops]
limits: {max_gflops: 0.55}
search: {strategy: auto, trials: 20}
# These two are sized for two cores.
confirm: {seeds: 3, max_models: 5}
train: {epochs: 8}
