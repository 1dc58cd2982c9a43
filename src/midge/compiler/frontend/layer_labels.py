"""Readable layer names, in place of the node names that exporters generate."""

import re
from collections import Counter
from collections.abc import Sequence

import onnx

from midge.compiler.ir.layer import Layer
from midge.compiler.ops.flow_tensors import IntegerLayer

_GENERATED_NAME = re.compile(r"node_.*|/?([A-Z][A-Za-z]*)?[\d_]*")
"""As in node_conv2d_3, Conv_12, /Add_1 and 137."""
_SCOPED_NAME = re.compile(r"/(.+)/[^/]+")
"""As in /stem/conv/Conv, from PyTorch's TorchScript exporter."""


def create_layer_labels(layers: Sequence[Layer], model: onnx.ModelProto) -> list[str]:
    """Return a unique, readable label for each of `layers`, which were imported from `model`.

    A name that the model's author chose is kept. A generated one is replaced with the PyTorch
    module path if the node reveals it, or else with the operator. Repeated labels are numbered.
    """
    module_paths = {
        node.name or node.output[0]: name.removesuffix(".weight")
        for node in model.graph.node
        for name in node.input
        if name.endswith(".weight")
    }
    stems = [_choose_stem(layer, module_paths) for layer in layers]
    totals, counts, labels = Counter(stems), Counter[str](), []
    for stem in stems:
        counts[stem] += 1
        labels.append(f"{stem} #{counts[stem]}" if totals[stem] > 1 else stem)
    return labels


def _choose_stem(layer: Layer, module_paths: dict[str, str]) -> str:
    if scope := _SCOPED_NAME.fullmatch(layer.name):
        return module_paths.get(layer.name, scope[1].replace("/", "."))
    name = layer.name.removesuffix(" (copy)")
    if not _GENERATED_NAME.fullmatch(name):
        return layer.name
    # The class names of the custom operators are the standard terms, unlike their ONNX types.
    operator = type(layer).__name__ if isinstance(layer, IntegerLayer) else layer.kind
    return module_paths.get(layer.name, operator)
