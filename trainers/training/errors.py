"""Ways in which training fails. No torch, so that the command line can name them."""


class DivergedError(RuntimeError):
    """The loss or its gradient stopped being finite."""
