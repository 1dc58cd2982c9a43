"""The base class of the training tasks."""

import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from midge.compiler.frontend.metadata import Metadata
from midge.core.arrays import Floats
from midge.nets.catalogue import ARCHITECTURES
from midge.training.optimiser import Optimiser
from midge.training.settings import Settings
from midge.training.warm_start import load_exported_weights

Batch = tuple[Tensor, ...]
"""The frames for `Task.prepare_input`, then the ground truth."""
_CALIBRATION_BATCH_COUNT, _MAX_CALIBRATION_FRAME_COUNT = 4, 256
_MAX_WORKER_COUNT = 16


class Task(lightning.LightningModule):
    """A network with its data. A subclass's validation must log `fitness`.

    A batch depends only on its step index and rank, so a resumed run sees the same batches.
    """

    sample_count: int
    """The number of images or pairs in the user's training data."""
    class_names: tuple[str, ...] = ()
    """A detector's."""

    def __init__(self, settings: Settings, **network_options: int) -> None:
        super().__init__()
        self.settings = settings
        torch.manual_seed(settings.seed)
        network: nn.Module = ARCHITECTURES[settings.architecture].build_network(**network_options)
        self.network: Any = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @abstractmethod
    def create_batch(self, step: int, rank: int = 0) -> Batch:
        """Return the batch for `step` on the device `rank`."""

    def prepare_input(self, frames: Tensor) -> Tensor:
        """Return a batch's `frames` as the network's input. This runs on the training device."""
        return frames

    @property
    def steps_per_epoch(self) -> int:
        return self.settings.steps_per_epoch or -(-self.sample_count // self.settings.batch_size)

    def load_initial_weights(self) -> None:
        """Load the weights of `settings.start_from` or `settings.backbone`, if either is set."""
        if self.settings.start_from:
            inputs = torch.from_numpy(self.create_calibration_inputs())
            load_exported_weights(
                self.network, Path(self.settings.start_from), inputs, self.class_names
            )
        elif self.settings.backbone:
            self.network.load_backbone(Path(self.settings.backbone))

    def create_calibration_inputs(self) -> Floats:
        """Return the network's inputs for the first few training batches."""
        frames = torch.cat([self.create_batch(step)[0] for step in range(_CALIBRATION_BATCH_COUNT)])
        return self.prepare_input(frames[:_MAX_CALIBRATION_FRAME_COUNT]).numpy()

    def complete_metadata(self, metadata: Metadata, model: Path) -> Metadata:
        """Return `metadata` with the task's own entries for the calibrated `model`."""
        return metadata

    def train_dataloader(self) -> DataLoader[Batch]:
        """Return the current epoch's loader. With a GPU, worker processes make the batches."""
        first_step = self.current_epoch * self.steps_per_epoch
        core_count = (os.cpu_count() or 1) // self.trainer.world_size
        return DataLoader(
            _StepDataset(self.create_batch, self.global_rank),
            batch_size=None,
            sampler=range(first_step, first_step + self.steps_per_epoch),
            num_workers=0 if self.device.type == "cpu" else min(core_count, _MAX_WORKER_COUNT),
            pin_memory=self.device.type != "cpu",
        )

    def configure_optimizers(self) -> Optimiser:
        return Optimiser(self.network, self.settings, self.steps_per_epoch)

    def log_losses(self, losses: dict[str, Tensor]) -> None:
        """Log the per-epoch means of `losses`, by name."""
        size = self.settings.batch_size
        self.log_dict(losses, on_step=False, on_epoch=True, prog_bar=True, batch_size=size)


@dataclass
class _StepDataset(Dataset[Batch]):
    create_batch: Callable[[int, int], Batch]
    rank: int

    def __getitem__(self, step: int) -> Batch:
        return self.create_batch(step, self.rank)
