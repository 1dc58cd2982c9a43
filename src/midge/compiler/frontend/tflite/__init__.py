"""Read TensorFlow Lite (LiteRT) models, by translating them to ONNX in QDQ form."""
