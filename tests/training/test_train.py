import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from midge.core.errors import MidgeError
from midge.datasets.samples import Sample
from midge.nets.catalogue import ARCHITECTURES
from midge.training.detection_data import DetectionData
from midge.training.detection_task import DetectionTask, get_min_threshold
from midge.training.export import to_onnx
from midge.training.fit import select_final_checkpoint
from midge.training.recipes import settings_for
from midge.training.run import create_task, train
from midge.training.settings import Settings
from midge.training.warm_start import load_exported_weights
from midge.vision.hands import HandDetector
from midge.vision.pretrained import model_path

TINY = ("--epochs", 3, "--steps-per-epoch", 3, "--batch-size", 4, "--rendered-people", 8)


def load_weights(run):
    return torch.load(f"{run}/last.ckpt", weights_only=True)["state_dict"]


@pytest.mark.slow
def test_train_resumed_after_crash_gives_same_weights_and_usable_model(midge, data, monkeypatch):
    status, stdout, _ = midge("train", "hand", "--data", data, *TINY, "--json")
    assert (status, json.loads(stdout)["model"]) == (0, "runs/hand-1/model.onnx")
    create_batch = DetectionTask.create_batch
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            DetectionTask,
            "create_batch",
            lambda task, i, rank: create_batch(task, i + 0 // (7 - i), rank),
        )
        midge("train", "hand", "--data", data, *TINY, "--out", "resumed")
    assert "--resume" in midge("train", "hand", "--data", data, "--out", "resumed")[2]
    assert "alone" in midge("train", "--resume", "resumed", "--epochs", 9)[2]
    assert midge("train", "--resume", "resumed")[0] == 0

    assert all(
        torch.equal(value, load_weights("resumed")[name])
        for name, value in load_weights("runs/hand-1").items()
    )
    assert [
        row["epoch"] for row in csv.DictReader(Path("resumed/results.csv").read_text().splitlines())
    ] == ["1", "2", "3"]
    assert {"best.ckpt", "curves.png"} <= {path.name for path in Path("resumed").iterdir()}
    assert str(Path(__file__).parents[2]).encode() not in Path("resumed/model.onnx").read_bytes()
    assert json.loads(midge("eval", data, "--model", "resumed", "--json")[1])["palm_frames"] == 2


def test_train_crash_during_data_loading_keeps_settings(midge, data, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DetectionTask, "__init__", lambda *_: 1 / 0)
        midge("train", "--data", data, *TINY, "--out", "r")
    assert Settings.load(Path("r")).epochs == 3
    with pytest.raises(MidgeError, match="other settings"):
        train(settings_for(data=data), Path("r"))


@pytest.mark.slow
def test_train_stops_early_without_improvement(midge, data):
    options = ("--epochs", 9, "--patience", 1, "--learning-rate", 0, "--out", "r")
    midge("train", "--data", data, *TINY, *options)
    assert 1 < len(Path("r/results.csv").read_text().splitlines()) < 6


@pytest.mark.parametrize(("last_fitness", "expected"), [(0.69, "last.ckpt"), (0.6, "best.ckpt")])
def test_final_checkpoint_is_last_unless_fitness_exceeds_tolerance(
    tmp_path, last_fitness, expected
):
    (tmp_path / "results.csv").write_text(f"epoch,fitness\n1,0.5\n2,0.7\n3,{last_fitness}\n")
    assert select_final_checkpoint(tmp_path).name == expected


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "closed_count"), [(10, 3), (100, 10)])
def test_close_mosaic_is_limited_to_quarter_of_run(data, epochs, closed_count):
    def sample_frames(epoch, mosaic):
        settings = settings_for(data=data, epochs=epochs, mosaic=mosaic, rendered_people=0)
        return DetectionData(settings, (162, 122)).sample_batch(np.random.default_rng(0), epoch)[0]

    assert not np.array_equal(
        sample_frames(epochs - closed_count - 1, 1), sample_frames(epochs - closed_count - 1, 0)
    )
    assert np.array_equal(
        sample_frames(epochs - closed_count, 1), sample_frames(epochs - closed_count, 0)
    )


def test_train_rejects_dataset_without_boxes(midge, data):
    for path in Path("d/labels").glob("*/*.txt"):
        path.write_text("")
    status, _, stderr = midge("train", "--data", data, *TINY, "--out", "r")
    assert status == 2 and "no palm boxes" in stderr and not Path("r").exists()


@pytest.mark.parametrize(
    "architecture", ["flow", "nanoflownet-s", "flownet2-xs", "nanoflownet-colour"]
)
@pytest.mark.slow
def test_trained_flow_network_runs_at_another_size(midge, data, architecture):
    assert (
        midge("train", architecture, "--pictures", data, *TINY, "--epochs", 1, "--out", "r")[0] == 0
    )
    frames = ("d/images/val/0.png", "d/images/val/1.png")
    assert midge("flow", *frames, "--model", "r", "--size", "128x80", "--out", "f.flo")[0] == 0
    assert Path("f.flo").stat().st_size == 12 + 162 * 122 * 8


@pytest.mark.parametrize(
    "overrides",
    [
        {"architecture": "dwsconv", "recipe": "thesis-tuned", "learning_rate": 0.01},
        {"architecture": "yolf"},
        {"architecture": "annotator"},
        {"architecture": "flownet2-xs", "recipe": "paper-things", "crop_size": (64, 32)},
        {"architecture": "nanoflownet-colour", "recipe": "paper-chairs", "guidance": "edges"},
        {"architecture": "nanoflownet-stdc", "recipe": "paper-chairs", "guidance": "none"},
    ],
    ids=lambda overrides: overrides["architecture"],
)
@pytest.mark.slow
def test_training_step_reduces_loss_on_fixed_batch(data, flow_data, overrides):
    directory = data if ARCHITECTURES[overrides["architecture"]].is_detector else flow_data
    small = {"epochs": 1, "steps_per_epoch": 16, "batch_size": 3, "rendered_people": 0}
    task = create_task(settings_for(data=directory, **small, **overrides))
    task.log_losses = lambda _: None
    optimiser, batch, losses = task.configure_optimizers(), task.create_batch(1), []
    for _ in range(16):
        optimiser.zero_grad()
        losses.append(task.training_step(batch))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.97 * losses[0]


@pytest.mark.parametrize("architecture", ["hand", "dwsconv", "flow", "nanoflownet-s"])
@pytest.mark.slow
def test_load_exported_weights_reproduces_outputs(architecture, tmp_path):
    torch.manual_seed(0)
    entry = ARCHITECTURES[architecture]
    original, loaded = entry.build_network(), entry.build_network()
    inputs = torch.rand(4, entry.channels, *original.frame_size[::-1])
    with torch.no_grad():
        for parameter in original.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        original(inputs)
    (tmp_path / "m.onnx").write_bytes(to_onnx(original, entry.channels).SerializeToString())
    load_exported_weights(loaded, tmp_path / "m.onnx", inputs)
    for expected, actual in zip(original(inputs), loaded.train()(inputs), strict=True):
        assert (expected - actual).abs().mean() < 0.01 * expected.abs().mean()


@pytest.mark.slow
def test_fine_tuning_on_two_devices_starts_from_pretrained_model(midge, data, palm_frame):
    options = ("--epochs", 1, "--learning-rate", 0.0001, "--devices", 2, "--out", "r")
    assert midge("train", "--from", "hand", "--data", data, *TINY, *options)[0] == 0
    assert HandDetector("r").threshold >= HandDetector().threshold
    boxes = HandDetector("r", threshold=0.3).detect(palm_frame[0]).boxes
    assert np.abs(boxes[0] - palm_frame[1]).max() < 8
    assert (
        "has architecture hand, not yolf"
        in midge("train", "yolf", "--from", "r", "--data", data)[2]
    )


@pytest.mark.slow
def test_flow_task_with_cached_batches_is_picklable():
    task = create_task(settings_for(start_from="nanoflownet-s", batch_size=2))
    task.load_initial_weights()
    assert torch.equal(pickle.loads(pickle.dumps(task)).create_batch(1)[0], task.create_batch(1)[0])


def test_min_threshold_is_lowered_only_with_many_background_groups():
    def create_backgrounds(group_count):
        return [Sample(Path(f"{index}.png"), (), str(index % group_count)) for index in range(1000)]

    start = str(model_path("hand"))
    assert get_min_threshold(create_backgrounds(3), start) == HandDetector().threshold
    assert (
        get_min_threshold(create_backgrounds(200), start)
        < get_min_threshold(create_backgrounds(3), None)
        == 0.5
    )


@pytest.mark.slow
def test_annotator_loads_resnet_backbone_and_rejects_other_files(midge, data):
    published = ARCHITECTURES["annotator"].build_network().state_dict()
    save_file(published | {"conv1.weight": torch.ones(64, 3, 7, 7)}, "resnet.safetensors")
    task = create_task(
        settings_for(
            architecture="annotator", data=data, backbone="resnet.safetensors", rendered_people=0
        )
    )
    task.load_initial_weights()
    assert (task.network.conv1.weight == 3).all()
    assert torch.equal(task.network.layer3[1].conv2.weight, published["layer3.1.conv2.weight"])
    status, _, stderr = midge(
        "train", "annotator", "--data", data, *TINY, "--backbone", "d/data.yaml"
    )
    assert status == 2 and "expected ResNet-18 weights" in stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epoks: 3", "'epoks' is not one of"),
        ("mosaic: 7", "mosaic: input should be less"),
        ("box: .nan", "box: input"),
        ("- 3", "expected lines"),
        ("a: [", "not YAML"),
        ("architecture: mobilenet-0.5", "is not one of: hand"),
    ],
)
def test_train_rejects_invalid_recipe(midge, data, text, cause):
    Path("recipe.yaml").write_text(text)
    status, _, stderr = midge("train", "--data", data, "--recipe", "recipe.yaml")
    assert status == 2 and cause in stderr


@pytest.mark.parametrize(
    "options", ["hand --pictures d", "flow --data d --pictures d", "flow --palm-crops d"]
)
def test_train_rejects_image_options_that_do_not_apply(midge, data, options):
    status, _, stderr = midge("train", *options.split())
    assert status == 2 and options.split()[-2] in stderr


def test_flow_loss_with_sparse_ground_truth_gives_every_output_a_gradient():
    network, true_flow = (
        ARCHITECTURES["flow"].build_network(),
        torch.full((2, 2, 32, 32), torch.nan),
    )
    true_flow[..., ::3, ::3] = 1.5
    raw = network.forward_raw(torch.rand(2, 2, 32, 32))
    outputs = [output.detach().requires_grad_() for output in raw[:-2]]
    network.compute_loss([*outputs, *raw[-2:]], true_flow, None).backward()
    assert all(output.grad.isfinite().all() and output.grad.any() for output in outputs)


def test_settings_precedence_is_options_then_recipe_then_defaults(data):
    Path("recipe.yaml").write_bytes(b"\xef\xbb\xbflearning_rate: 1e-4\r\nepochs: 5\r\n")
    settings = settings_for("recipe.yaml", architecture="yolf", data=data, epochs=2)
    assert (settings.learning_rate, settings.epochs, settings.box) == (1e-4, 2, 7.5)
    settings.save(Path("run"))
    assert Settings.load(Path("run")) == settings
