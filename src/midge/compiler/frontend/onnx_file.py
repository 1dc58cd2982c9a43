"""Read an ONNX file with its external weights, within size limits."""

import copy
import math
from pathlib import Path

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_model

from midge.core.errors import MidgeError
from midge.core.files import validate_readable_file

MAX_MODEL_BYTES = 256 * 2**20
MAX_NODES = 20_000
MIN_OPSET = 11
_CONVERSION_ERRORS = (
    RuntimeError,
    onnx.version_converter.ConvertError,
    onnx.shape_inference.InferenceError,
)


def read_onnx(path: Path) -> onnx.ModelProto:
    """Return the model at `path`, with external weights loaded and local functions inlined."""
    validate_model_bytes(path, validate_readable_file(path).stat().st_size)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise MidgeError(f"{path}: not an ONNX model, or a truncated one") from None
    if not (model.graph.input and model.graph.output):
        raise MidgeError(f"{path}: not an ONNX model: it has no graph with inputs and outputs")
    if len(model.graph.node) > MAX_NODES:
        raise MidgeError(f"{path}: over the limit of {MAX_NODES:,} nodes for a model")
    validate_model_bytes(
        path, sum(_get_declared_bytes(tensor) for tensor in model.graph.initializer)
    )
    try:
        load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise MidgeError(f"{path}: cannot read its external weights: {error}") from None
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def get_model_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs of `model`, without the weights that old exporters list as inputs."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in weights]


def get_opset(model: onnx.ModelProto) -> int:
    """Return the version of the default operator set in `model`."""
    return max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)


def upgrade_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Return `model`, converted to MIN_OPSET if it is older."""
    try:
        if get_opset(model) < MIN_OPSET:
            return onnx.version_converter.convert_version(model, MIN_OPSET)
    except _CONVERSION_ERRORS as error:
        detail = " ".join(str(error).rpartition("failed: ")[2].split())
        raise MidgeError(
            f"the model has opset {get_opset(model)}, which ONNX cannot convert ({detail}); "
            f"export it with opset {MIN_OPSET} or later"
        ) from None
    return model


def replace_input_shape(model: onnx.ModelProto, shape: tuple[int, ...]) -> onnx.ModelProto:
    """Return a copy of the fully convolutional `model` whose first input has `shape`."""
    changed = copy.deepcopy(model)
    for dimension, size in zip(
        changed.graph.input[0].type.tensor_type.shape.dim, shape, strict=False
    ):
        dimension.dim_value = size
    return changed


def _get_declared_bytes(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * 4


def validate_model_bytes(path: Path, byte_count: int) -> None:
    """Raise MidgeError if the `byte_count` of the model at `path` is over MAX_MODEL_BYTES."""
    if byte_count > MAX_MODEL_BYTES:
        raise MidgeError(f"{path}: over the limit of {MAX_MODEL_BYTES >> 20} MiB for a model")
