"""The `hand` architecture: a single-shot detector designed for the GAP8.

All 3x3 layers are full convolutions, which cost fewer cycles per MAC there than separable ones.
"""

from torch import Tensor, nn
from torch.nn.functional import interpolate

from midge.nets.blocks import Residual, create_conv_block
from midge.nets.cell_detector import CellDetector


class HandNet(CellDetector):
    """A residual backbone down to stride 32, with a top-down pathway back to stride 8."""

    def __init__(self, class_count: int = 1) -> None:
        super().__init__(32, class_count)
        self.to_stride_8 = nn.Sequential(
            create_conv_block(1, 16, kernel=4, stride=2),
            create_conv_block(16, 16, stride=2),
            create_conv_block(16, 16),
            create_conv_block(16, 16),
            create_conv_block(16, 32, stride=2),
            Residual(32),
        )
        self.to_stride_16 = nn.Sequential(create_conv_block(32, 48, stride=2), Residual(48))
        self.to_stride_32 = nn.Sequential(
            create_conv_block(48, 64, stride=2), create_conv_block(64, 64)
        )
        self.from_stride_32 = create_conv_block(64, 48, kernel=1)
        self.from_stride_16 = create_conv_block(48, 32)

    def extract_features(self, frames: Tensor) -> Tensor:
        """Return the stride-8 feature map of `frames`."""
        fine = self.to_stride_8(frames)
        middle = self.to_stride_16(fine)
        coarse = self.from_stride_32(self.to_stride_32(middle))
        middle = self.from_stride_16(middle + interpolate(coarse, scale_factor=2.0))
        return fine + interpolate(middle, scale_factor=2.0)[:, :, :15]
