"""`midge new`: write a small behaviour that flies as it is."""

import re
from pathlib import Path

import onnx.parser

from midge.compiler.frontend.metadata import Metadata
from midge.core.errors import MidgeError
from midge.core.files import write_files

_TEMPLATE_DIRECTORY = Path(__file__).with_name("_template")
_MODEL_TEXT = """
<ir_version: 8, opset_import: ["": 18]>
strips (float[1, 1, 8, 36] image) => (float[1, 1, 1, 9] brightness) {
    brightness = AveragePool<kernel_shape = [8, 4], strides = [8, 4]>(image)
}"""


def create_behaviour(directory: str | Path) -> list[Path]:
    """Write a behaviour, named after `directory`, and return its files. None may exist yet."""
    directory = Path(directory)
    name = re.sub(r"\W+", "_", directory.resolve().name, flags=re.ASCII).strip("_").lower()
    name = name if name[:1].isalpha() and name != "pilot" else f"my_{name or 'behaviour'}"
    model = onnx.parser.parse_model(_MODEL_TEXT)
    Metadata(dict.fromkeys(["image", "brightness"], (0.0, 1.0))).write_to(model)
    files: dict[str, str | bytes] = {"model.onnx": model.SerializeToString()}
    for file_name in ("behaviour.py", "controller.c"):
        text = (_TEMPLATE_DIRECTORY / file_name).read_text()
        files[file_name] = text.replace("template", name).replace("TEMPLATE", name.upper())
    paths = sorted(directory / file_name for file_name in files)
    if existing := next((path for path in paths if path.exists() or path.is_symlink()), None):
        raise MidgeError(f"{existing} exists already: choose another directory")
    write_files(directory, files)
    return paths
