from copy import deepcopy

import pytest
import torch

from midge.training.muon import Muon

HYPERPARAMETERS = {"lr": 0.01, "momentum": 0.9}


def flatten_filters(filters):
    return filters.permute(0, 2, 3, 1).flatten(1).clone()


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (32, 8, 1, 1)])
def test_muon_resumed_from_pytorch_state_matches_pytorch_steps(shape):
    """Runs that were saved with PyTorch's Muon must resume."""
    torch.manual_seed(0)
    filters, gradients = torch.randn(shape), torch.randn(4, *shape)
    matrix = flatten_filters(filters)
    reference = torch.optim.Muon(
        [matrix], weight_decay=0.1, adjust_lr_fn="match_rms_adamw", **HYPERPARAMETERS
    )
    matrix.grad = flatten_filters(gradients[0])
    reference.step()
    optimiser = Muon([filters], weight_decay=0.1)
    optimiser.load_state_dict(deepcopy(reference.state_dict()))
    before = matrix.clone()
    filters.copy_(matrix.view(shape[0], *shape[2:], shape[1]).permute(0, 3, 1, 2))
    for gradient in gradients[1:]:
        filters.grad, matrix.grad = gradient, flatten_filters(gradient)
        optimiser.step()
        reference.step()
    assert (flatten_filters(filters) - matrix).norm() < 0.05 * (matrix - before).norm()
