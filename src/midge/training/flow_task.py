"""The training and validation steps of a flow network."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from midge.camera.images import list_files
from midge.core.errors import MidgeError
from midge.core.flow_fields import find_motion_boundaries
from midge.datasets.flow_sampler import FlowPairSampler, Framing
from midge.datasets.flow_sets import find_pairs
from midge.nets.catalogue import ARCHITECTURES
from midge.nets.flow_loss import compute_pixel_errors, detect_flow_edges
from midge.training.settings import Settings
from midge.training.task import Batch, Task
from midge.vision.flow import MAX_INPUT_SIDE_PX, create_network_input, get_side_unit_px

BOUNDARY_JUMP_PX = 0.5
VALIDATION_BATCH_COUNT = 12
INTERLEAVED_BATCH_COUNT = 16
"""The number of batches that are interleaved while each is used in its four mirrorings.

Generating a batch costs as much as a training step.
"""
_MIRROR_AXES = ((), (-1,), (-2,), (-1, -2))
_TRAINING, _VALIDATION = range(2)


class FlowTask(Task):
    """A task whose batches are frames, true flow and motion boundaries.

    The last `set_aside` fraction of a dataset validates. Synthetic validation has its own seed.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        files = find_pairs(Path(settings.data)) if settings.data else []
        image_paths = [
            path for directory in settings.pictures for path in list_files(Path(directory))
        ]
        if settings.data and len(files) < 2:
            raise MidgeError(
                f"{settings.data}: expected at least 2 flow pairs in a published layout, "
                f"found {len(files)}"
            )
        if settings.pictures and not image_paths:
            raise MidgeError(f"{settings.pictures[0]}: --pictures contains no images")
        training_count = len(files) - max(1, round(settings.set_aside * len(files)))
        self.sample_count, unit_px = training_count, get_side_unit_px(settings.architecture)
        if any(side % unit_px or not 0 < side <= MAX_INPUT_SIDE_PX for side in settings.crop_size):
            raise MidgeError(
                f"crop_size must be multiples of {unit_px} up to {MAX_INPUT_SIDE_PX}, "
                f"got {settings.crop_size}"
            )
        colour = ARCHITECTURES[settings.architecture].channels == 6
        framing = Framing(settings.crop_size, colour, settings.shrink, settings.augment)
        sampler = FlowPairSampler(files[:training_count], image_paths, framing)
        # A synthetic sampler is slow to build and has no state, so both splits use one.
        held_out = FlowPairSampler(files[training_count:], [], framing) if files else sampler
        self._samplers = (sampler, held_out)

    def create_batch(self, step: int, rank: int = 0) -> Batch:
        """Return the batch for `step` on the device `rank`."""
        if not self.settings.augment:
            return self._generate_batch(_TRAINING, step, rank)
        cycle, slot = divmod(step, INTERLEAVED_BATCH_COUNT)
        batch = self._get_cached_batch(
            _TRAINING, cycle // len(_MIRROR_AXES) * INTERLEAVED_BATCH_COUNT + slot, rank
        )
        return mirror_batch(batch, _MIRROR_AXES[(cycle + slot) % len(_MIRROR_AXES)])

    def val_dataloader(self) -> range:
        return range(VALIDATION_BATCH_COUNT)

    def training_step(self, batch: Batch) -> Tensor:
        frames, true_flow, boundaries = batch
        outputs = self.network.forward_raw(frames)
        with torch.autocast(self.device.type, enabled=False):
            guidance = self.settings.guidance
            details = detect_flow_edges(true_flow) if guidance == "edges" else boundaries
            loss = self.network.compute_loss(
                outputs, true_flow, None if guidance == "none" else details
            )
        self.log_losses({"loss": loss})
        return loss

    def validation_step(self, index: int) -> None:
        """Log the metrics of batch `index`. Fitness is 1 - the geometric mean relative error."""
        frames, true_flow, _ = (
            x.to(self.device) for x in self._get_cached_batch(_VALIDATION, index, 0)
        )
        with torch.autocast(self.device.type, enabled=False):
            outputs = self.network(frames)
        flow = outputs[0] if isinstance(outputs, tuple) else outputs
        errors, valid = compute_pixel_errors(flow, true_flow)
        zero_flow_errors, _ = compute_pixel_errors(0 * flow, true_flow)
        relative_errors = errors.sum((1, 2)) / zero_flow_errors.sum((1, 2))
        metrics = {
            "error_px": errors.sum() / valid.sum().clamp(min=1),
            "fitness": 1 - relative_errors.log().nanmean().exp(),
        }
        self.log_dict(metrics, prog_bar=True, batch_size=len(frames))

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the batch cache, which each process keeps for itself."""
        return {
            name: value
            for name, value in super().__getstate__().items()
            if name != "_get_cached_batch"
        }

    @cached_property
    def _get_cached_batch(self) -> Callable[[int, int, int], Batch]:
        return lru_cache(INTERLEAVED_BATCH_COUNT + VALIDATION_BATCH_COUNT)(self._generate_batch)

    def _generate_batch(self, split: int, batch_index: int, rank: int) -> Batch:
        rng = np.random.default_rng([self.settings.seed, split, batch_index, rank])
        pairs = [self._samplers[split].sample_pair(rng) for _ in range(self.settings.batch_size)]
        frames = np.array([create_network_input(pair.first, pair.second) for pair in pairs])
        flows = np.array([pair.flow for pair in pairs]).transpose(0, 3, 1, 2).copy()
        boundaries = np.array(
            [find_motion_boundaries(pair.flow, BOUNDARY_JUMP_PX) for pair in pairs]
        )
        inputs, true_flow, edges = map(torch.from_numpy, (frames, flows, boundaries))
        return inputs.contiguous(memory_format=torch.channels_last), true_flow, edges


def mirror_batch(batch: Batch, axes: tuple[int, ...]) -> Batch:
    """Return `batch` flipped along `axes`: -1 is horizontal and -2 is vertical."""
    frames, flow, boundaries = (part.flip(axes) for part in batch)
    for axis in axes:
        flow[:, -1 - axis] *= -1
    return frames, flow, boundaries
