"""The hand thesis's losses, which are YOLOv8's: box, class and distribution-focal."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from midge.datasets.labelled_frame import NEUTRAL, POSITIVE
from midge.nets.cells import (
    compute_cell_centres_px,
    compute_distance_box_iou,
    compute_side_distances,
    flatten_cells,
)

CELLS_PER_BOX = 10
SCORE_POWER, IOU_POWER = 0.5, 6
"""Task-aligned assignment (Feng et al., 2021): each box goes to the cells that predict it best."""
MIN_RADIUS_PX = 4.0
"""A cell within this distance of a box's centre counts as inside, so small boxes get a cell too."""


def compute_yolo_losses(
    raw: Sequence[Tensor], labels: Tensor, frame_size: tuple[int, int]
) -> dict[str, Tensor]:
    """Return the losses `box` (CIoU), `cls` (cross-entropy) and `dfl` (distribution-focal).

    `raw` alternates class logits and distance-bin logits. `labels` and `frame_size` are as for
    `compute_detection_losses`.
    """
    centres, logits = compute_cell_centres_px(raw[::2], frame_size), flatten_cells(raw[::2])[..., 0]
    bins = flatten_cells(raw[1::2]).unflatten(2, (4, -1))
    strides = flatten_cells([torch.full_like(x[:1], frame_size[0] / x.shape[3]) for x in raw[::2]])[
        0
    ]
    bin_indices = torch.arange(bins.shape[3], device=bins.device).float()
    distances = bins.softmax(3) @ bin_indices * strides
    label_distances, roles = (
        compute_side_distances(labels[:, :, None, :4], centres),
        labels[..., 4:],
    )
    off_centre_px = (label_distances[..., :2] - label_distances[..., 2:]).abs().amax(-1) / 2
    inside = (label_distances.amin(-1) > 0) | (off_centre_px <= MIN_RADIUS_PX)
    with torch.no_grad():
        overlaps = compute_distance_box_iou(distances[:, None], label_distances) * (
            inside & (roles == POSITIVE)
        )
        target, assigned_boxes = _assign_targets(logits.sigmoid(), overlaps)
    normaliser = target.sum().clamp(min=1)
    has_class_loss = (target > 0) | ~(inside & (roles == NEUTRAL)).any(1)
    class_loss = binary_cross_entropy_with_logits(
        logits, target, has_class_loss.float(), reduction="sum"
    )

    frame, cell = target.nonzero(as_tuple=True)
    weight, target_distances = (
        target[frame, cell] / normaliser,
        label_distances[frame, assigned_boxes[frame, cell], cell],
    )
    bin_positions = (target_distances / strides[cell]).clamp(0, len(bin_indices) - 1)
    bin_weights = (1 - (bin_positions[..., None] - bin_indices).abs()).clamp(min=0)
    focal = -(bin_weights * bins[frame, cell].log_softmax(2)).sum(2).mean(1)
    return {
        "box": (
            (1 - _compute_complete_iou(distances[frame, cell], target_distances)) * weight
        ).sum(),
        "cls": class_loss / normaliser,
        "dfl": (focal * weight).sum(),
    }


def _assign_targets(scores: Tensor, overlaps: Tensor) -> tuple[Tensor, Tensor]:
    """Return each cell's target score and box index. `overlaps` is IoU by (batch, boxes, cells)."""
    alignment = scores[:, None] ** SCORE_POWER * overlaps**IOU_POWER
    overlaps = overlaps * (alignment >= alignment.topk(CELLS_PER_BOX).values[..., -1:])
    max_overlaps, assigned_boxes = overlaps.max(1, keepdim=True)
    alignment = alignment * ((overlaps == max_overlaps) & (max_overlaps > 0))
    # Normalise so that each box's largest target score equals its largest IoU.
    scale = overlaps.amax(2, keepdim=True) / alignment.amax(2, keepdim=True).clamp(min=1e-30)
    return (alignment * scale).amax(1), assigned_boxes[:, 0]


def _compute_complete_iou(predicted: Tensor, target_distances: Tensor) -> Tensor:
    """Return the CIoU (Zheng et al., 2020): IoU minus centre and aspect-ratio penalties."""

    def compute_aspect_angle(distances: Tensor) -> Tensor:
        return torch.atan2(*(distances[:, :2] + distances[:, 2:]).unbind(1))

    overlap, errors, enclosing = (
        compute_distance_box_iou(predicted, target_distances),
        predicted - target_distances,
        torch.maximum(predicted, target_distances),
    )
    centre_distance_squared = ((errors[:, 2:] - errors[:, :2]) / 2).square().sum(1)
    diagonal_squared = (enclosing[:, :2] + enclosing[:, 2:]).square().sum(1) + 1e-6
    aspect_penalty = (
        2 / math.pi * (compute_aspect_angle(predicted) - compute_aspect_angle(target_distances))
    ).square()
    return (
        overlap
        - centre_distance_squared / diagonal_squared
        - aspect_penalty * (aspect_penalty / (1.000001 - overlap + aspect_penalty)).detach()
    )
