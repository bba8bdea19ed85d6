# The space that an4.json holds in full: 96 small architectures.
data: {train: ../../../shared/data/an4}
space:
  width: [24, 48, 72, 96]
  depth: [1, 2]
  stem: {kind: conv1d, rate: [4, 8]}
  block: [attention, cgmlp, conformer]
  kernel: 15
train: {epochs: 8}
