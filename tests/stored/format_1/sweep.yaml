# The tests write the two manifests beside a copy of this file.
name: stored
data: {train: train.jsonl, test: test.jsonl}
space: {width: 8, depth: 1, block: parallel_weighted, kernel: [3, 5, 7], branch_dropout: 0.5}
search: {strategy: grid, trials: 3, rungs: [1]}
confirm: {seeds: 2, max_models: 1}
train: {epochs: 2}
