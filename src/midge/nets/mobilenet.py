"""MobileNetV1, the network on which GAP8 compilers are usually compared."""

from torch import Tensor, nn

from midge.nets.blocks import create_conv_norm

_WIDTHS_AND_STRIDES = [
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
]


def _create_unit(
    in_channels: int, out_channels: int, kernel: int, stride: int, groups: int = 1
) -> list[nn.Module]:
    return [*create_conv_norm(in_channels, out_channels, kernel, stride, groups), nn.ReLU6()]


class MobileNet(nn.Module):
    """A classifier from a 128x128 colour image to 1,000 logits, with multiplier `width`."""

    frame_size = (128, 128)
    output_names = ("logits",)

    def __init__(self, width: float) -> None:
        super().__init__()
        channels = int(32 * width)
        layers = _create_unit(3, channels, 3, 2)
        for full_width, stride in _WIDTHS_AND_STRIDES:
            layers += _create_unit(channels, channels, 3, stride, channels) + _create_unit(
                channels, int(full_width * width), 1, 1
            )
            channels = int(full_width * width)
        classifier = nn.Linear(channels, 1000)
        self.layers = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier)
        nn.init.zeros_(classifier.bias)  # A random one would dwarf an untrained network's signal.

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)
