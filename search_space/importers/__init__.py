"""Reading other toolkits' configs and checkpoints as our own architectures and weights."""

from search_space.importers.encoder import import_encoder

__all__ = ["import_encoder"]
