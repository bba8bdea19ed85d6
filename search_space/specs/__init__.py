"""Frozen descriptions of an encoder's parts, each with its cost. No torch."""
