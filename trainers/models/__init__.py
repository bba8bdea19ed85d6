"""A recogniser around an encoder, and the folder that stores it."""
