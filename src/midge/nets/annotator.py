"""A large detector that proposes labels on the PC: ResNet-18 with a feature pyramid."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from midge.core.errors import MidgeError
from midge.nets.blocks import create_conv_block
from midge.nets.cell_detector import CellDetector

_IMAGENET_MEAN, _IMAGENET_STD = 0.449, 0.226


class _Block(nn.Module):
    """A ResNet basic block, with the layer names of the published weights."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1, self.bn1, _ = create_conv_block(in_channels, out_channels, stride=stride)
        self.conv2, self.bn2, _ = create_conv_block(out_channels, out_channels)
        self.downsample = (
            create_conv_block(in_channels, out_channels, 1, 2, False)
            if stride > 1
            else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (branch + self.downsample(features)).relu()


class Annotator(CellDetector):
    """ResNet-18 without its fourth stage, whose feature map would be only 5x4 cells."""

    def __init__(self, class_count: int = 1) -> None:
        super().__init__(96, class_count)
        self.conv1 = nn.Conv2d(1, 64, 7, 2, 2, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_Block(in_channels, out_channels), _Block(out_channels, out_channels))
            for in_channels, out_channels in ((64, 64), (64, 128), (128, 256))
        )
        self.from_stride_16, self.from_stride_8 = (
            create_conv_block(256, 96),
            create_conv_block(128, 96, 1),
        )

    def extract_features(self, frames: Tensor) -> Tensor:
        """Return the stride-8 feature map of `frames`."""
        stem = self.bn1(self.conv1((frames - _IMAGENET_MEAN) / _IMAGENET_STD)).relu()
        fine = self.layer2(self.layer1(max_pool2d(stem, 3, 2, 1)))
        coarse = interpolate(self.from_stride_16(self.layer3(fine)), scale_factor=2.0)
        return self.from_stride_8(fine) + coarse[:, :, :15]

    def load_backbone(self, path: Path) -> None:
        """Load ImageNet weights, with timm's or torchvision's keys, from safetensors at `path`."""
        backbone_keys = [
            name for name in self.state_dict() if name.startswith(("conv1", "bn1", "layer"))
        ]
        try:
            weights = load_file(path)
            weights["conv1.weight"] = torch.sum(weights["conv1.weight"], 1, keepdim=True)
            self.load_state_dict({name: weights[name] for name in backbone_keys}, strict=False)
        except (SafetensorError, KeyError, RuntimeError):
            raise MidgeError(f"{path}: expected ResNet-18 weights in .safetensors format") from None
