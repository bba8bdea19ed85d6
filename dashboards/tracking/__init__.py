"""The MLflow mirror and its UI. Only this package imports MLflow."""

import os

# MLflow reads these when it is imported. Without them it contacts outside addresses.
os.environ.update(
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="true",
    MLFLOW_MODEL_CATALOG_URI="",
    MLFLOW_DISABLE_AGENT_HINT="1",
)
# By default one request to a server that is down retries for minutes. The mirror retries itself.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
