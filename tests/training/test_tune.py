import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import optuna
import pytest

from midge.training.recipes import settings_for
from midge.training.tune import tune

TINY = ("--epochs", "3", "--steps-per-epoch", "1", "--batch-size", "4", "--rendered-people", "0")


@pytest.mark.slow
def test_tune_with_two_workers_resumes_study_and_writes_recipe(midge, data):
    options = ("tune", "--from", "hand", "--data", data, *TINY, "--out", "study", "--json")
    _, stdout, stderr = midge(*options, "--trials", 1)
    assert json.loads(stdout)["trials"] == 1 and "0 of 1 trials are done" in stderr
    study = optuna.load_study(study_name="study", storage="sqlite:///study/study.db")
    study.ask()  # Leave a trial running, as a killed worker does.

    worker_command = [sys.executable, "-m", "midge", *options, "--trials", "4"]
    with subprocess.Popen(worker_command, stdout=subprocess.DEVNULL) as worker:
        while len(study.trials) < 3 and worker.poll() is None:
            try:
                worker.wait(0.05)
            except subprocess.TimeoutExpired:
                continue
        result = json.loads(midge(*options, "--trials", 6)[1])
    assert worker.returncode == 0
    assert result["trials"] >= 6 and result["fitness"] >= result["starting_fitness"] > 0

    finished = [trial for trial in study.trials if trial.state.is_finished()]
    assert {len(trial.params) for trial in finished} == {14}
    tuned = settings_for(result["recipe"], data=data)
    assert any(trial.params.items() <= vars(tuned).items() for trial in finished)
    assert result["is_tuned"] == (len(result["gains"]) == 3 and min(result["gains"]) > 0)
    assert "use another --out" in midge(*options, "--epochs", 4)[2]


@pytest.mark.parametrize(("tuned_fitness", "is_tuned"), [(0.6, True), (0.4, False)])
def test_tune_keeps_best_trial_only_if_it_wins_on_new_seeds(
    data, monkeypatch, tuned_fitness, is_tuned
):
    initial = settings_for(data=data, epochs=1)

    def fit_stub(settings, directory, callbacks=()):
        fitness = 0.5
        if settings.box != initial.box:
            fitness = tuned_fitness if settings.seed == 2 else 0.9
        (directory / "results.csv").write_text(f"fitness\n{fitness}")
        trainer = Mock(callback_metrics={"fitness": fitness}, current_epoch=0, max_epochs=1)
        for callback in callbacks:
            callback.on_train_epoch_end(trainer, None)

    monkeypatch.setattr("midge.training.tune.create_task", lambda settings: settings)
    monkeypatch.setattr("midge.training.tune.fit_task", fit_stub)
    result = tune(initial, Path("study"), 2)
    assert result.is_tuned == is_tuned == (settings_for(result.recipe, data=data) != initial)


def test_tune_reports_storage_failure_during_search(midge, data, full_disk, monkeypatch):
    def ask_with_full_disk(study, space, original_ask=optuna.Study.ask):
        with full_disk(0):
            return original_ask(study, space)

    monkeypatch.setattr(optuna.Study, "ask", ask_with_full_disk)
    status, _, stderr = midge("tune", "--data", data, *TINY, "--out", "study")
    expected = "0 of 30 trials are done\nmidge: the study's storage failed: disk I/O error\n"
    assert (status, stderr) == (2, expected)
