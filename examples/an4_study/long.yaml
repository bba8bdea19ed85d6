# The long recipe of the AN4 study. Each model's learning rate is in its architecture file.
#
#   branchsweep train examples/an4_study/winner.yaml --config examples/an4_study/long.yaml \
#       --set data.train=AN4 --set data.test=AN4 --out model
name: an4-long
seed: 1                       # the searches ran under seed 0
data: {train: an4, test: an4}
train:
  epochs: 30
  head: transducer
  speed_perturbation: [0.9, 1.0, 1.1]
  spec_augment: {frequency_masks: 1}
  average_last: 3
