"""The interface that every operator implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from midge.compiler.ir.tensor import Margins, Range, Tensor
from midge.core.arrays import Array, Floats, Ints

Machine = Literal["host", "gap8"]
Function = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Kernel:
    """One implementation of a layer, which computes a tile per call.

    `body` is the body of a C function; c/kernel.h lists what it may use.
    """

    body: str
    estimate_cycles: Callable[[int, int], float]
    """From a tile's row count and channel group count. The tiler compares tilings by it."""
    constants: Mapping[str, int] = field(default_factory=dict)
    """Compile-time constants for `body`, besides those that describe the tensors."""
    table: bytes = b""
    """Data that every tile needs."""
    weights: Array = field(default_factory=lambda: np.zeros((1, 0), np.uint8))
    """One row of bytes for each channel group. An output-channel tile is a range of groups."""
    scratch_bytes: int = 0
    """Working memory that lasts from the layer's first tile to its last."""
    row_unit: int = 1
    """The minimum height of a row tile. Heights are multiples of it where possible."""
    helpers: Sequence[str] = ()
    """C definitions that the body needs before it."""
    group_channels: int = 0
    """The output channels in a group, if the body can compute a slice of them. Otherwise 0."""
    group_overlap: int = 0
    """The channels that the first group shares with the second, so that the last group is full."""
    barrier_count: int = 0
    """The barriers within the body, at which all cores wait."""

    @cached_property
    def code_bytes(self) -> int:
        """An estimate of the machine code's size, from the lines of assembly and of C."""
        assembly_line_count = self.body.count('\\n"')
        return 4 * assembly_line_count + 20 * (self.body.count("\n") - assembly_line_count) + 100

    def count_groups(self, channel_count: int) -> int:
        """Return the number of groups that hold the first `channel_count` output channels."""
        return channel_count and -(-(channel_count + self.group_overlap) // self.group_channels)


@dataclass(eq=False)
class Layer(ABC):
    """An operator in the graph. Its arrays hold one sample, as height by width by channels."""

    name: str
    inputs: list[Tensor]
    output: Tensor

    keeps_quantization: ClassVar[bool] = False
    """Whether the output has the first input's quantization parameters."""
    accepts_packed: ClassVar[bool] = False
    """Whether the kernels can read a packed input, whose pixels are not word-aligned."""
    produces_packed: ClassVar[bool] = False
    """Whether the kernels can write a packed output."""
    produces_planar: ClassVar[bool] = False
    """Whether the GAP8's kernels can write a ring buffer of planar rows."""
    is_channelwise: ClassVar[bool] = False
    """Whether each output channel depends only on the same channel of the only input."""

    @abstractmethod
    def evaluate_float(self, *inputs: Floats) -> Floats:
        """Return the output for `inputs` in floating point, for calibration."""

    def quantize_parameters(self, ranges: Mapping[str, Range]) -> None:  # noqa: B027
        """Compute the integer parameters, given the calibrated `ranges` by tensor name.

        The input and output tensors already have their quantization parameters.
        """

    @abstractmethod
    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        """Return the output for the integer `inputs`. Every kernel must match it bit for bit."""

    @abstractmethod
    def build_kernels(self, machine: Machine) -> list[Kernel]:
        """Return the candidate kernels for `machine`. The host uses the first."""

    @property
    def kind(self) -> str:
        """The operator name that profiles and messages show."""
        return type(self).__name__

    @property
    def accepts_planar(self) -> bool:
        """Whether there are GAP8 kernels that read a ring buffer of planar rows."""
        return False

    @property
    def macs(self) -> int:
        return 0

    @property
    def weight_count(self) -> int:
        return 0

    @property
    def margins(self) -> Margins:
        """The padding needed around the first input."""
        return Margins()

    @property
    def row_count(self) -> int:
        """The number of rows that the row tiles partition."""
        return self.output.height

    def get_input_rows(self, input_index: int, row_tile: range) -> range:
        """Return the rows of input `input_index` that `row_tile` reads."""
        return row_tile if self.inputs[input_index].height > 1 else range(1)

    def get_output_rows(self, row_tile: range) -> range:
        """Return the output rows that are complete after `row_tile`."""
        return row_tile


def estimate_per_pixel_cost(tensor: Tensor, cycles: float) -> Callable[[int, int], float]:
    """Return the estimator for a kernel that spends `cycles` per pixel of `tensor`, on 8 cores."""
    return lambda row_count, _: -(-row_count * tensor.width // 8) * (cycles + 12)
