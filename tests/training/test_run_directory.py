from pathlib import Path

import pytest

from midge.core.outputs import lock_output_directory


@pytest.mark.slow
def test_progress_bar_counts_epochs_from_1(midge, data):
    options = ("--epochs", 2, "--steps-per-epoch", 1, "--batch-size", 2, "--rendered-people", 8)
    status, _, stderr = midge("train", "--data", data, *options)
    assert status == 0 and "Epoch 2/2" in stderr


def test_run_directory_in_use_is_refused(midge, data):
    with lock_output_directory(Path("run")):
        status, _, stderr = midge("train", "--data", data, "--out", "run")
        assert status == 2 and "run is in use" in stderr and not list(Path("run").iterdir())
