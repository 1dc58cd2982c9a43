"""The `flow` architecture: coarse-to-fine matching on an image pyramid.

At each level, a few convolutions predict the weights of a variational solver.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, interpolate

from midge.compiler.ops.cost_volume import EXTRA_FEATURE_COUNT
from midge.compiler.ops.solve import CONTROL_COUNT
from midge.nets.blocks import create_conv_block
from midge.nets.flow_loss import compute_cell_means, compute_detail_loss, compute_pixel_errors
from midge.nets.flow_operators import (
    compute_cost_volume,
    downsample_2x,
    solve_flow,
    upsample_flow_2x,
)

MAX_CONFIDENT_ERROR_PX = 0.3
"""Confidence is the probability that a cell's error is under this, and that it has contrast."""
MIN_CONTRAST = 2.5 / 128
"""The minimum standard deviation around a confident cell, in the half-size frame."""
_ERROR_OFFSET_PX = 0.1
_CONFIDENCE_WEIGHT, _DETAIL_WEIGHT = 0.2, 4.0


@dataclass(frozen=True)
class _LevelConfig:
    level: int
    """How many times the frames are halved."""
    stride: int
    radius: int
    width: int
    depth: int
    iteration_count: int
    loss_weight: float


_LEVEL_CONFIGS = (
    _LevelConfig(3, 2, 4, 40, 3, 6, 0.15),
    _LevelConfig(2, 2, 3, 32, 3, 6, 0.25),
    _LevelConfig(1, 2, 2, 16, 3, 4, 0.4),
    _LevelConfig(0, 4, 1, 16, 2, 5, 1.0),
)


class _Level(nn.Module):
    def __init__(self, config: _LevelConfig, state_channels: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.read = create_conv_block(
            (2 * config.radius + 1) ** 2 + EXTRA_FEATURE_COUNT, width, 1, 1, not state_channels
        )
        self.take_over = nn.Conv2d(state_channels, width, 1, bias=False) if state_channels else None
        self.refine = nn.Sequential(*(create_conv_block(width, width) for _ in range(config.depth)))
        self.control = nn.Conv2d(width, CONTROL_COUNT, 3, padding=1)
        with torch.no_grad():
            self.control.weight.zero_()
            self.control.get_parameter("bias").zero_()

    def forward(
        self, first: Tensor, second: Tensor, flow: Tensor | None, state: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the flow in full-size pixels, and the state for the next level."""
        config = self.config
        is_finer = flow is not None and flow.shape[3] * config.stride < first.shape[3]
        flow = upsample_flow_2x(flow) if flow is not None and is_finer else flow
        cost_volume = compute_cost_volume(
            first, second, flow, config.radius, config.level, config.stride
        )
        features = self.read(cost_volume)
        if self.take_over:
            carried = self.take_over(state)
            features = (
                features + (interpolate(carried, scale_factor=2.0) if is_finer else carried)
            ).relu()
        features = self.refine(features)
        return solve_flow(
            self.control(features), cost_volume, flow, config.level, config.iteration_count
        ), features


class FlowNet(nn.Module):
    """A network from two gray frames, as channels, to flow and confidence for 4x4-pixel cells."""

    frame_size = (160, 112)
    output_names = ("flow", "confidence")

    def __init__(self) -> None:
        super().__init__()
        state_channels = [0, *(config.width for config in _LEVEL_CONFIGS)]
        self.levels = nn.ModuleList(map(_Level, _LEVEL_CONFIGS, state_channels))
        self.confidence = nn.Conv2d(state_channels[-1], 1, 1)
        self.detail_head = nn.Conv2d(state_channels[-1], 1, 3, padding=1)  # For training only.

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        flows, state = self._estimate_levels(frames)
        return flows[-1], self.confidence(state).sigmoid()

    def forward_raw(self, frames: Tensor) -> list[Tensor]:
        """Return each level's flow, confidence and boundary logits, and `frames`' contrast."""
        flows, state = self._estimate_levels(frames)
        half = avg_pool2d(frames[:, :1], 2)
        mean, square = (avg_pool2d(x, 6, 2, 2, count_include_pad=False) for x in (half, half**2))
        return [*flows, self.confidence(state), self.detail_head(state), (square - mean**2).sqrt()]

    def _estimate_levels(self, frames: Tensor) -> tuple[list[Tensor], Tensor]:
        pyramid = [(frames[:, :1], frames[:, 1:])]
        for _ in range(_LEVEL_CONFIGS[0].level):
            pyramid.append((downsample_2x(pyramid[-1][0]), downsample_2x(pyramid[-1][1])))
        flows, flow, state = [], None, None
        for level, config in zip(self.levels, _LEVEL_CONFIGS, strict=True):
            flow, state = level(*pyramid[config.level], flow, state)
            flows.append(flow)
        return flows, state  # type: ignore[return-value]

    @staticmethod
    def compute_loss(raw: Sequence[Tensor], true_flow: Tensor, details: Tensor | None) -> Tensor:
        """Return the loss of `forward_raw`'s outputs `raw` against `true_flow` and `details`.

        Each pair contributes the logarithm of its error, so slow pairs weigh as much as fast ones.
        """
        *flows, logits, detail_logits, contrast = raw
        loss = _DETAIL_WEIGHT * compute_detail_loss(detail_logits, details)
        for config, flow in zip(_LEVEL_CONFIGS, flows, strict=True):
            cells = (
                compute_cell_means(true_flow, true_flow.shape[3] // flow.shape[3])
                if config.level
                else true_flow
            )
            errors, valid = compute_pixel_errors(flow, cells)
            means = errors.sum((1, 2)) / valid.sum((1, 2)).clamp(min=1)
            loss = loss + config.loss_weight * (means + _ERROR_OFFSET_PX).log().mean()
        errors, valid = compute_pixel_errors(flows[-1].detach(), compute_cell_means(true_flow, 4))
        is_confident = ((errors < MAX_CONFIDENT_ERROR_PX) & (contrast[:, 0] > MIN_CONTRAST)).float()
        confidence_loss = binary_cross_entropy_with_logits(
            logits[:, 0].float(), is_confident, valid.float()
        )
        return loss + _CONFIDENCE_WEIGHT * confidence_loss
