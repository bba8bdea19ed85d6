"""Word lists and n-gram language models: making them, and decoding with them."""
