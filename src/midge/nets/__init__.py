"""Architectures and their losses, in PyTorch.

The attribute names of layers are keys in checkpoints and ONNX files, so they cannot be renamed.
"""
