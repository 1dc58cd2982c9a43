"""The losses of a `CellDetector`: quality focal loss, IoU loss and L1 loss on the distances."""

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

DISTANCE_UNIT_PX = 8.0
CORE_FRACTION = 0.16
MIN_CORE_PX = 5.0
"""The half size of a box's core, whose cells are positives: a fraction of its side, or more."""
REGRESSION_RADIUS = 1.9
"""Cells within this many core radii regress the box. Outside the core they have no score loss."""
FULL_SCORE_IOU, BOX_TOLERANCE_PX = 0.75, 2.2
"""The IoU with a target score of 1. It is lower for small boxes, whose sides are uncertain."""
SMALL_BOX_PX, MAX_SMALL_BOX_GAIN = 36.0, 2.0
"""Boxes under this height get more box loss, because their size gives the follow distance."""
TEACHER_WEIGHT = 0.5
"""The fraction of each target that comes from a teacher's output, if there is a teacher."""


def decode_distances_px(raw_distances: Tensor) -> Tensor:
    """Return the network's `raw_distances` in pixels."""
    # At 8 bits, sinh gives sub-pixel steps for small boxes and still spans the largest.
    return DISTANCE_UNIT_PX * torch.sinh(raw_distances)


def compute_detection_losses(
    outputs: Sequence[Tensor],
    labels: Tensor,
    frame_size: tuple[int, int],
    teacher_outputs: Sequence[Tensor] | None = None,
) -> dict[str, Tensor]:
    """Return the losses `box` (IoU), `cls` (focal) and `dfl` (L1 on the encoded distances).

    `outputs` and `teacher_outputs` are from `forward_raw`. `labels` has shape (batch, boxes, 5):
    x0, y0, x1 and y1 in pixels of `frame_size`, and the role. No shape depends on the data, so a
    GPU never waits for the host.
    """
    centres = compute_cell_centres_px(outputs[:1], frame_size)
    logits, raw_distances = flatten_cells(outputs[:1]), flatten_cells(outputs[1:])
    assigned_labels, core_distances, cell_weight, near_neutral = _assign_cells(labels, centres)
    in_core, regresses = core_distances <= 1, core_distances < REGRESSION_RADIUS
    heights_px = (assigned_labels[..., 3] - assigned_labels[..., 1]).clamp(min=1)
    target_distances = compute_side_distances(assigned_labels[..., :4], centres)
    if teacher_outputs:
        teacher_logits, teacher_raw = (flatten_cells([x]) for x in teacher_outputs)
        teacher_distances = decode_distances_px(teacher_raw.clamp(-4, 4.5))
        target_distances = target_distances.lerp(teacher_distances, TEACHER_WEIGHT)

    distances = decode_distances_px(raw_distances.clamp(-4, 4.5))
    overlap = compute_distance_box_iou(distances, target_distances)
    error = (raw_distances - torch.asinh(target_distances / DISTANCE_UNIT_PX)).abs().mean(2)
    normaliser = (cell_weight * in_core).sum().clamp(min=1)
    small_box_gain = (SMALL_BOX_PX / heights_px).clamp(1, MAX_SMALL_BOX_GAIN)
    box_weight = small_box_gain * cell_weight * (0.25 * regresses + 0.75 * in_core) / normaliser

    full_score_iou = (FULL_SCORE_IOU - BOX_TOLERANCE_PX / heights_px).clamp(min=0.5)
    quality = (overlap.detach() / full_score_iou).clamp(0.2, 1) * regresses
    class_roles = POSITIVE + torch.arange(logits.shape[2], device=logits.device)
    is_own_class = assigned_labels[..., 4:] == class_roles
    target = quality[..., None] * is_own_class
    if teacher_outputs:
        target = target.lerp(teacher_logits.sigmoid(), TEACHER_WEIGHT)
    # Around the core only the box's own class is ignored, so no other class can win there.
    is_scored = in_core[..., None] | ~is_own_class
    weight = torch.where(
        regresses[..., None], cell_weight[..., None] * is_scored, ~near_neutral[..., None]
    )
    focal_weight = (target - logits.sigmoid()).abs() ** 1.5
    losses = binary_cross_entropy_with_logits(logits, target, reduction="none") * focal_weight
    return {
        "box": ((1 - overlap) * box_weight).sum(),
        "cls": (losses * weight).sum() / normaliser,
        "dfl": (error * box_weight).sum(),
    }


def _assign_cells(labels: Tensor, centres: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Match each cell at `centres` to the nearest positive row of `labels`.

    Returns, by frame and cell: that row, the distance to it in core radii, the cell's weight, and
    whether a NEUTRAL box is near.
    """
    boxes, roles = labels[..., :4], labels[..., 4:]
    sides = boxes[..., 2:] - boxes[..., :2]
    middles, radii = boxes[..., :2] + sides / 2, (CORE_FRACTION * sides).clamp(min=MIN_CORE_PX)
    core_distances = torch.maximum(
        *((centres[:, i] - middles[..., i, None]).abs() / radii[..., i, None] for i in (0, 1))
    )
    near_neutral = ((core_distances < 3) & (roles == NEUTRAL)).any(1)
    min_distances, indices = core_distances.masked_fill(roles < POSITIVE, torch.inf).min(1)
    # Normalise by the core's cell count, or large boxes would dominate the loss.
    box_weights = ((core_distances <= 1).sum(-1).clamp(min=1) / 2.0) ** -0.7
    assigned_labels = labels.gather(1, indices[..., None].expand(-1, -1, labels.shape[2]))
    return assigned_labels, min_distances, box_weights.gather(1, indices), near_neutral
