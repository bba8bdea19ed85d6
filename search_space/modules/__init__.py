"""The torch modules that specs describe. Frames are (B, T, D): batch, time, width."""
