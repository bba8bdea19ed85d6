"""Writing an architecture or a trained model for other toolkits and runtimes."""

import os

# onnxruntime reads this when it is imported. Without it, it reports to an outside address.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
