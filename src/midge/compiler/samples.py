"""Sample inputs to run on or to calibrate with: arrays, and directories of images."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from midge.camera.images import list_files, read_image
from midge.compiler.frontend.array_files import read_arrays
from midge.compiler.frontend.normalization import DEFAULT_PIXEL_RANGE, Normalization
from midge.compiler.ir.ports import get_channel_axis
from midge.core.arrays import Array, Floats, Ints
from midge.core.cache import compute_digest, get_file_stamps
from midge.core.errors import MidgeError

MAX_CALIBRATION_IMAGES = 256
"""Larger sets are subsampled evenly. Arrays have no known bounds, so all samples are used."""
MIN_PEAK_VALUE_COUNT = 16
"""The peak of fewer values may be low by chance, and does not show their scale."""
Shapes = Sequence[tuple[int, ...]]


def reshape_to_stacks(arrays: Sequence[Array], shapes: Shapes) -> list[Array]:
    """Return each of `arrays` as a stack of samples of its shape in `shapes`.

    An array may omit a batch axis of size 1.
    """
    if len(arrays) != len(shapes):
        raise MidgeError(f"the model has {len(shapes)} inputs, but {len(arrays)} arrays were given")
    stacks = []
    for array, shape in zip(arrays, shapes, strict=True):
        sample_shape = shape[1:] if shape[0] == 1 and len(shape) > 1 else shape
        if (
            array.shape[-len(sample_shape) :] != sample_shape
            or math.prod(array.shape[1 : -len(sample_shape)]) != 1
        ):
            raise MidgeError(
                f"an array of shape {array.shape} does not match an input of shape {shape}"
            )
        stacks.append(array.reshape(-1, *shape))
    if len({len(stack) for stack in stacks}) > 1:
        raise MidgeError("the inputs' arrays hold different numbers of samples")
    return stacks


def compute_peaks(stack: Array) -> Floats:
    """Return the largest absolute value of each sample of `stack`, without copying it."""
    axes = tuple(range(1, stack.ndim))
    peaks = np.abs(np.array([stack.min(axes), stack.max(axes)], np.float64)).max(axis=0)
    if not (is_finite := np.isfinite(peaks)).all():
        raise MidgeError(f"sample {is_finite.argmin()} is not finite: it holds NaN or infinity")
    return peaks


@dataclass(frozen=True)
class ArraySamples:
    """Samples from arrays: one stack for each input."""

    arrays: Sequence[Array]
    names: Sequence[str] = ()
    paths: Sequence[Path] = ()
    """The files that the arrays come from."""
    indices: Ints | None = None
    """The samples to calibrate on, if not all."""

    @classmethod
    def from_files(cls, paths: Sequence[Path]) -> "ArraySamples":
        """Read the arrays of the .npy and .npz files `paths`, in order."""
        names, arrays = zip(*(x for path in paths for x in read_arrays(path).items()), strict=True)
        return cls(arrays, names, paths)

    def order_by_names(self, names: Sequence[str]) -> "ArraySamples":
        """Return the arrays in the order of the input `names`, if they have exactly those names."""
        if sorted(names) != sorted(self.names):
            return self
        return replace(self, arrays=[self.arrays[self.names.index(x)] for x in names], names=names)

    @property
    def key(self) -> str:
        if any(array.dtype.kind in "OSU" for array in self.arrays):
            raise MidgeError("the arrays must hold numbers, not strings or objects")
        kinds = str([(array.dtype, array.shape, np.isfortran(array)) for array in self.arrays])
        indices = b"" if self.indices is None else self.indices.tobytes()
        return compute_digest(
            kinds, indices, *(array.ravel("A").view(np.uint8).data for array in self.arrays)
        )

    def __call__(self, shapes: Shapes) -> Iterator[list[Floats]]:
        stacks = reshape_to_stacks(self.arrays, shapes)
        indices = range(len(stacks[0])) if self.indices is None else self.indices
        return ([stack[index] for stack in stacks] for index in indices)


@dataclass(frozen=True)
class ImageSamples:
    """Samples from images, resized to the input. A multi-image input takes consecutive files."""

    paths: Sequence[Path]
    normalization: Normalization = field(default_factory=Normalization)
    state_inputs: tuple[int, ...] = ()
    """The positions of the inputs that are recurrent states. They get zeros."""

    @property
    def key(self) -> str:
        return compute_digest(
            repr((self.normalization, self.state_inputs)), *get_file_stamps(self.paths)
        )

    def __call__(self, shapes: Shapes) -> Iterator[list[Floats]]:
        return (self.read_sample(start, shapes) for start in _choose_indices(len(self.paths)))

    def read_sample(self, start: int, shapes: Shapes) -> list[Floats]:
        """Return an array for each of `shapes`, from the images that begin at index `start`."""
        paths = (self.paths[index % len(self.paths)] for index in itertools.count(start))
        return [
            np.zeros(shape, np.float32)
            if position in self.state_inputs
            else self._read_input(shape, paths)
            for position, shape in enumerate(shapes)
        ]

    def _read_input(self, shape: tuple[int, ...], paths: Iterator[Path]) -> Floats:
        image_count = count_images(shape)
        from midge.camera.scaling import resize_by_area  # OpenCV is slow to import.

        channels_first = get_channel_axis(shape) == 1
        channels, height, width = shape[1:] if channels_first else (shape[3], *shape[1:3])
        is_color = channels % 3 == 0
        images = [read_image(next(paths), is_color) for _ in range(image_count)]
        levels = np.dstack([resize_by_area(p, (width, height)) for p in images])
        real = self.normalization.normalize_pixels(levels, is_color)
        return (real.transpose(2, 0, 1) if channels_first else real)[None]


@dataclass(frozen=True)
class NoiseSamples:
    """One random sample. It suffices to count cycles, which hardly depend on the data."""

    key = "noise"
    paths: Sequence[Path] = ()

    def __call__(self, shapes: Shapes) -> Iterator[list[Floats]]:
        rng = np.random.default_rng(0)
        yield [(rng.integers(0, 256, shape) / 255).astype(np.float32) for shape in shapes]


Calibration = ArraySamples | ImageSamples | NoiseSamples


def open_samples(
    paths: Sequence[Path],
    pixel_range: tuple[float, float] = DEFAULT_PIXEL_RANGE,
    mean: Sequence[float] = (),
    std: Sequence[float] = (),
) -> Calibration:
    """Open directories of images, or array files that together hold a stack for each input.

    Pixels are scaled to `pixel_range`, and then normalised by each channel's `mean` and `std`.
    """
    if not any(path.is_dir() for path in paths):
        if len(mean) or len(std):
            raise MidgeError("--mean and --std apply to images; arrays must be normalised already")
        return ArraySamples.from_files(paths)
    normalization = Normalization.from_options(pixel_range, mean, std)
    return ImageSamples(list_images(paths), normalization)


def list_images(paths: Sequence[Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by its images."""
    images = []
    for path in paths:
        if not (image_paths := list_files(path) if path.is_dir() else [path]):
            raise MidgeError(f"{path}: not a directory with images")
        images += image_paths
    return images


def count_images(shape: tuple[int, ...]) -> int:
    """Return the number of RGB or gray images in an input of `shape`."""
    if len(shape) != 4 or shape[0] != 1 or (channels := shape[get_channel_axis(shape)]) > 6:
        raise MidgeError(f"an input of shape {shape} is not an image: give an .npy file")
    return channels if channels % 3 else channels // 3


def _choose_indices(count: int) -> list[int]:
    indices = np.linspace(0, count - 1, min(count, MAX_CALIBRATION_IMAGES))
    return indices.round().astype(int).tolist()
