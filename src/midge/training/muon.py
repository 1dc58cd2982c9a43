"""The Muon optimiser (Jordan et al.): momentum with its singular values set to about 1.

PyTorch's implementation accepts only matrices and always computes in bfloat16, which is several
times slower than float32 on a CPU without such instructions.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_ODD_POLYNOMIAL, _ITERATION_COUNT = (3.4445, -4.775, 2.0315), 5
_ADAMW_RMS = 0.2
"""Updates are scaled to AdamW's typical RMS, so that both optimisers can use one learning rate."""


def has_bfloat16() -> bool:
    """Return whether the training device has bfloat16 instructions."""
    return torch.cuda.is_available() or bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Muon(torch.optim.Optimizer):
    """Muon for convolution weights, with a row per filter. Its group needs `lr` and `momentum`."""

    def __init__(self, filters: Sequence[Tensor], weight_decay: float) -> None:
        super().__init__(filters, {"weight_decay": weight_decay})
        self._precision = torch.bfloat16 if has_bfloat16() else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> Any:  # type: ignore[override]
        (group,) = self.param_groups
        for filters in (parameter for parameter in group["params"] if parameter.grad is not None):
            channels_last = filters.permute(0, 2, 3, 1)
            gradient = filters.grad.permute(0, 2, 3, 1).flatten(1)
            if not (state := self.state[filters]):
                state["momentum_buffer"] = torch.zeros_like(gradient)
            average = state["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
            nesterov_update = gradient.lerp(average, group["momentum"]).to(self._precision)
            step_size = group["lr"] * _ADAMW_RMS * max(gradient.shape) ** 0.5
            channels_last.mul_(1 - group["lr"] * group["weight_decay"])
            channels_last.sub_(
                _orthogonalise_matrix(nesterov_update).reshape(channels_last.shape), alpha=step_size
            )


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` approximately orthogonalised by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    first, third, fifth = _ODD_POLYNOMIAL
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ITERATION_COUNT):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
