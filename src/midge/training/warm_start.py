"""Load an exported ONNX model back into a PyTorch network, for fine-tuning."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch
from onnx.numpy_helper import to_array
from torch import Tensor, nn

from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.onnx_file import read_onnx
from midge.core.errors import MidgeError
from midge.datasets.samples import PALM
from midge.nets.cell_detector import CellDetector


@torch.no_grad()
def load_exported_weights(
    network: nn.Module, model: Path, inputs: Tensor, class_names: Sequence[str] = ()
) -> None:
    """Load the weights in the ONNX file `model` into `network`.

    The exporter folds each batch normalisation into its convolution. Each is therefore set to
    invert the statistics that it measures on `inputs`, so the network computes what the file does.
    Training-only heads are not in the file, and keep their weights. So do the rows of those of a
    detector's `class_names` that `model` lacks.
    """
    stored = read_onnx(model)
    initializers = {x.name: torch.tensor(to_array(x)) for x in stored.graph.initializer}
    if class_names and isinstance(network, CellDetector):
        _match_class_rows(initializers, Metadata.from_model(stored).classes, network, class_names)
    shapes = {name: parameter.shape for name, parameter in network.named_parameters()}
    matching = {name: values for name, values in initializers.items() if name in shapes}
    if not matching or any(values.shape != shapes[name] for name, values in matching.items()):
        raise MidgeError(f"{model}: its weights do not match this release's architecture")
    network.load_state_dict(matching, strict=False)
    hooks = []
    for (name, _), (_, layer) in itertools.pairwise(network.named_modules()):
        if isinstance(layer, nn.BatchNorm2d) and f"{name}.weight" in matching:
            layer.bias.copy_(initializers.get(f"{name}.weight_bias", torch.zeros(())))
            hooks.append(layer.register_forward_pre_hook(_cancel_normalisation))
    network.eval()(inputs)
    network.train()
    for hook in hooks:
        hook.remove()


def _match_class_rows(
    initializers: dict[str, Tensor],
    stored_names: Sequence[str],
    network: CellDetector,
    class_names: Sequence[str],
) -> None:
    """Reorder the score layer in `initializers` from `stored_names` to `class_names`."""
    # A model without names has one class, which is the palm or the only class to train.
    stored_names = stored_names or (class_names if len(class_names) == 1 else [PALM])
    for key in {"score.weight", "score.bias"} & initializers.keys():
        rows = network.get_parameter(key).clone()
        for index, name in enumerate(class_names):
            if name in stored_names:
                rows[index] = initializers[key][stored_names.index(name)]
        initializers[key] = rows


def _cancel_normalisation(layer: nn.Module, inputs: tuple[Tensor]) -> None:
    assert isinstance(layer, nn.BatchNorm2d)
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
    layer.running_mean, layer.running_var = mean, variance
    layer.weight.copy_((variance + layer.eps).sqrt())
    layer.bias.add_(mean)
