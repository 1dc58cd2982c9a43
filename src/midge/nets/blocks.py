"""Layers that several architectures share."""

from torch import Tensor, nn


def create_conv_norm(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    """Return a convolution and its batch normalisation. Only an odd `kernel` is padded."""
    padding = kernel // 2 if kernel % 2 else 0
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, padding, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(out_channels)]


def create_conv_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1, relu: bool = True
) -> nn.Sequential:
    """Return a convolution with batch normalisation, followed by a ReLU if `relu`."""
    activation = nn.ReLU(inplace=True) if relu else nn.Identity()
    return nn.Sequential(*create_conv_norm(in_channels, out_channels, kernel, stride), activation)


def initialise_kaiming(network: nn.Module) -> None:
    """Initialise `network` so that activations keep their variance without batch normalisation."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nonlinearity = "linear" if getattr(layer, "groups", 1) > 1 else "relu"
            nn.init.kaiming_normal_(layer.weight, nonlinearity=nonlinearity)  # type: ignore[arg-type]


class Residual(nn.Module):
    """A residual block of two 3x3 convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            create_conv_block(channels, channels), create_conv_block(channels, channels, relu=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.branch(features)).relu()


class Excitation(nn.Module):
    """Squeeze-and-excitation: scales each channel by a gate computed from all channel means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 4, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gate(features)
