"""The hand thesis's four detectors.

These are reconstructions. The thesis gives the kinds of layer, the head, two output strides and
each model's parameters and MACs, but not the widths, which are chosen here to match those counts.
"""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from midge.nets.blocks import Excitation, create_conv_norm
from midge.nets.yolo_loss import compute_yolo_losses

Style = Literal["dense", "light", "separable"]
"""Light is pointwise then depthwise; separable is depthwise then pointwise."""

DISTANCE_BINS = 16
STRIDES = (8, 16)


def _create_layer(
    in_channels: int, out_channels: int, kernel: int, style: Style = "dense", stride: int = 1
) -> nn.Sequential:
    if style == "light":  # A plain ReLU: the vendor's compiler had no leaky ReLU for this layer.
        depthwise = create_conv_norm(out_channels, out_channels, kernel, stride, out_channels)
        return nn.Sequential(*create_conv_norm(in_channels, out_channels, 1), *depthwise, nn.ReLU())
    if style == "separable":
        depthwise = create_conv_norm(in_channels, in_channels, kernel, stride, in_channels)
        return nn.Sequential(
            *depthwise, *create_conv_norm(in_channels, out_channels, 1), nn.LeakyReLU(0.1)
        )
    return nn.Sequential(
        *create_conv_norm(in_channels, out_channels, kernel, stride), nn.LeakyReLU(0.1)
    )


class Yolo(nn.Module):
    """A network from a 128x96 gray image to scores and distances at strides 8 and 16."""

    frame_size = (128, 96)
    output_names = ("score_8", "distances_8", "score_16", "distances_16")
    compute_losses = staticmethod(partial(compute_yolo_losses, frame_size=frame_size))

    def __init__(self, body: Style, neck: Style) -> None:
        """Use style `neck` for the head and the three largest layers, and `body` elsewhere."""
        super().__init__()
        self.to_stride_8 = nn.Sequential(
            _create_layer(1, 16, 3, stride=2),
            _create_layer(16, 48, 3, body, stride=2),
            _create_layer(48, 48, 3, body),
            Excitation(48),
            nn.MaxPool2d(2),
            _create_layer(48, 128, 3, body),
            _create_layer(128, 128, 1),
            Excitation(128),
        )
        self.to_stride_16 = nn.Sequential(
            nn.MaxPool2d(2),
            _create_layer(128, 64, 1),
            _create_layer(64, 384, 3, neck),
            Excitation(384),
            _create_layer(384, 256, 1),
        )
        self.coarse = nn.Sequential(
            _create_layer(256, 128, 3, neck), Excitation(128), _create_layer(128, 128, 1)
        )
        self.from_stride_16 = _create_layer(256, 128, 1)
        self.fine = nn.Sequential(_create_layer(256, 64, 3, neck), _create_layer(64, 64, 1))
        # YOLOv8's decoupled head: at each stride, one branch for the class and one for the box.
        self.branches = nn.ModuleList(
            nn.Sequential(
                _create_layer(in_channels, 64, 3, neck),
                _create_layer(64, 64, 3, neck),
                nn.Conv2d(64, out_channels, 1),
            )
            for in_channels in (64, 128)
            for out_channels in (1, 4 * DISTANCE_BINS)
        )
        with torch.no_grad():  # Bias the initial predictions towards rare objects and small boxes.
            for index, branch in enumerate(self.branches):
                bias = branch.get_parameter("2.bias")
                bias[:] = -0.5 * (torch.arange(len(bias)) % DISTANCE_BINS) if index % 2 else -4.5

    def forward_raw(self, frames: Tensor) -> list[Tensor]:
        """Return the class logits and distance-bin logits of `frames`, for each stride."""
        early = self.to_stride_8(frames)
        late = self.to_stride_16(early)
        coarse = self.coarse(late)
        fine = self.fine(
            torch.cat([interpolate(self.from_stride_16(late), scale_factor=2.0), early], 1)
        )
        return [b(x) for b, x in zip(self.branches, (fine, fine, coarse, coarse), strict=True)]

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        raw, maps = self.forward_raw(frames), []
        for logits, bins, stride in zip(raw[::2], raw[1::2], STRIDES, strict=True):
            probabilities = bins.permute(0, 2, 3, 1).unflatten(3, (4, DISTANCE_BINS)).softmax(4)
            distances = probabilities @ (
                stride * torch.arange(DISTANCE_BINS, device=probabilities.device).float()[:, None]
            )
            maps += [logits.sigmoid(), distances[..., 0].permute(0, 3, 1, 2)]
        return tuple(maps)
