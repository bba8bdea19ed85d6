"""Timing a model as it will be served."""
