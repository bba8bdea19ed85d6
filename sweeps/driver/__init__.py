"""Running jobs in parallel on Ray Tune. Only this package imports Ray."""
