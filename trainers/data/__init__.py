"""From utterances to training batches: splits, tokens and cached features."""
