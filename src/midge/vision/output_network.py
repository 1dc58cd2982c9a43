"""Compile any network to run from a camera frame to a percept of its own outputs, as floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from midge.compiler.accuracy.verification import verify_network
from midge.compiler.frontend.model_file import read_model
from midge.compiler.ir.graph import Graph, GraphValue
from midge.compiler.ir.layer import Kernel, Layer, Machine
from midge.compiler.ir.ports import to_channels_last
from midge.compiler.ir.tensor import Range, Tensor
from midge.compiler.network import Network
from midge.compiler.passes.quantization import UncalibratedError
from midge.compiler.samples import open_samples
from midge.core.arrays import Floats, Ints
from midge.core.cache import compute_source_digest, get_or_build
from midge.core.errors import MidgeError
from midge.vision.preprocessing import FRAME_RANGE, Preprocessing

MAX_OUTPUT_COUNT = 70
CHECKSUM_BYTES = 4
_CHECKSUM_ROW = 40

_COPY_OUTPUT = """
for (unsigned i = {start} + core; i < {stop}; i += CORES)
    WORD_AT(out + 4 * i) = words[words[2 * i + 1] + in{position}[words[2 * i]]];
"""
_BODY = """
/* For each value, its offset and the start of its table of 256 floats. Then those tables. */
const uint32_t *words = (const uint32_t *)table;
{copies}
if (core == 0) {{
    uint32_t checksum = 0;
    for (int x = 0; x < IN0_WIDTH; x++) checksum = 31 * checksum + AT(in0, IN0, {row}, x)[0];
    WORD_AT(out + CHANNELS - 4) = checksum;
}}
"""


@dataclass(eq=False)
class OutputPercept(Layer):
    """The outputs as float32, and then a checksum of one row of the frame (the first input).

    A few 8-bit outputs often repeat. With the checksum, a percept repeats only when the frame does.
    """

    indices: Sequence[Ints]
    """For each output, its tensor's elements in the model's order."""

    def get_input_rows(self, position: int, row_tile: range) -> range:
        if position == 0:
            return range(_CHECKSUM_ROW, _CHECKSUM_ROW + 1)
        return range(self.inputs[position].height)

    def evaluate_float(self, *inputs: Floats) -> Floats:
        """Return zeros: the percept is bytes, and has no real value."""
        return np.zeros(self.output.shape, np.float32)

    def evaluate_quantized(self, *inputs: Ints) -> Ints:
        levels = np.concatenate(
            [x.ravel()[i] for x, i in zip(inputs[1:], self.indices, strict=True)]
        )
        checksum = 0
        for pixel in inputs[0][_CHECKSUM_ROW].ravel().tolist():
            checksum = (31 * checksum + pixel) % 2**32
        data = self._values[np.arange(len(levels)), levels].tobytes() + checksum.to_bytes(
            4, "little"
        )
        return np.frombuffer(data, np.uint8).reshape(self.output.shape)

    def build_kernels(self, machine: Machine) -> list[Kernel]:
        tables, table_indices = np.unique(self._values, axis=0, return_inverse=True)
        offsets = [
            x.get_element_offsets(i) for x, i in zip(self.inputs[1:], self.indices, strict=True)
        ]
        table_starts = 2 * len(self._values) + 256 * table_indices.ravel()
        entries = np.column_stack([np.concatenate(offsets), table_starts]).astype("<u4")
        stops = np.cumsum([len(indices) for indices in self.indices])
        copies = "".join(
            _COPY_OUTPUT.format(position=position, start=stop - len(indices), stop=stop)
            for position, (stop, indices) in enumerate(zip(stops, self.indices, strict=True), 1)
        )
        body = _BODY.format(copies=copies, row=_CHECKSUM_ROW)
        return [Kernel(body, lambda *_: 1000, table=entries.tobytes() + tables.tobytes())]

    @cached_property
    def _values(self) -> Floats:
        """For each of the percept's floats, its value at each of the 256 levels."""
        by_level = [
            np.concatenate(
                [
                    tensor.dequantize(np.full(tensor.shape, level)).ravel()[indices]
                    for tensor, indices in zip(self.inputs[1:], self.indices, strict=True)
                ]
            )
            for level in range(256)
        ]
        return np.array(by_level, "<f4").T.copy()


@dataclass(frozen=True)
class _OutputExtension:
    """A `GraphExtension` that replaces the outputs by an `OutputPercept`."""

    output_count: int

    needs_quantized_graph = True

    @property
    def key(self) -> str:
        return f"{self!r} {compute_source_digest('vision')}"

    def get_input_range(self, graph: Graph) -> Range:
        return FRAME_RANGE

    def apply(self, graph: Graph) -> None:
        sizes = {value.name: value.tensor.size for value in graph.outputs}
        if sum(sizes.values()) != self.output_count:
            raise MidgeError(
                f"the behaviour declares output_count={self.output_count}, but the model's outputs "
                f"have these sizes: {sizes}"
            )
        if wide := [x.name for x in graph.outputs if x.port.bits > 8]:
            raise MidgeError(
                f"output {wide[0]!r} has 16 bits, which a percept does not take; cast it to float"
            )
        indices = [
            np.argsort(
                to_channels_last(np.arange(x.tensor.size).reshape(x.shape), x.marked_axis).ravel()
            )
            for x in graph.outputs
        ]
        inputs = [value.tensor for value in graph.inputs + graph.outputs]
        percept = Tensor("percept", (1, 1, 4 * self.output_count + CHECKSUM_BYTES))
        graph.layers.append(OutputPercept("percept", inputs, percept, indices))
        graph.outputs = [GraphValue("percept", (1, percept.channels), percept)]


def create_output_network(
    model: Path,
    preprocessing: Preprocessing,
    output_count: int,
    frame_directory: Path | None,
    min_snr_db: float,
) -> Network:
    """Compile `model` behind `preprocessing`, calibrated on the images in `frame_directory`.

    Raises MidgeError if an output's signal-to-noise ratio is under `min_snr_db`.
    """
    if frame_directory and not frame_directory.is_dir():
        raise MidgeError(f"{frame_directory}: no such directory of calibration frames")
    calibration = open_samples([frame_directory]) if frame_directory else None
    extension = _OutputExtension(output_count)
    try:
        extended = preprocessing.extend_model(read_model(model))
        network = Network(extended, calibration, extension=extension)
    except UncalibratedError:
        raise MidgeError(
            f"{model} is a float model without ranges: save camera frames in a directory, such as "
            'frames, and declare NetworkOutputs(..., calibration="frames")'
        ) from None

    def verify_accuracy() -> bytes:
        verify_network(network, min_snr_db)
        return b""

    get_or_build(network.cache_key, f".over-{min_snr_db}-db", verify_accuracy)
    return network
