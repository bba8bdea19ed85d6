"""Deciding what to train, running it on Ray Tune, and recording the results."""
