"""Sets of architectures to search."""
