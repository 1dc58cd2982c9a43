"""Resolve a run's settings: architecture defaults, overridden by a recipe, then by options."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.onnx_file import read_onnx
from midge.core.errors import MidgeError, validate_choice
from midge.core.files import read_text
from midge.nets.catalogue import ARCHITECTURES, PAPER_SHRINK
from midge.training.settings import Settings
from midge.vision.hands import ALL_CLASSES
from midge.vision.pretrained import model_path

FRAMES_PER_RENDERED_PERSON = 40
FRAMES_PER_MINED_VIEW, MAX_MINED_VIEW_COUNT = 8, 200_000
FINE_TUNING_EPOCHS, FINE_TUNING_RATE_FACTOR = 10, 0.25

_YOLO_LOSS = {"box": 7.5, "cls": 0.5, "dfl": 1.5}
_FLOW = {"batch_size": 32, "learning_rate": 0.003, "crop_size": (112, 80)}
_DEFAULTS_BY_MODULE: dict[str, dict[str, Any]] = {
    "hand": {"classes": (ALL_CLASSES,)},
    "yolo": {"batch_size": 32, "learning_rate": 0.003, **_YOLO_LOSS},
    "annotator": {
        "epochs": 20,
        "batch_size": 32,
        "learning_rate": 0.001,
        "classes": (ALL_CLASSES,),
    },
    "flow": {"batch_size": 32, "learning_rate": 0.008},
    "nanoflownet": _FLOW,
    "flownet2_xs": _FLOW | {"learning_rate": 0.001, "crop_size": (128, 96)},
}

_THESIS = _YOLO_LOSS | {
    "composed": False,
    "epochs": 500,
    "steps_per_epoch": None,
    "batch_size": 64,
    "patience": 100,
    "optimiser": "sgd",
    "learning_rate": 0.01,
    "decay_share": 1.0,
    "weight_decay": 0.0005,
    "warmup_epochs": 3.0,
    "warmup_momentum": 0.937,
    "translate": 0.1,
    "scale": 0.5,
    "fliplr": 0.5,
    "mosaic": 1.0,
}
_CHAIRS = {
    "epochs": 300,
    "steps_per_epoch": None,
    "batch_size": 8,
    "patience": 300,
    "optimiser": "adam",
    "learning_rate": 0.001,
    "decay_share": 0.0,
    "weight_decay": 0.0,
    "warmup_epochs": 0.0,
    "warmup_momentum": 0.9,
    "shrink": PAPER_SHRINK,
    "crop_size": (112, 80),
}
RECIPES: dict[str, Mapping[str, Any]] = {
    "thesis": _THESIS,
    "thesis-tuned": _THESIS
    | {"epochs": 1000, "close_mosaic": 100, "weight_decay": 0.00022, "warmup_epochs": 24.86}
    | {"warmup_momentum": 0.651, "box": 8.08, "cls": 0.79, "dfl": 1.56, "translate": 0.3}
    | {"scale": 0.37, "shear": 0.5, "perspective": 0.00009, "fliplr": 0.39, "mosaic": 0.24}
    | {"mixup": 0.02},
    "paper-chairs": _CHAIRS,
    "paper-things": _CHAIRS
    | {"epochs": 200, "learning_rate": 0.0001, "crop_size": (208, 112), "augment": False},
}


def settings_for(recipe: str | None = None, **overrides: Any) -> Settings:
    """Return validated settings from `recipe`, a name or a YAML file, and `overrides`.

    `overrides` are fields of `Settings`; a value of None is ignored.
    """
    values = {**_load_recipe(recipe), **{k: v for k, v in overrides.items() if v is not None}}
    if start_model := values.get("start_from"):
        values["start_from"] = model_path(str(start_model))
        declared = read_architecture(values["start_from"])
        if values.setdefault("architecture", declared) != declared:
            raise MidgeError(
                f"{start_model} has architecture {declared}, not {values['architecture']}"
            )
    if mining_model := values.get("mined_by"):
        values["mined_by"] = model_path(str(mining_model))
    if teacher := values.get("teacher"):
        values["teacher"] = model_path(str(teacher))
    trainable = [
        name
        for name, architecture in ARCHITECTURES.items()
        if architecture.module in _DEFAULTS_BY_MODULE
    ]
    name = validate_choice(values.setdefault("architecture", "hand"), trainable, "the architecture")
    if values.get("pictures") and (values.get("data") or ARCHITECTURES[name].is_detector):
        raise MidgeError("--pictures applies only to a flow network that is trained without --data")
    for key in ("classes", "crops", "palm_crops", "teacher"):
        if values.get(key) and not ARCHITECTURES[name].is_detector:
            raise MidgeError(f"--{key.replace('_', '-')} applies only to a detector, not to {name}")
    defaults = dict(_DEFAULTS_BY_MODULE[ARCHITECTURES[name].module])
    if start_model:
        rate = FINE_TUNING_RATE_FACTOR * defaults.get("learning_rate", Settings.learning_rate)
        defaults |= {"epochs": FINE_TUNING_EPOCHS, "learning_rate": rate}
    settings = Settings.from_values(
        _resolve_paths({"data": None} | defaults | values), recipe or name
    )
    if not settings.data and (ARCHITECTURES[name].is_detector or not settings.steps_per_epoch):
        raise MidgeError(f"{recipe or name} needs --data")
    frame_count = settings.epochs * (settings.steps_per_epoch or 1) * settings.batch_size
    view_count = min(MAX_MINED_VIEW_COUNT, frame_count // FRAMES_PER_MINED_VIEW)
    length_defaults: dict[str, Any] = {
        "rendered_people": min(settings.rendered_people, frame_count // FRAMES_PER_RENDERED_PERSON),
        "mined_views": view_count if start_model or mining_model else 0,
    }
    return replace(settings, **{k: v for k, v in length_defaults.items() if k not in values})


def _load_recipe(recipe: str | None) -> Mapping[str, Any]:
    if recipe is None:
        return {}
    if not Path(recipe).is_file():
        return RECIPES[validate_choice(recipe, RECIPES, "there is no such file, and the recipe")]
    try:
        values = yaml.safe_load(read_text(Path(recipe)))
    except yaml.YAMLError as error:
        raise MidgeError(f"{recipe}: not YAML: {error}") from None
    if not isinstance(values, dict):
        raise MidgeError(f"{recipe}: expected lines such as 'epochs: 20'")
    return {str(name): value for name, value in values.items() if name != "format"}


def read_architecture(model: Path) -> str:
    if architecture := Metadata.from_model(read_onnx(model)).architecture:
        return architecture
    raise MidgeError(f"{model} cannot be fine-tuned: its metadata names no midge architecture")


def _resolve_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with absolute paths, so that the run resumes from any working directory."""
    if data := values["data"] and Path(str(values["data"])):
        for name in ("crops", "palm_crops"):
            directory = (data if data.is_dir() else data.parent) / name
            values.setdefault(name, directory if directory.is_dir() else None)
    for name in ("data", "crops", "palm_crops", "start_from", "mined_by", "backbone", "teacher"):
        values[name] = values.get(name) and str(Path(str(values[name])).resolve())
    if isinstance(values.get("pictures"), list | tuple):
        values["pictures"] = [
            str(Path(str(directory)).resolve()) for directory in values["pictures"]
        ]
    return values
