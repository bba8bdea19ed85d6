"""Blocks that users write: loading, registering and checking them."""
