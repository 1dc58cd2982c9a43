"""FlowNet2-xs, the NanoFlowNet paper's small baseline."""

from functools import partial

import torch
from torch import Tensor, nn

from midge.nets.flow_loss import compute_flow_loss


def _create_conv(in_channels: int, out_channels: int, kernel: int, stride: int) -> nn.Sequential:
    leading_padding = (kernel - stride) // 2  # TensorFlow's SAME padding.
    padding = nn.ZeroPad2d((leading_padding, kernel - stride - leading_padding) * 2)
    return nn.Sequential(padding, nn.Conv2d(in_channels, out_channels, kernel, stride), nn.ReLU())


class FlowNet2XS(nn.Module):
    """A network from two gray frames, as channels, to u and v at a quarter of their size."""

    frame_size = (224, 96)
    output_names = ("flow",)
    compute_loss = staticmethod(partial(compute_flow_loss, (0.32, 0.16, 0.08, 0.04)))

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            [
                nn.Sequential(_create_conv(2, 24, 7, 2), _create_conv(24, 48, 5, 2)),
                nn.Sequential(_create_conv(48, 96, 5, 2), _create_conv(96, 96, 3, 1)),
                nn.Sequential(_create_conv(96, 192, 3, 2), _create_conv(192, 192, 3, 1)),
                nn.Sequential(_create_conv(192, 192, 3, 2), _create_conv(192, 192, 3, 1)),
            ]
        )
        self.predictors = nn.ModuleList(nn.Conv2d(n, 2, 3, padding=1) for n in (192, 290, 146, 74))
        self.features_up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1), nn.ReLU())
            for in_channels, out_channels in ((192, 96), (290, 48), (146, 24))
        )
        self.flows_up = nn.ModuleList(nn.ConvTranspose2d(2, 2, 4, 2, 1) for _ in range(3))

    def forward(self, frames: Tensor) -> Tensor:
        return self.forward_raw(frames)[0]

    def forward_raw(self, frames: Tensor) -> list[Tensor]:
        """Return the flows of `frames` at strides 4, 8, 16 and 32."""
        skips = [frames]
        for stage in self.encoder:
            skips.append(stage(skips[-1]))
        features = skips.pop()
        flows = [self.predictors[0](features)]
        for level in range(3):
            parts = [
                skips.pop(),
                self.features_up[level](features),
                self.flows_up[level](flows[-1]),
            ]
            features = torch.cat(parts, 1)
            flows.append(self.predictors[level + 1](features))
        return flows[::-1]
