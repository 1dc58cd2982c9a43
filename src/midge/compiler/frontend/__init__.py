"""Read an ONNX model and its sample inputs, and import the model as a float graph."""
