"""Plots, as pages that need no network."""
