# The lowest dev CER of the study's search.
width: 96
frontend: {normalization: utterance}
stem: {kind: conv1d, rate: 4, channels: 32}
positions: none
layers:
  - {block: cgmlp, expansion: 4, kernel: 15}
  - {block: cgmlp, expansion: 2, kernel: 31}
train: {lr: 0.005}
