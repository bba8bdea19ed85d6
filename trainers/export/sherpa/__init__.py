"""The `sherpa` format: a folder that stock sherpa-onnx loads."""
