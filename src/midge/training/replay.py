"""A replay buffer of composed frames on the training device, which the CPU cannot keep busy."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from midge.datasets.labelled_frame import EMPTY

MAX_FRAME_COUNT = 2**16
MAX_SHIFT_PX = 4
"""Half a cell, so that a reused frame can have any alignment to the network's cells."""


class ReplayBuffer:
    """The latest frames and their label rows, from which batches of `batch_size` are drawn."""

    def __init__(self, batch_size: int, capacity: int = MAX_FRAME_COUNT) -> None:
        self._batch_size, self._capacity, self._added_count = batch_size, capacity, 0
        self._frames = self._labels = torch.zeros(0)

    def add_frames(self, frames: Tensor, labels: Tensor) -> None:
        """Store the 8-bit `frames` with their `labels`, in place of the oldest."""
        if not self._added_count:
            self._frames = frames.new_zeros((self._capacity, *frames.shape[1:]))
            self._labels = labels.new_zeros((self._capacity, *labels.shape[1:]))
        row_count = max(labels.shape[1], self._labels.shape[1])
        if row_count > self._labels.shape[1]:
            self._labels = _pad_rows(self._labels, row_count)
        slots = (
            torch.arange(len(frames), device=frames.device) + self._added_count
        ) % self._capacity
        self._frames[slots], self._labels[slots] = frames, _pad_rows(labels, row_count)
        self._added_count += len(frames)

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        """Return stored frames, from 0 to 255, and their labels, with new random augmentation."""
        stored_count = min(self._added_count, self._capacity)
        slots = torch.randint(stored_count, (self._batch_size,), device=self._frames.device)
        frames, labels = _shift_batch(self._frames[slots].float(), self._labels[slots])
        half, width = len(frames) // 2, frames.shape[2]
        frames[:half] = frames[:half].flip(2)
        left, right = width - labels[:half, :, 2], width - labels[:half, :, 0]
        labels[:half, :, 0], labels[:half, :, 2] = left, right
        return _vary_exposure(frames), labels


def _pad_rows(labels: Tensor, row_count: int) -> Tensor:
    return pad(labels, (0, 0, 0, row_count - labels.shape[1]), value=EMPTY)


def _shift_batch(frames: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return `frames` and `labels` translated by one random offset, with the edges replicated."""
    _, height, width = frames.shape
    x, y = torch.randint(-MAX_SHIFT_PX, MAX_SHIFT_PX + 1, (2,)).tolist()
    labels[..., 0:4:2] = (labels[..., 0:4:2] + x).clamp(0, width)
    labels[..., 1:4:2] = (labels[..., 1:4:2] + y).clamp(0, height)
    return pad(frames[:, None], (x, -x, y, -y), "replicate")[:, 0], labels


def _vary_exposure(frames: Tensor) -> Tensor:
    """Return `frames` with a random gamma, gain and noise level each."""
    gamma, gain, noise = torch.randn((3, len(frames), 1, 1), device=frames.device)
    levels = (frames / 255) ** (0.15 * gamma).exp() * (255 * (0.12 * gain - 0.05).exp())
    return levels.addcmul_(torch.randn_like(levels), noise).clamp_(0, 255)
