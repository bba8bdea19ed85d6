# The speakers of Mini LibriSpeech's train-clean-5. In the order of the hash that holds out a dev
# set, the first four are dev, as by default, and the next four are test. Nothing is tuned on test:
# it is read only to report a finished choice.
dev: [32, 118, 226, 3242]
test: [460, 669, 1088, 2416]
train: [19, 163, 332, 1737, 1867, 1898, 1970, 2136, 3526, 3664, 3947, 4640, 4680, 5789, 6272, 6848,
        7312, 7367, 7859, 8629]
