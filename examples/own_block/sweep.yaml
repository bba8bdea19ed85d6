# Searches a block of your own beside cgMLP, on the demo's synthetic speech.
name: own-block
plugins: [gated_conv.py]
data:
  train: ../../branchsweep/demo/synthetic_speech/train.jsonl
space:
  width: 64
  depth: [2, 3]
  block: [gated_conv, cgmlp]
  kernel: [5, 15]
  dilation: [1, 2]
baselines: [branchformer_proxy]
search: {trials: 6}
train: {epochs: 6}
