from pathlib import Path
from typing import Annotated

from typer import Option

from midge.cli import compiler_options, options
from midge.cli.output import print_json
from midge.compiler.defaults import DEFAULT_MIN_SNR_DB
from midge.core.errors import escape_control_characters


def run_command(
    model: options.Model,
    inputs: Annotated[
        list[Path],
        Option(
            "--input",
            help="An .npy for each input or one .npz, in the model's types and layout; "
            "or images, or a directory of them.",
        ),
    ],
    out: Annotated[
        Path, Option(help="An .npz, or an .npy; further outputs then go to NAME.1.npy and so on.")
    ],
    calibrate: options.Calibrate = None,
    target: options.Target = "host",
    method: options.Method = "minmax",
    pixel_range: options.PixelRange = (0.0, 1.0),
    mean: compiler_options.Mean = None,
    std: compiler_options.Std = None,
    min_snr_db: compiler_options.MinSnrDb = DEFAULT_MIN_SNR_DB,
    elf: Annotated[
        Path | None, Option(help="Also save the GAP8 program, with the first sample in it.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Run an ONNX or TensorFlow Lite model in 8 bits. One with no ranges of its own is calibrated
    on --calibrate, or else on the input itself. Each output is measured against the float network.

    Example: midge run net.onnx --input x.npy --out y.npy --target gap8
    """
    from midge.compiler.accuracy.verification import AccuracyReport
    from midge.compiler.file_api import run_files
    from midge.compiler.frontend.normalization import Normalization
    from midge.compiler.image_inputs import are_images
    from midge.training.architectures import resolve_model

    normalization = None
    if are_images(inputs):
        numbers = map(compiler_options.parse_numbers, (mean, std))
        normalization = Normalization.from_options(pixel_range, *numbers)
        if not any(path.is_dir() for path in calibrate or ()):
            mean = std = None
    samples = compiler_options.open_calibration(calibrate, pixel_range, mean, std)
    file = resolve_model(model)
    reports = list[AccuracyReport]()
    written, cycles = run_files(
        file,
        inputs,
        out,
        samples,
        target,
        method,
        elf,
        overwrite,
        min_snr_db,
        reports.append,
        normalization,
    )
    paths = list(map(str, written))
    if json:
        accuracy = compiler_options.format_accuracy_json(reports[0])
        print_json({"outputs": paths, **accuracy} | ({"cycles": cycles} if cycles else {}))
    else:
        compiler_options.print_accuracy(reports[0])
        cycles_text = f"; {cycles:,} emulated cycles" if cycles else ""
        print(escape_control_characters(f"Wrote {', '.join(paths)}{cycles_text}"))
