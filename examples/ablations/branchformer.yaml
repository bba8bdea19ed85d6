# A proxy-sized Branchformer, with the concat merge.
width: 64
stem: {kind: conv1d, rate: 4}
layers:
  - {block: parallel_concat}
  - {block: parallel_concat}
  - {block: parallel_concat}
