# The tests write the two manifests beside a copy of this file.
name: stored
data: {train: train.jsonl, test: {late: test.jsonl}}
space: {width: [8, 16], depth: 1, block: cgmlp, kernel: 3, stem: conv1d}
objectives: [cer, params]
limits: {max_params: 5000}
search: {strategy: grid, trials: 2, include: [{width: 4, stem: conv1d, layers: [cgmlp]}]}
confirm: false
train: {epochs: 1}
