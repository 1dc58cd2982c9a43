"""The optimisers, with their learning-rate schedule: warm-up, constant, then linear decay to 0."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from midge.training.muon import Muon
from midge.training.settings import Settings

_MOMENTUM = {"muon": 0.95, "sgd": 0.937, "adam": 0.9}
_MAX_SGD_GRADIENT_NORM = 10.0


class Optimiser(torch.optim.Optimizer):
    """The optimiser that `settings` names, with the schedule applied at each step.

    With `muon`, Muon updates the hidden convolutions and AdamW the other parameters.
    """

    def __init__(self, network: nn.Module, settings: Settings, steps_per_epoch: int) -> None:
        parameters = list(network.parameters())
        super().__init__(parameters, {"step": 0})
        self._settings, self._total_steps = settings, settings.epochs * steps_per_epoch
        self._warm_up_steps = min(settings.warmup_epochs * steps_per_epoch, self._total_steps / 4)
        filters = [p for p in parameters if p.ndim == 4 and min(p.shape[:2]) >= 8]
        others = [p for p in parameters if not any(p is f for f in filters)]
        groups: list[dict[str, Any]] = [{"params": filters}, {"params": others}]
        groups[0]["weight_decay"] = settings.weight_decay
        self._optimisers: list[torch.optim.Optimizer]
        if settings.optimiser == "sgd":
            self._optimisers = [torch.optim.SGD(groups, momentum=_MOMENTUM["sgd"], nesterov=True)]
        elif settings.optimiser == "adam":
            self._optimisers = [torch.optim.Adam(groups, eps=1e-7, fused=True)]
        else:
            self._optimisers = [
                Muon(filters, settings.weight_decay),
                torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True),
            ]

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        loss, settings, main_group = (
            closure() if closure else None,
            self._settings,
            self.param_groups[0],
        )
        warm_up_factor = min((main_group["step"] + 1) / max(self._warm_up_steps, 1), 1)
        decay_factor = (1 - main_group["step"] / self._total_steps) / max(
            settings.decay_share, 1e-9
        )
        rate = settings.learning_rate * max(min(warm_up_factor, decay_factor), 0)
        momentum = (
            warm_up_factor * _MOMENTUM[settings.optimiser]
            + (1 - warm_up_factor) * settings.warmup_momentum
        )
        main_group["step"] += 1
        if settings.optimiser == "sgd":  # The thesis's rates are for a loss summed over the batch.
            for parameter in main_group["params"]:
                parameter.grad *= settings.batch_size
            nn.utils.clip_grad_norm_(main_group["params"], _MAX_SGD_GRADIENT_NORM)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group.update(lr=rate, momentum=momentum)
            optimiser.step()
        return loss

    def state_dict(self) -> dict[str, object]:
        return {
            **super().state_dict(),
            "parts": [optimiser.state_dict() for optimiser in self._optimisers],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for optimiser, state in zip(self._optimisers, state_dict["parts"], strict=True):
            optimiser.load_state_dict(state)
