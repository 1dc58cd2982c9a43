"""Read image files as the input arrays of a run."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx

from midge.camera.images import read_image_size
from midge.camera.listing import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from midge.compiler.accuracy.input_evidence import resolve_normalization
from midge.compiler.frontend.importer import import_model
from midge.compiler.frontend.normalization import Normalization
from midge.compiler.frontend.onnx_file import get_model_inputs
from midge.compiler.samples import ArraySamples, ImageSamples, count_images, list_images
from midge.core.errors import MidgeError
from midge.core.progress import track_progress


def are_images(paths: Sequence[Path]) -> bool:
    """Return whether `paths` are images or directories. Raises MidgeError if only some are."""
    suffixes = {*IMAGE_SUFFIXES, *UNSUPPORTED_IMAGE_SUFFIXES}
    kinds = {path.is_dir() or path.suffix.lower() in suffixes for path in paths}
    if len(kinds) > 1:
        raise MidgeError("--input takes either images or array files, not both")
    return kinds == {True}


def read_image_inputs(
    paths: Sequence[Path], model: onnx.ModelProto, normalization: Normalization
) -> tuple[ArraySamples, Normalization]:
    """Return the images in `paths` as stacks for `model`, and the normalisation that was used.

    A model that takes several images gets each run of consecutive ones. An assumed
    `normalization` gives way to the one that the model declares.
    """
    images = ImageSamples(list_images(paths), normalization)
    size = read_image_size(images.paths[0])
    open_shapes = [_suggest_shape(info, size) for info in get_model_inputs(model)]
    ports = [graph_value.port for graph_value in import_model(model, open_shapes).inputs]
    shapes = [port.shape for port in ports]
    images = resolve_normalization(images, model, shapes, None)
    image_count = sum(count_images(x) for i, x in enumerate(shapes) if i not in images.state_inputs)
    if (sample_count := len(images.paths) - image_count + 1) < 1:
        raise MidgeError(f"the model takes {image_count} images, but got {len(images.paths)}")
    with ExitStack() as exit_stack:  # The stacks are memory-mapped, so they may have any length.
        files = [exit_stack.enter_context(tempfile.TemporaryFile()) for _ in ports]
        for index in track_progress(range(sample_count), "Reading", sample_count):
            for file, port, real in zip(
                files, ports, images.read_sample(index, shapes), strict=True
            ):
                file.write((port.encoding.encode_values(real) if port.encoding else real).tobytes())
        stacks = [
            np.memmap(file, port.dtype, "r", shape=(sample_count, *port.shape))
            for file, port in zip(files, ports, strict=True)
        ]
    return ArraySamples(stacks, paths=images.paths), images.normalization


def _suggest_shape(info: onnx.ValueInfoProto, image_size: tuple[int, int]) -> tuple[int, ...]:
    """Return the shape from which the input `info` takes any size that it leaves open."""
    sizes = [dimension.dim_value for dimension in info.type.tensor_type.shape.dim]
    width, height = image_size
    is_channels_last = len(sizes) == 4 and sizes[1] <= 0 < sizes[3] <= 6
    return (1, height, width, 1) if is_channels_last else (1, 1, height, width)
