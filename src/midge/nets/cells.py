"""Detector cells. Each has a score and the distances from its centre to its box's four sides."""

from collections.abc import Sequence

import torch
from torch import Tensor


def flatten_cells(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate NCHW `maps` to shape (batch, cells, channels), each map in row-major order."""
    return torch.cat([feature_map.float().flatten(2) for feature_map in maps], 2).transpose(1, 2)


def compute_cell_centres_px(maps: Sequence[Tensor], frame_size: tuple[int, int]) -> Tensor:
    """Return x and y of each cell of `maps`, in a frame of `frame_size` (width, height)."""
    centres = []
    for row_count, column_count in (feature_map.shape[2:] for feature_map in maps):
        row_centres, column_centres = (
            torch.arange(n, device=maps[0].device) + 0.5 for n in (row_count, column_count)
        )
        y, x = torch.meshgrid(row_centres, column_centres, indexing="ij")
        centres_px = torch.stack(
            [x * frame_size[0] / column_count, y * frame_size[1] / row_count], -1
        )
        centres.append(centres_px.flatten(0, 1))
    return torch.cat(centres)


def compute_side_distances(boxes: Tensor, centres: Tensor) -> Tensor:
    """Return the distances from `centres` to the left, top, right and bottom sides of `boxes`."""
    return torch.cat([centres - boxes[..., :2], boxes[..., 2:] - centres], -1)


def compute_distance_box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of boxes `first` and `second`, given as distances from the same points."""

    def compute_area(distances: Tensor) -> Tensor:
        # The gradient of `prod` checks for zeros on the host, which would stall a GPU.
        width, height = (distances[..., :2] + distances[..., 2:]).clamp(min=0).unbind(-1)
        return width * height

    intersection = compute_area(torch.minimum(first, second))
    return intersection / (compute_area(first) + compute_area(second) - intersection + 1e-6)


def decode_best_boxes(
    outputs: Sequence[Tensor], frame_size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each frame's top-scoring box in pixels, its score and its class index.

    `outputs` alternates score maps and distance maps, for frames of `frame_size`.
    """
    cell_scores, cell_classes = flatten_cells(outputs[::2]).max(2)
    scores, cells = cell_scores.max(1)
    centres = compute_cell_centres_px(outputs[::2], frame_size)[cells]
    distances = flatten_cells(outputs[1::2])[torch.arange(len(cells)), cells]
    boxes = torch.cat([centres - distances[:, :2], centres + distances[:, 2:]], 1)
    return boxes, scores, cell_classes.gather(1, cells[:, None])[:, 0]
