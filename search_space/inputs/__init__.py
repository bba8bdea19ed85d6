"""Reading what users type, and telling them what is wrong with it."""
