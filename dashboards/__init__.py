"""Views of a sweep's results: figures, the MLflow mirror and the MLflow UI."""
