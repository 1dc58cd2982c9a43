import csv
from unittest.mock import Mock

import pytest
import torch

from midge.training.settings import Settings


def test_detector_settings_have_stored_values(v1_directory):
    settings = Settings.load(v1_directory / "detector_run")
    assert (settings.architecture, settings.data, settings.seed) == ("yolf", "dataset", 3)
    assert (settings.epochs, settings.steps_per_epoch, settings.batch_size) == (1000, None, 64)
    assert (settings.optimiser, settings.learning_rate, settings.composed) == ("sgd", 0.01, False)
    assert (settings.box, settings.mosaic, settings.rendered_people) == (8.08, 0.24, 1600)


@pytest.mark.slow
def test_train_resumes_run_interrupted_after_first_epoch(midge, v1_directory, monkeypatch):
    """The command is stopped at the ONNX export, which is slow and reads no stored file."""
    run_directory = v1_directory / "flow_run"
    monkeypatch.setattr("midge.training.run.to_onnx", Mock(side_effect=InterruptedError("export")))
    assert midge("train", "--resume", run_directory)[2].endswith("midge: export\n")

    first, second = csv.DictReader((run_directory / "results.csv").read_text().splitlines())
    assert first == {"epoch": "1", "error_px": "4.06918", "fitness": "-0.05144", "loss": "6.59346"}
    assert second["epoch"] == "2"
    assert torch.load(run_directory / "last.ckpt", weights_only=True)["global_step"] == 4
