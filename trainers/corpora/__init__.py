"""Readers that turn corpus files into utterances."""
