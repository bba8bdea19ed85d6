# What waiting buys: WER against latency, on CMU's AN4 corpus.
#
#   branchsweep run examples/an4_streaming.yaml --set data.train=PATH/TO/an4
name: an4-streaming
data: {train: an4}
space:
  width: 64
  depth: 3
  stem: {kind: conv1d, rate: 4}
  block: parallel_concat
  kernel: 15
  chunk_frames: [1, 4, 16, null]     # of 40 ms each; null does not stream
  left_context_frames: [4, 32]
objectives: [wer, latency_ms]
search: {strategy: grid}
confirm: false                       # for speed; turn it on before you trust a small gap
train: {epochs: 10}
