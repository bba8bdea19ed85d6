"""Architectures by name: published encoders, and a proxy-sized one of each family. No torch."""

from search_space.presets.catalogue import PRESETS, is_preset

__all__ = ["PRESETS", "is_preset"]
