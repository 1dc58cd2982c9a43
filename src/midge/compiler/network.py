"""A model, compiled on demand for each target, with the results cached on disk."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import onnx

from midge.compiler.accuracy.diagnosis import validate_accuracy, validate_min_snr_db
from midge.compiler.accuracy.meter import AccuracyMeter, OutputAccuracy
from midge.compiler.accuracy.stored_ranges import validate_calibration
from midge.compiler.accuracy.synthetic import generate_inputs
from midge.compiler.cluster.harness import EmulationResult, Harness
from midge.compiler.cluster.program import Program, build_program
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.compiler.extension import GraphExtension
from midge.compiler.frontend.metadata import Metadata
from midge.compiler.frontend.model_file import read_model
from midge.compiler.host.build import build_library
from midge.compiler.host.library import HostLibrary
from midge.compiler.ir.graph import Graph
from midge.compiler.ir.ports import Port
from midge.compiler.passes.calibration import Method
from midge.compiler.passes.pipeline import build_quantized_graph, compute_checksum
from midge.compiler.passes.quantization import UncalibratedError
from midge.compiler.samples import ArraySamples, Calibration, ImageSamples, reshape_to_stacks
from midge.core import toolchain
from midge.core.arrays import Array, Ints
from midge.core.cache import compute_digest, compute_source_digest, get_or_build
from midge.core.errors import MidgeError, validate_choice
from midge.core.progress import track_progress
from midge.gap8.elf import Executable

Target = Literal["host", "gap8", "reference"]
_MAX_REFERENCE_MACS = 10**9
"""Up to this much work, the NumPy reference takes less time than building the host library."""


@dataclass(frozen=True)
class Result:
    """The outputs of a run."""

    outputs: list[Array]
    cycles: int | None = None
    """Emulated, for one sample, on the gap8 target."""


class Network:
    """A quantized model. All three targets give the same integers. It is not thread-safe."""

    def __init__(
        self,
        model: str | Path | onnx.ModelProto,
        calibration: Calibration | None = None,
        method: Method = "minmax",
        shapes: Sequence[Sequence[int]] = (),
        extension: GraphExtension | None = None,
        reserved_l2_bytes: int = 0,
    ) -> None:
        """Quantize `model` with the ranges that `method` finds on `calibration`.

        `shapes` give dynamic input sizes. `extension` adds pre- and postprocessing.
        `reserved_l2_bytes` are left to the app, besides the default budget.
        """
        self.model = model if isinstance(model, onnx.ModelProto) else read_model(Path(model))
        self.calibration, self.extension = calibration, extension
        self._verified_snr_db, self._reserved_l2_bytes = -np.inf, reserved_l2_bytes
        self._build_options = (calibration, method, shapes, extension)
        options = repr(
            (calibration and calibration.key, method, shapes, extension and extension.key)
        )
        compiler = (compute_source_digest("compiler", "gap8"), version("ziglang"), *toolchain.GAP8)
        self.cache_key = "networks/" + compute_digest(
            self.model.SerializeToString(), options, str(reserved_l2_bytes), *compiler
        )
        ports = self.get_cached_json("ports", self._describe_ports)
        if isinstance(ports, str):
            raise UncalibratedError(ports)
        self.inputs, self.outputs = ([Port.from_json(port) for port in side] for side in ports)
        if isinstance(calibration, ArraySamples) and not extension:
            self.validate_arrays(calibration.arrays)

    @cached_property
    def graph(self) -> Graph:
        graph = build_quantized_graph(self.model, *self._build_options)
        if self._reserved_l2_bytes:
            graph.reserved_bytes["the app's buffers"] = self._reserved_l2_bytes
        return graph

    @cached_property
    def program(self) -> Program:
        return build_program(self.graph)

    def validate_arrays(self, arrays: Sequence[Array]) -> None:
        """Raise MidgeError if one of `arrays` does not have the integer type of its input."""
        for port, array in zip(self.inputs, arrays, strict=False):
            port.validate_array(array)

    def remove_extension(self) -> "Network":
        """Return the network from the model's own inputs to its own outputs."""
        calibration, method, shapes, extension = self._build_options
        return Network(self.model, calibration, method, shapes) if extension else self

    def create_meter(
        self, stacks: Sequence[Array], min_snr_db: float, indices: Ints | None = None
    ) -> AccuracyMeter:
        """Return a meter for the samples `indices` of `stacks`.

        Raises AccuracyError if the calibration contradicts the ranges that the model stores.
        """
        validate_min_snr_db(min_snr_db)
        if self.calibration:
            validate_calibration(self.graph, self.model, self._build_options[2], min_snr_db)
        is_declared = not self.calibration or bool(Metadata.from_model(self.model).ranges)
        is_declared |= all(x.tensor.name in self.graph.declared_tensors for x in self.graph.outputs)
        # A recurrent network's ranges are those of a long sequence, whose first step may be faint.
        is_declared |= any(port.bits > 8 for port in self.inputs)
        return AccuracyMeter(self.graph, stacks, is_declared, indices)

    def measure_accuracy(self, min_snr_db: float) -> list[OutputAccuracy]:
        """Return each output's accuracy on the calibration samples, or else on synthetic ones.

        Raises AccuracyError if one is under `min_snr_db`.
        """
        stacks = self.measurement_stacks
        is_small = len(stacks[0]) * max(self.graph.macs, 10**6) < _MAX_REFERENCE_MACS
        target: Target = "reference" if is_small else "host"
        meter = self.create_meter(stacks, min_snr_db)
        for sample in track_progress(zip(*stacks, strict=True), "Measuring", len(stacks[0])):
            meter.add_sample(self.run_quantized(self.quantize_sample(sample), target).outputs)
        validate_accuracy(meter, min_snr_db)
        return [output.get_accuracy() for output in meter.outputs]

    @cached_property
    def measurement_stacks(self) -> Sequence[Array]:
        """The samples that `measure_accuracy` uses, as a stack for each input."""
        calibration, shapes = self.calibration, [port.shape for port in self.inputs]
        if isinstance(calibration, ArraySamples):
            return reshape_to_stacks(calibration.arrays, shapes)
        if calibration:
            return [np.stack(arrays) for arrays in zip(*calibration(shapes), strict=True)]
        return generate_inputs(self.graph)

    def run(
        self,
        inputs: Sequence[Array],
        target: Target = "host",
        min_snr_db: float = DEFAULT_MIN_SNR_DB,
    ) -> Result:
        """Run on `inputs`, in the model's own types and layout, on `target`. Stacks give stacks.

        The first call measures a user's calibration, and raises AccuracyError under `min_snr_db`.
        """
        stacks = reshape_to_stacks(inputs, [port.shape for port in self.inputs])
        self.validate_arrays(inputs)
        has_samples = isinstance(self.calibration, ArraySamples | ImageSamples)
        if has_samples and min_snr_db > self._verified_snr_db:
            self.remove_extension().measure_accuracy(min_snr_db)
            self._verified_snr_db = min_snr_db
        outputs = [np.empty((len(stacks[0]), *port.shape), port.dtype) for port in self.outputs]
        for index, sample in enumerate(zip(*stacks, strict=True)):
            result = self.run_sample(sample, target)
            for stack, real in zip(outputs, result.outputs, strict=True):
                stack[index] = real
        pairs = zip(self.outputs, outputs, strict=True)
        return Result([x.reshape(port.get_stack_shape(len(x))) for port, x in pairs], result.cycles)

    def run_sample(self, sample: Sequence[Array], target: Target = "host") -> Result:
        """Run one `sample` on `target`, without the accuracy check."""
        quantized = self.run_quantized(self.quantize_sample(sample), target)
        pairs = zip(self.outputs, quantized.outputs, strict=True)
        return Result([port.create_array(levels) for port, levels in pairs], quantized.cycles)

    def quantize_sample(self, sample: Sequence[Array]) -> list[Ints]:
        """Return the bytes of each input of `sample`, as pixels by channels."""
        if not all(np.isfinite(array).all() for array in sample):
            raise MidgeError("the input holds NaN or infinity")
        return [port.quantize(array) for port, array in zip(self.inputs, sample, strict=True)]

    def quantize_first_sample(self, samples: Calibration) -> list[Ints]:
        """Return the bytes of the first of `samples`, as pixels by channels."""
        return self.quantize_sample(next(samples([port.shape for port in self.inputs])))

    def run_quantized(self, inputs: Sequence[Ints], target: Target = "host") -> Result:
        """Run one sample's bytes `inputs` on `target`. All arrays are pixels by channels."""
        if target == "host":
            return Result(self._library.run_inference(inputs))
        if target == "gap8":
            run = self.run_emulator(inputs)
            return Result(run.outputs, run.cycles)
        validate_choice(target, get_args(Target), "the target")
        values = {t: v for t, v in self.graph.trace_reference(inputs) if self.graph.is_output(t)}
        return Result([values[t.tensor].reshape(-1, t.tensor.channels) for t in self.graph.outputs])

    def compute_checksums(self, inputs: Sequence[Ints], target: Target) -> list[int]:
        """Return the checksum of each layer's output for the quantized `inputs` on `target`."""
        if target == "gap8":
            return self.run_emulator(inputs, with_checksums=True).layer_checksums.tolist()
        if target == "reference":
            sums = [compute_checksum(values) for _, values in self.graph.trace_reference(inputs)]
            return sums[len(inputs) :]
        words = np.zeros(len(self.graph.layers), np.uint32)
        self._library.run_inference(inputs, words)
        return words.tolist()

    def run_emulator(self, inputs: Sequence[Ints], with_checksums: bool = False) -> EmulationResult:
        """Run the quantized `inputs` on the emulator. `with_checksums` adds each layer's."""
        return self._harness.run_program(self.build_executable(inputs, with_checksums))

    def build_executable(self, inputs: Sequence[Ints], with_checksums: bool = False) -> Executable:
        """Return the GAP8 program with the quantized `inputs` in its memory. GVSOC boots it too."""
        return self._harness.load_inputs(self._image, inputs, with_checksums)

    @cached_property
    def cycles(self) -> int:
        """The emulated cycles for a uniform gray input."""
        gray = [np.full(port.byte_count, 128, np.uint8) for port in self.inputs]
        return self.get_cached_json("cycles", lambda: self.run_emulator(gray).cycles)

    @cached_property
    def _library(self) -> HostLibrary:
        path = get_or_build(
            f"{self.cache_key}/{toolchain.get_host_identity()}",
            ".so",
            lambda: build_library(self.graph),
        )
        return HostLibrary(path, self.inputs + self.outputs, len(self.inputs))

    @cached_property
    def _harness(self) -> Harness:
        sizes = self.get_cached_json(
            "memory",
            lambda: [len(self.graph.layers), self.program.l1_bytes, self.program.arena_bytes],
        )
        return Harness(self.inputs, self.outputs, *sizes)

    @cached_property
    def _image(self) -> bytes:
        def link_image() -> bytes:
            program = self.program
            return self._harness.link_program(
                program.object_file, program.files["network.h"], program.l3
            )

        return get_or_build(self.cache_key, ".elf", link_image).read_bytes()

    def _describe_ports(self) -> list[list[dict[str, Any]]] | str:
        """Return the fields of the inputs and the outputs, or else why calibration is needed."""
        try:
            sides = self.graph.inputs, self.graph.outputs
        except UncalibratedError as error:
            return str(error)
        return [[asdict(graph_value.port) for graph_value in side] for side in sides]

    def get_cached_json(self, name: str, compute_value: Callable[[], object]) -> Any:
        """Return this network's cached value `name`, calling `compute_value` if it is missing."""
        return json.loads(
            get_or_build(
                self.cache_key, f".{name}", lambda: json.dumps(compute_value()).encode()
            ).read_bytes()
        )
