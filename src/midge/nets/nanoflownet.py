"""NanoFlowNet (Bouwmeester, Paredes-Vallés and de Croon), layer for layer as released."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from midge.nets.blocks import Excitation, initialise_kaiming
from midge.nets.catalogue import PAPER_SHRINK
from midge.nets.flow_loss import compute_flow_loss


def _create_pointwise(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1), nn.ReLU())


def _create_separable(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    # TensorFlow pads a strided layer only at the bottom and the right.
    padding = [nn.ZeroPad2d((0, 1, 0, 1))] if stride == 2 else []
    depthwise = nn.Conv2d(
        in_channels, in_channels, 3, stride, 2 - stride, groups=in_channels, bias=False
    )
    return nn.Sequential(*padding, depthwise, _create_pointwise(in_channels, out_channels))


def _create_head(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        _create_separable(in_channels, hidden_channels), nn.Conv2d(hidden_channels, out_channels, 1)
    )


def _upsample_2x(features: Tensor) -> Tensor:
    return interpolate(features, scale_factor=2.0, mode="bilinear")


class _Stdc(nn.Module):
    """An STDC block: a chain of narrowing layers whose outputs are all concatenated."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        widths = [channels // divisor for divisor in (2, 4, 8, 8)]
        self.chain = nn.ModuleList(
            [_create_pointwise(channels, widths[0]), *map(_create_separable, widths, widths[1:])]
        )

    def forward(self, features: Tensor) -> Tensor:
        maps = [features]
        for layer in self.chain:
            maps.append(layer(maps[-1]))
        return torch.cat(maps[1:], 1)


class _StridedStdc(nn.Module):
    """The paper's variant, which strides before any pointwise layer."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        # On even sides, ceil_mode matches TensorFlow's padding and excludes it from the divisor.
        self.pooled = nn.Sequential(
            nn.AvgPool2d(3, 2, ceil_mode=True), _create_pointwise(in_channels, out_channels // 2)
        )
        self.first = nn.Sequential(
            _create_separable(in_channels, out_channels // 2, 2),
            _create_separable(out_channels // 2, out_channels // 4),
        )
        self.second = _create_separable(out_channels // 4, out_channels // 4)

    def forward(self, features: Tensor) -> Tensor:
        pooled, first = self.pooled(features), self.first(features)
        return torch.cat([pooled, first, self.second(first)], 1)


class _OriginalStridedStdc(nn.Module):
    """STDC-Seg's block, with separable layers."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        depthwise = nn.Conv2d(in_channels, in_channels, 1, groups=in_channels, bias=False)
        self.first = nn.Sequential(depthwise, _create_pointwise(in_channels, out_channels // 2))
        self.pooled = nn.AvgPool2d(3, 2, ceil_mode=True)
        widths = [out_channels // divisor for divisor in (2, 4, 8, 8)]
        self.chain = nn.ModuleList(map(_create_separable, widths, widths[1:], (2, 1, 1)))

    def forward(self, features: Tensor) -> Tensor:
        maps = [self.first(features)]
        for layer in self.chain:
            maps.append(layer(maps[-1]))
        return torch.cat([self.pooled(maps[0]), *maps[1:]], 1)


class _Attention(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.features = _create_separable(in_channels, out_channels)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(out_channels, out_channels, 1), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.features(features)
        return features * self.gate(features)


class NanoFlowNet(nn.Module):
    """A network from two gray frames, the earlier first, to u and v at a quarter of their size.

    NanoFlowNet-s has `width` 8.
    """

    frame_size = (160, 112)
    output_names = ("flow",)
    compute_loss = staticmethod(partial(compute_flow_loss, (1.0, 0.5, 0.25, 1 / PAPER_SHRINK)))

    def __init__(self, width: int = 16, channels: int = 2, original_stdc: bool = False) -> None:
        super().__init__()
        strided = _OriginalStridedStdc if original_stdc else _StridedStdc
        self.stem = _create_separable(channels, width, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                strided(width * in_channels, width * out_channels), _Stdc(width * out_channels)
            )
            for in_channels, out_channels in ((1, 4), (4, 8), (8, 16))
        )
        self.context = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), _create_pointwise(16 * width, 2 * width)
        )
        self.attend_16, self.attend_8 = (_Attention(n * width, 2 * width) for n in (16, 8))
        self.refine_8, self.refine_4 = (_create_separable(2 * width, 2 * width) for _ in range(2))
        self.fuse, self.excite = _create_pointwise(6 * width, 4 * width), Excitation(4 * width)
        self.head = _create_head(4 * width, 4 * width, 2)
        # For training only.
        self.head_4, self.head_8 = (_create_head(2 * width, width, 2) for _ in range(2))
        self.detail_head = _create_head(4 * width, width, 1)
        initialise_kaiming(self)
        self._initialise_stem_and_heads()

    @torch.no_grad()
    def _initialise_stem_and_heads(self) -> None:
        """Initialise half of the stem to the frames' difference, and half to their sum.

        The heads start near zero. From random weights, the loss stalls for thousands of steps.
        """
        blur, mix = self.stem[1].get_parameter("weight"), self.stem[2].get_parameter("0.weight")
        taps = torch.tensor([0.25, 0.5, 0.25])
        blur[:] = taps[:, None] * taps
        first, second = mix[:, :, 0, 0].chunk(2, 1)
        signs = torch.tensor([[1.0], [-1.0]]).repeat(len(mix) // 2, 1) / first.shape[1]
        is_difference = torch.arange(len(mix))[:, None] < len(mix) // 2
        first[:] = torch.where(is_difference, 8 * signs, 1.5 * signs + 0.3 * first)
        second[:] = torch.where(is_difference, -8 * signs, 1.5 * signs + 0.3 * second)
        for head in (self.head, self.head_4, self.head_8, self.detail_head):
            head.get_parameter("1.weight").mul_(0.1)

    def forward(self, frames: Tensor) -> Tensor:
        return self._decode_frames(frames)[0]

    def forward_raw(self, frames: Tensor) -> list[Tensor]:
        """Return the flow of `frames`, auxiliary flows at strides 4 and 8, and boundary logits."""
        flow, stride_4, stride_8, early = self._decode_frames(frames)
        return [flow, self.head_4(stride_4), self.head_8(stride_8), self.detail_head(early)]

    def _decode_frames(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        early = self.stages[0](self.stem(frames))
        middle = self.stages[1](early)
        late = self.stages[2](middle)
        stride_8 = self.refine_8(_upsample_2x(self.attend_16(late) * self.context(late)))
        stride_4 = self.refine_4(_upsample_2x(self.attend_8(middle) + stride_8))
        fused = self.fuse(torch.cat([stride_4, early], 1))
        return self.head(fused + self.excite(fused)), stride_4, stride_8, early
