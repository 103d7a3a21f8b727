"""A network in the formats of other runtimes: ONNX and TFLite."""
