"""Locate the pretrained models that ship with midge. Each has a model card beside it."""

from pathlib import Path

from midge.core.errors import MidgeError

MODEL_DIRECTORY = Path(__file__).with_name("models")


def list_pretrained_names() -> list[str]:
    """Return the names of the pretrained models, sorted."""
    return sorted(path.stem for path in MODEL_DIRECTORY.glob("*.onnx"))


def model_path(model: str | Path) -> Path:
    """Return the ONNX file of `model`: a pretrained name, a training run's directory or a file."""
    if str(model) in list_pretrained_names():
        return MODEL_DIRECTORY / f"{model}.onnx"
    path = Path(model) / "model.onnx" if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise MidgeError(
            f"{path}: no such file; the pretrained models are: {', '.join(list_pretrained_names())}"
        )
    return path
