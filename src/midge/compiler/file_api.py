"""The file-level functions behind `midge run`, `profile` and `compile`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import onnx

from midge.compiler.accuracy.input_evidence import resolve_normalization
from midge.compiler.accuracy.verification import AccuracyReport, get_normalization, verify_network
from midge.compiler.cluster.names import validate_name
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.compiler.export import export_network, is_exported_file, list_exported_files
from midge.compiler.extension import GraphExtension
from midge.compiler.frontend.array_files import get_stack_paths, write_stacks
from midge.compiler.frontend.model_file import read_model
from midge.compiler.frontend.normalization import Normalization
from midge.compiler.frontend.onnx_file import get_model_inputs
from midge.compiler.image_inputs import are_images, read_image_inputs
from midge.compiler.nanocockpit import (
    INTERFACE_FILES,
    RESERVED_L2_BYTES,
    compute_input_table,
    export_interface,
    select_prefix,
)
from midge.compiler.network import Network, Target
from midge.compiler.passes.calibration import Method
from midge.compiler.passes.quantization import UncalibratedError
from midge.compiler.profile import Profile, profile_network
from midge.compiler.profile_plot import plot_profile
from midge.compiler.runner import Runner
from midge.compiler.samples import ArraySamples, Calibration, ImageSamples, NoiseSamples, Shapes
from midge.core.errors import MidgeError
from midge.core.files import write_atomically, write_file
from midge.core.outputs import lock_output_files, open_output_directory

AccuracyCallback = Callable[[AccuracyReport], object]


def run_files(
    model: Path,
    inputs: Sequence[Path],
    out: Path,
    calibration: Calibration | None = None,
    target: Target = "host",
    method: Method = "minmax",
    elf: Path | None = None,
    overwrite: bool = False,
    min_snr_db: float = DEFAULT_MIN_SNR_DB,
    on_accuracy: AccuracyCallback | None = None,
    normalization: Normalization | None = None,
) -> tuple[list[Path], int | None]:
    """Run `model` on the files `inputs`, on `target`, and write the outputs to `out`.

    `inputs` are array files, or images and directories of them. Images get `normalization`, or
    else that of the calibration images, or else the model's own.

    Returns the files written and, on gap8, the emulated cycles of one sample. `calibration` and
    `method` set the ranges, and `elf` also saves the GAP8 program. If an output is under
    `min_snr_db`, raises AccuracyError and writes nothing. Otherwise `on_accuracy` gets the
    measurements.
    """
    proto = read_model(model)
    if are_images(inputs):
        normalization = normalization or get_normalization(calibration) or Normalization()
        samples, normalization = read_image_inputs(inputs, proto, normalization)
    else:
        samples = ArraySamples.from_files(inputs).order_by_names(_get_input_names(proto))
        normalization = None
    paths = get_stack_paths(out, len(proto.graph.output))
    with lock_output_files(
        [*paths, elf], overwrite, [*_list_inputs(model, calibration), *samples.paths]
    ):
        calibration = _adapt_calibration(calibration, proto, [x.shape for x in samples.arrays])
        runner = Runner(proto, samples, calibration, method)
        network, sample_count = runner.first_network, runner.sample_count
        formats = {
            f"{i}_{port.name}": (port.dtype, port.get_stack_shape(sample_count))
            for i, port in enumerate(network.outputs)
        }
        write_stacks(out, formats, runner.run_samples(target, min_snr_db))
        _save_program(network, samples, elf)
    if on_accuracy:
        normalization = normalization or get_normalization(calibration)
        on_accuracy(AccuracyReport(runner.accuracy, sample_count, False, normalization))
    return paths, runner.cycles


def profile_file(
    model: Path,
    calibration: Calibration | None = None,
    method: Method = "minmax",
    shapes: Shapes = (),
    extension: GraphExtension | None = None,
    plot: Path | None = None,
    elf: Path | None = None,
    overwrite: bool = False,
) -> Profile:
    """Return the emulated cycles and the memory of `model` on the GAP8, by layer.

    `calibration` and `method` set the ranges, `shapes` the dynamic input sizes, and `extension`
    adds pre- and postprocessing. `plot` and `elf` are paths for a chart and the GAP8 program.
    """
    if plot:
        validate_plot_suffix(plot)
    with lock_output_files([plot, elf], overwrite, _list_inputs(model, calibration)):
        proto = read_model(model)
        calibration = _adapt_calibration(calibration, proto, shapes, extension)
        try:
            network = Network(proto, calibration, method, shapes, extension)
        except UncalibratedError:
            network = Network(proto, NoiseSamples(), method, shapes, extension)
        samples = _get_port_samples(calibration, extension)
        result = profile_network(network, samples)
        if plot:
            with write_atomically(plot) as temporary_path:
                plot_profile(result, temporary_path)
        _save_program(network, samples or NoiseSamples(), elf)
    return result


def compile_file(
    model: Path,
    out: Path,
    calibration: Calibration | None = None,
    method: Method = "minmax",
    shapes: Shapes = (),
    extension: GraphExtension | None = None,
    name: str = "network",
    overwrite: bool = False,
    min_snr_db: float = DEFAULT_MIN_SNR_DB,
    on_accuracy: AccuracyCallback | None = None,
    nanocockpit: bool = False,
) -> Profile:
    """Write the files of the network `name` to the directory `out`, and return its profile.

    The other parameters are those of `profile_file`. If an output is under `min_snr_db`, raises
    AccuracyError and writes nothing. Otherwise `on_accuracy` gets the measurements.
    `nanocockpit` adds NanoCockpit's network interface.
    """
    validate_name(name)
    name = select_prefix(name) if nanocockpit else name
    patterns = [*list_exported_files(name), *(INTERFACE_FILES if nanocockpit else ())]
    is_legacy = partial(is_exported_file, out, name)
    inputs = _list_inputs(model, calibration)
    with open_output_directory(out, overwrite, patterns, inputs, is_legacy) as output:
        proto = read_model(model)
        calibration = _adapt_calibration(calibration, proto, shapes, extension)
        reserved_l2_bytes = RESERVED_L2_BYTES if nanocockpit else 0
        network = Network(proto, calibration, method, shapes, extension, reserved_l2_bytes)
        input_table = compute_input_table(network) if nanocockpit else None
        report = verify_network(network, min_snr_db)
        samples = _get_port_samples(calibration, extension)
        result = profile_network(network, samples)
        export_network(
            network, network.quantize_first_sample(samples or NoiseSamples()), output.path, name
        )
        if input_table is not None:
            export_interface(network, input_table, output.path, name)
    if on_accuracy:
        on_accuracy(report)
    return result


def validate_plot_suffix(path: Path) -> None:
    """Raise MidgeError unless the suffix of `path` is a supported plot format."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise MidgeError(f"{path}: a plot's name must end in .png, .pdf or .svg")


def _list_inputs(model: Path, calibration: Calibration | None) -> list[Path]:
    return [model, *(calibration.paths if calibration else ())]


def _adapt_calibration(
    calibration: Calibration | None,
    model: onnx.ModelProto,
    shapes: Shapes,
    extension: GraphExtension | None = None,
) -> Calibration | None:
    """Order arrays like the inputs of `model`, and normalise images as it expects."""
    if isinstance(calibration, ArraySamples):
        return calibration.order_by_names(_get_input_names(model))
    if isinstance(calibration, ImageSamples):
        return resolve_normalization(calibration, model, shapes, extension)
    return calibration


def _get_input_names(model: onnx.ModelProto) -> list[str]:
    return [info.name for info in get_model_inputs(model)]


def _get_port_samples(
    calibration: Calibration | None, extension: GraphExtension | None
) -> Calibration | None:
    """Return `calibration`, or None for arrays whose input `extension` has replaced."""
    return None if extension and isinstance(calibration, ArraySamples) else calibration


def _save_program(network: Network, samples: Calibration, path: Path | None) -> None:
    if path:
        write_file(path, network.build_executable(network.quantize_first_sample(samples)).image)
