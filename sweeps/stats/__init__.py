"""Intervals and fronts, from plain numbers."""
