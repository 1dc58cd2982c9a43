"""The NanoFlowNet paper's losses, and the edge targets of its detail head."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import (
    avg_pool2d,
    binary_cross_entropy_with_logits,
    conv2d,
    interpolate,
    pad,
)

from midge.nets.catalogue import PAPER_SHRINK

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2
_EDGE_WEIGHTS = {1: 0.6, 2: 0.3, 4: 0.1}
_EDGE_THRESHOLD = 0.1


def compute_pixel_errors(predicted: Tensor, true_flow: Tensor) -> tuple[Tensor, Tensor]:
    """Return the end-point errors of `predicted`, upsampled to `true_flow`, and the valid mask."""
    scaled = interpolate(predicted.float().contiguous(), true_flow.shape[2:], mode="bilinear")
    u, v = (scaled - true_flow.nan_to_num()).unbind(1)
    valid = true_flow[:, 0].isfinite()
    return (u * u + v * v + 1e-6).sqrt() * valid, valid


def compute_cell_means(true_flow: Tensor, side_px: int) -> Tensor:
    """Return the mean of `true_flow` over the valid pixels of each cell of `side_px`.

    Valid pixels are sparse in KITTI. A cell that has none is NaN.
    """
    return avg_pool2d(true_flow.nan_to_num(), side_px) / avg_pool2d(
        true_flow.isfinite().float(), side_px
    )


def compute_end_point_error(predicted: Tensor, true_flow: Tensor) -> Tensor:
    """Return the mean end-point error of `predicted` over the valid pixels of `true_flow`."""
    errors, valid = compute_pixel_errors(predicted, true_flow)
    return errors.sum() / valid.sum().clamp(min=1)


def compute_flow_loss(
    weights: Sequence[float], outputs: Sequence[Tensor], true_flow: Tensor, details: Tensor | None
) -> Tensor:
    """Return the sum of the losses of `outputs`, scaled by `weights`.

    A two-channel output is compared with `true_flow`, and the detail head's with `details`.
    """
    losses = [
        compute_end_point_error(x, true_flow)
        if x.shape[1] == 2
        else compute_detail_loss(x, details)
        for x in outputs
    ]
    return torch.stack([weight * loss for weight, loss in zip(weights, losses, strict=True)]).sum()


def compute_detail_loss(logits: Tensor, details: Tensor | None) -> Tensor:
    """Return the focal loss of `logits`, upsampled to the mask `details`, or 0 if that is None."""
    if details is None:
        return 0 * logits.float().sum()
    logits = interpolate(logits.float(), details.shape[1:], mode="bilinear")[:, 0]
    losses = binary_cross_entropy_with_logits(logits, details.float(), reduction="none")
    focal_weight = (details.float() - logits.sigmoid()) ** FOCAL_GAMMA
    return (torch.where(details, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * focal_weight * losses).mean()


def detect_flow_edges(true_flow: Tensor) -> Tensor:
    """Return the mask that STDC-Seg's edge detector gives for u + v of `true_flow`."""
    summed = pad(true_flow.sum(1, keepdim=True) * PAPER_SHRINK, (1, 1, 1, 1), "replicate")
    laplacian = -torch.ones(1, 1, 3, 3, device=true_flow.device)
    laplacian[..., 1, 1] = 8
    votes = torch.zeros_like(true_flow[:, :1])
    for stride, weight in _EDGE_WEIGHTS.items():
        is_edge = conv2d(summed, laplacian, stride=stride) > _EDGE_THRESHOLD
        votes += weight * interpolate(is_edge.float(), true_flow.shape[2:])
    return votes[:, 0] > _EDGE_THRESHOLD
