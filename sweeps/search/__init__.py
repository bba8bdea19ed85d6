"""Choosing the next job, with no knowledge of how jobs are run."""
