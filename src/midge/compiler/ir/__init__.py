"""The intermediate representation: graphs, layers, tensors and ports."""
