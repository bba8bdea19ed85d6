# Keyword spotting, on Speech Commands or on a synthetic set in its layout.
#
#   python scripts/make_keyword_corpus.py examples/keywords
#   branchsweep run examples/keywords.yaml
name: keywords
data: {train: keywords, test: keywords}
space:
  width: [16, 32]
  depth: [1, 2]
  stem: {kind: conv1d, rate: [4, 8]}
  block: [attention, cgmlp, conformer]
  kernel: 7
audio_seconds: 1
search: {trials: 6}
confirm: {max_models: 2}
train: {head: classifier, epochs: 4}
