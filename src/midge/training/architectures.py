"""Any architecture as an ONNX file, trained or not. Importing this does not import PyTorch."""

from pathlib import Path

from midge.core.cache import compute_source_digest, get_or_build
from midge.core.errors import require_training_extra
from midge.nets.catalogue import ARCHITECTURES
from midge.vision.pretrained import list_pretrained_names, model_path


def resolve_model(model: str) -> Path:
    """Return the ONNX file for `model`, which is a path, a pretrained name or an architecture.

    An architecture without pretrained weights is exported with random ones.
    """
    if model not in ARCHITECTURES or model in list_pretrained_names() or Path(model).is_file():
        return model_path(model)

    def build_model() -> bytes:
        require_training_extra(f"{model} is not shipped trained, and building it")
        from midge.training.export import export_untrained

        return export_untrained(ARCHITECTURES[model]).SerializeToString()

    return get_or_build(
        f"architectures/{model}-{compute_source_digest('nets', 'training')}", ".onnx", build_model
    )
