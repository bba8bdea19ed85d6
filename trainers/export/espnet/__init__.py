"""The `espnet` format. Only `adapter` imports ESPnet."""
