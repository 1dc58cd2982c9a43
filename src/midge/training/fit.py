"""Run or resume the training loop in a run directory."""

import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, RichProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from midge.core.files import write_file
from midge.training.curves import Curves, read_fitness_history
from midge.training.muon import has_bfloat16
from midge.training.settings import Settings
from midge.training.task import Task

BEST_CHECKPOINT, LAST_CHECKPOINT = "best.ckpt", "last.ckpt"
FITNESS_TOLERANCE = 0.02
_PROGRESS_RATE_HZ = 2
"""By default the bar is drawn after every step, by a thread that competes with training."""


def fit_task(task: Task, run_directory: Path, callbacks: Sequence[lightning.Callback] = ()) -> None:
    """Train `task` in `run_directory` with extra `callbacks`, resuming from its last checkpoint.

    This writes results.csv, curves.png, the last checkpoint and the one with the best `fitness`.
    """
    last_checkpoint = run_directory / LAST_CHECKPOINT
    if not last_checkpoint.exists():
        task.load_initial_weights()
    with warnings.catch_warnings():
        _configure_process()
        trainer = _create_trainer(task.settings, run_directory, callbacks)
        trainer.fit(
            task, ckpt_path=last_checkpoint if last_checkpoint.exists() else None, weights_only=True
        )
    torch.set_flush_denormal(False)


def _configure_process() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    cv2.setNumThreads(0)  # Frames are too small for threads, which a forked worker would lack.
    torch.set_flush_denormal(True)  # The focal losses produce many denormals, which are slow.


def _create_trainer(
    settings: Settings, run_directory: Path, callbacks: Sequence[lightning.Callback]
) -> lightning.Trainer:
    gpu_count = torch.cuda.device_count()
    devices = settings.devices or max(gpu_count, 1)
    checkpoint_options: dict[str, Any] = {
        "dirpath": run_directory,
        "enable_version_counter": False,
        "save_on_train_epoch_end": True,
    }
    return lightning.Trainer(
        accelerator="cuda" if gpu_count else "cpu",
        devices=devices,
        strategy=_ConfiguredDDPStrategy(start_method="spawn") if devices > 1 else "auto",
        use_distributed_sampler=False,
        reload_dataloaders_every_n_epochs=1,
        precision="bf16-mixed" if has_bfloat16() else "32-true",
        benchmark=bool(gpu_count),
        max_epochs=settings.epochs,
        logger=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        plugins=_AtomicCheckpointIO(),
        callbacks=[
            _EpochProgressBar(_PROGRESS_RATE_HZ, console_kwargs={"stderr": True}),
            Curves(run_directory),
            *callbacks,
            EarlyStopping(
                "fitness", mode="max", patience=settings.patience, check_on_train_epoch_end=True
            ),
            ModelCheckpoint(
                filename=Path(BEST_CHECKPOINT).stem,
                monitor="fitness",
                mode="max",
                **checkpoint_options,
            ),
            ModelCheckpoint(filename=Path(LAST_CHECKPOINT).stem, **checkpoint_options),
        ],
    )


def select_final_checkpoint(run_directory: Path) -> Path:
    """Return the last checkpoint in `run_directory`, unless the best is FITNESS_TOLERANCE better.

    A narrow lead at a high learning rate is noise, and that checkpoint has more false alarms.
    """
    fitness = read_fitness_history(run_directory)
    return run_directory / (
        LAST_CHECKPOINT if fitness[-1] >= max(fitness) - FITNESS_TOLERANCE else BEST_CHECKPOINT
    )


class _EpochProgressBar(RichProgressBar):
    """A progress bar that counts epochs from 1, as results.csv does. Lightning's counts from 0."""

    def _get_train_description(self, current_epoch: int) -> str:
        description = f"Epoch {current_epoch + 1}/{self.trainer.max_epochs}"
        return description.ljust(len(self.validation_description))


class _ConfiguredDDPStrategy(DDPStrategy):
    """DDP that repeats the process setup, which spawned workers do not inherit."""

    def setup_environment(self) -> None:
        _configure_process()
        super().setup_environment()


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Atomic checkpoint writes. Lightning's move from the temporary directory may be a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        # Writing to a file directly would mask a disk-full error.
        torch.save(checkpoint, buffer := io.BytesIO())
        write_file(Path(path), buffer.getvalue())
