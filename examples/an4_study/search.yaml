# The AN4 study's search. run.py also runs it with one block throughout, for the baselines.
name: an4-study
data: {train: an4}
space:
  width: [48, 64, 96, 128]
  depth: {min: 2, max: 5}
  stem: {kind: [conv1d, conv2d, separable], rate: [4, 6, 8], channels: [16, 32]}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, conformer]
  kernel: [15, 31]
limits: {max_gflops: 0.15}
search: {trials: 32, rungs: [3]}
confirm: false                # the long recipe's fresh seeds take its place
train: {epochs: 8, head: transducer, lr: [2.5e-3, 5.0e-3, 1.0e-2]}
