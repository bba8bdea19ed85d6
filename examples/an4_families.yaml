# Every block, attention, stem and front end in one short sweep on AN4, beside the proxy presets.
# Three epochs show that each one trains. They are too few to rank them.
#
#   branchsweep run examples/an4_families.yaml --set data.train=PATH/TO/an4
name: an4-families
data:
  train: an4
space:
  width: 64
  depth: 3
  frontend: [log_mel, whisper]
  stem: {kind: [conv1d, conv2d, separable, wav2vec2], rate: [4, 8], channels: 16}
  block: [attention, cgmlp, parallel_concat, parallel_weighted, parallel_fixed, conformer,
          transformer, e_branchformer]
  attention: [relative, absolute, fastformer]
  norm: [pre, post]
  conv_norm: [batch, layer]
  stochastic_depth: [0.0, 0.1]
baselines: [conformer_proxy, whisper_proxy, wav2vec2_proxy, fastconformer_proxy]
confirm: false
search: {strategy: random, trials: 10}
train: {epochs: 3}
